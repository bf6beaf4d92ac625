// The charts on one epoch axis.
import { extent, frame } from "./axes.js";
import { card, fixed, html, note, percent, svg, swatch } from "./dom.js";
import { keptLabel, loggedEpochs, measuredEpochs, sameSpace, valueAt } from "./runs.js";

// `second` is drawn dashed, for the selected run. `compares` says which other runs can be overlaid.
const CHARTS = [
  {
    curve: "dbc_risk",
    title: "Risk",
    second: ["dbc_risk_fit", "training error"],
    hint: "The error on stand-ins for unseen rows. If it rises while the training error falls, the model overfits.",
    compares: (a, b) => a.risk_formula === b.risk_formula,
  },
  { curve: "accuracy", title: "Accuracy", second: ["val_accuracy", "validation"], format: percent },
  { curve: "loss", title: "Loss", second: ["val_loss", "validation"] },
  {
    curve: "dbc",
    title: "DBC",
    second: ["dbc_flat", "if it were flat"],
    hint: "Decision boundary complexity, from 0 to 1. It is no guide to stopping. The band is the middle half of its scores.",
    compares: sameSpace,
  },
  {
    curve: "dbc_bend",
    title: "Bend",
    hint: "How far the boundary is from flat.",
    format: (value) => fixed(value, 4),
    compares: sameSpace,
  },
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

function plot({ curve, title, second }, { run, lastEpoch, epoch, onPick, onHover }, overlays) {
  const own = [curve, ...(second?.slice(0, 1) ?? []), ...(curve === "dbc" ? ["dbc_q25", "dbc_q75"] : [])];
  const series = [...overlays.map((r) => r.curves[curve]), ...own.map((c) => run.curves[c])];
  const { chart, x, y, top, bottom, xAt } = frame({
    xRange: [0.5, lastEpoch + 1.5],
    yRange: extent(series.flat().map(([, value]) => value)),
    xLabel: "epoch",
    label: `${title} by epoch. The arrow keys change the epoch.`,
    wholeX: true,
  });
  const place = ([e, v]) => `${x(e + 1).toFixed(1)},${y(v).toFixed(1)}`;
  const path = (points) => `M${points.map(place).join("L")}`;
  const line = (r, name, kind) =>
    svg("path", { class: kind, stroke: r.color, d: stretches(r, name).map((p) => `${path(p)}h0`).join("") });
  if (curve === "dbc") {
    const upper = stretches(run, "dbc_q75");
    const outlines = stretches(run, "dbc_q25").map((low, i) => path([...low, ...(upper[i] ?? []).reverse()]));
    chart.append(svg("path", { class: "band", fill: run.color, d: outlines.join("") }));
  }
  if (second) chart.append(line(run, second[0], "reference"));
  chart.append(...overlays.map((r) => line(r, curve, "overlay")), line(run, curve, "curve"));
  if (curve.startsWith("dbc") && measuredEpochs(run).length < loggedEpochs(run).length) {
    const mark = ([e, v]) => svg("circle", { class: "measured", cx: x(e + 1), cy: y(v), r: 3.5, fill: run.color });
    chart.append(...stretches(run, curve).flat().map(mark));
  }
  const upright = (kind, e) => svg("line", { class: kind, x1: x(e + 1), x2: x(e + 1), y1: top, y2: bottom });
  if (run.kept != null) {
    const anchor = run.kept > 0.8 * lastEpoch ? "end" : "start";
    const label = { class: "kept-label", x: x(run.kept + 1), y: top - 5, "text-anchor": anchor };
    chart.append(upright("kept", run.kept), svg("text", label, keptLabel(run)));
  }
  if (epoch != null) chart.append(upright("cursor", epoch));
  chart.setAttribute("tabindex", 0);
  return Object.assign(chart, {
    onclick: (event) => onPick(xAt(event) - 1),
    onmousemove: (event) => onHover(xAt(event) - 1),
    onmouseleave: () => onHover(null),
    onkeydown: (event) => {
      const epochs = loggedEpochs(run);
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step) onPick(epochs[epochs.indexOf(epoch) + step] ?? epoch);
    },
  });
}

function chartCard(chart, view) {
  const { curve, title, second, hint, format = fixed, compares = () => true } = chart;
  const { run, epoch } = view;
  if (curve !== "dbc_risk" && curve.startsWith("dbc") && !run.sets) return false; // risk was measured alone
  if (!run.curves[curve].length && !curve.startsWith("dbc")) {
    return curve === "accuracy" && card(curve, title, note('Not logged. Compile the model with metrics=["accuracy"].'));
  }
  const overlays = view.overlays.filter((other) => compares(run, other));
  const entry = (mark, name, value) => html("li", {}, mark, html("span", {}, name), html("data", {}, format(value)));
  const values = [
    second && run.curves[second[0]].length > 0 && entry(html("span", { class: "dashes" }), second[1], valueAt(run, second[0], epoch)),
    ...overlays.map((r) => entry(swatch(r.color), r.name, valueAt(r, curve, epoch))),
  ];
  const readout = html("span", {}, html("small", {}, epoch == null ? "" : `epoch ${epoch + 1}: `), html("output", {}, format(valueAt(run, curve, epoch))));
  return card(curve, [title, readout], plot(chart, view, overlays), html("ul", { class: "values" }, values), hint && note(hint));
}

/** `view` has the run, its overlays, the epoch to read out, and `onPick` and `onHover`. */
export function curveCards(view) {
  const lastEpoch = Math.max(0, ...[view.run, ...view.overlays].map((r) => loggedEpochs(r).at(-1) ?? 0));
  return CHARTS.map((chart) => chartCard(chart, { ...view, lastEpoch }));
}
