// The four charts on one epoch axis. Epochs are stored from 0 and shown from 1.
import { extent, frame } from "./axes.js";
import { card, fixed, html, measuredEpochs, note, percent, svg, swatch, valueAt } from "./dom.js";

const CHARTS = [
  ["dbc_risk", "Risk", "Rises when the model overfits. Keep the lowest.", fixed],
  ["accuracy", "Training accuracy", "As fit reports it.", percent],
  ["dbc", "DBC", "Band: middle half of the sets. Dashes: flat reference.", fixed],
  ["dbc_bend", "Bend", "Zero where the boundary is flat.", (value) => fixed(value, 4)],
];

/** The runs of consecutive known values. A NaN leaves a gap, and an unmeasured epoch does not. */
function stretches(run, curve) {
  const measured = new Set(measuredEpochs(run));
  const parts = [[]];
  for (const [epoch, value] of run.curves[curve]) {
    if (value != null) parts.at(-1).push([epoch, value]);
    else if (measured.has(epoch)) parts.push([]);
  }
  return parts.filter((part) => part.length);
}

function draw(curve, title, run, overlays, lastEpoch, onPick) {
  const extras = curve === "dbc" ? ["dbc_q25", "dbc_q75", "dbc_flat"] : [];
  const series = [...[run, ...overlays].map((r) => r.curves[curve]), ...extras.map((c) => run.curves[c])];
  const { chart, x, y, top, bottom, xAt } = frame({
    xRange: [0.5, lastEpoch + 1.5],
    yRange: extent(series.flat().map(([, value]) => value)),
    xLabel: "epoch",
    label: `${title} by epoch`,
    wholeX: true,
  });
  const path = (points) =>
    `M${points.map(([e, v]) => `${x(e + 1).toFixed(1)},${y(v).toFixed(1)}`).join("L")}`;
  const line = (r, name, kind) =>
    svg("path", { class: kind, stroke: r.color, d: stretches(r, name).map((p) => `${path(p)}h0`).join("") });
  if (extras.length) {
    const upper = stretches(run, "dbc_q75");
    const outlines = stretches(run, "dbc_q25").map((low, i) => path([...low, ...(upper[i] ?? []).reverse()]));
    chart.append(svg("path", { class: "band", fill: run.color, d: outlines.join("") }));
    chart.append(line(run, "dbc_flat", "reference"));
  }
  chart.append(...overlays.map((r) => line(r, curve, "overlay")), line(run, curve, "curve"));
  if (run.kept != null) {
    const at = x(run.kept + 1);
    const anchor = run.kept > 0.8 * lastEpoch ? "end" : "start";
    chart.append(
      svg("line", { class: "kept", x1: at, x2: at, y1: top - 2, y2: bottom }),
      svg("text", { class: "kept-label", x: at, y: top - 5, "text-anchor": anchor }, run.kept_by ? "kept" : "lowest risk"),
    );
  }
  const cursor = svg("line", { class: "cursor", y1: top, y2: bottom });
  chart.append(cursor);
  chart.addEventListener("click", (event) => onPick(xAt(event) - 1));
  const moveTo = (epoch) => ["x1", "x2"].forEach((end) => cursor.setAttribute(end, x(epoch + 1)));
  return { chart, moveTo };
}

/** Returns the cards, and a function that points them at an epoch. */
export function curveCards(run, overlays, onPick) {
  const lastEpoch = Math.max(
    0,
    ...[run, ...overlays].flatMap((r) => Object.values(r.curves).map((c) => c.at(-1)?.[0] ?? 0)),
  );
  const updates = [];
  const cards = CHARTS.map(([curve, title, hint, format]) => {
    if (curve === "accuracy" && !run.curves.accuracy.length) {
      return card(curve, title, note('Not logged. Compile the model with metrics=["accuracy"].'));
    }
    const { chart, moveTo } = draw(curve, title, run, overlays, lastEpoch, onPick);
    const readout = html("output");
    updates.push((epoch) => {
      readout.textContent = format(valueAt(run, curve, epoch));
      moveTo(epoch);
    });
    return card(curve, [title, readout], chart, note(hint));
  });
  if (overlays.length) {
    const entry = (r) => html("span", {}, swatch(r.color), r === run ? `${r.name} (thick)` : r.name);
    cards.push(html("p", { class: "legend" }, [run, ...overlays].map(entry)));
  }
  return { cards, showEpoch: (epoch) => updates.forEach((update) => update(epoch)) };
}
