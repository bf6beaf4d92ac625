// The charts on one epoch axis.
import { extent, frame } from "./axes.js";
import { card, clipped, fixed, html, note, percent, svg, swatch } from "./dom.js";
import { boundaryEpochs, keptLabel, loggedEpochs, measuredEpochs, nearest, sameSpace, valueAt } from "./runs.js";

// `second` is drawn dashed, for the selected run. `compares` says which other runs can be overlaid.
const RISK = {
  curve: "dbc_risk",
  title: "Risk",
  second: ["dbc_risk_fit", "training error"],
  compares: (a, b) => a.risk_formula === b.risk_formula,
  size: { width: 640, height: 270 },
};
const LOSS = { curve: "loss", title: "Loss", second: ["val_loss", "validation"] };
const DBC = {
  curve: "dbc",
  title: "DBC",
  second: ["dbc_flat", "if it were flat"],
  compares: sameSpace,
};
const BEND = {
  curve: "dbc_bend",
  title: "Bend",
  hint: "How far the boundary is from flat.",
  format: (value) => fixed(value, 4),
  compares: sameSpace,
};

function metricChart(curve, place) {
  const name = curve.slice(curve.indexOf("/") + 1);
  const isAccuracy = /acc/i.test(name);
  const id = isAccuracy && place === 0 ? "accuracy" : `metric-${place}`;
  return { id, curve, title: clipped(name), second: [`val_${curve}`, "validation"], format: isAccuracy ? percent : fixed };
}

const epochsOf = (run, curve) => (/^dbc(?!_risk)/.test(curve) ? boundaryEpochs(run) : measuredEpochs(run));

const hasStderr = (run) => run.curves.dbc_stderr.length > 0;

/** `run` with the edges of its band, and its curve on the same sets moved to end where `dbc` does. */
function withDbcCurves(run) {
  const { dbc, dbc_q25, dbc_q75, dbc_same_sets } = run.curves;
  const errors = new Map(run.curves.dbc_stderr);
  const edge = (sign) => dbc.map(([e, v]) => [e, v == null || errors.get(e) == null ? null : v + 2 * sign * errors.get(e)]);
  const [low, high] = hasStderr(run) ? [edge(-1), edge(1)] : [dbc_q25, dbc_q75];
  const [epoch, last] = dbc_same_sets.findLast(([, v]) => v != null) ?? [];
  const shift = (valueAt(run, "dbc", epoch) ?? last) - last;
  const same = dbc_same_sets.map(([e, v]) => [e, v == null ? null : v + shift]);
  return { ...run, curves: { ...run.curves, dbc_low: low, dbc_high: high, dbc_same_sets: same } };
}

/** The runs of consecutive known values. A NaN leaves a gap, and an unmeasured epoch does not. */
function stretches(run, curve) {
  const measured = new Set(epochsOf(run, curve));
  const parts = [[]];
  for (const [epoch, value] of run.curves[curve] ?? []) {
    if (value != null) parts.at(-1).push([epoch, value]);
    else if (measured.has(epoch)) parts.push([]);
  }
  return parts.filter((part) => part.length);
}

/** The selected run sets the axes. Others may widen the range of values by its own size at most. */
function valueRange(own, others) {
  const values = (series) => series.flat().map(([, value]) => value);
  const [[low, high], all] = [extent(values(own)), extent(values([...own, ...others]))];
  return [Math.max(all[0], low - (high - low) / 2), Math.min(all[1], high + (high - low) / 2)];
}

function plot({ curve, second, size }, { run, epoch, actions: { pick, hover } }, overlays) {
  const own = [curve, ...(second?.slice(0, 1) ?? []), ...(curve === "dbc" ? ["dbc_low", "dbc_high", "dbc_same_sets"] : [])];
  const lastEpoch = loggedEpochs(run).at(-1) ?? 0;
  const { chart, x, y, top, bottom, xAt, within } = frame({
    xRange: [0.5, lastEpoch + 1.5],
    yRange: valueRange(own.map((c) => run.curves[c]), overlays.map((r) => r.curves[curve])),
    xLabel: "epoch",
    label: `${curve} by epoch. The arrow keys change the epoch.`,
    wholeX: true,
    ...size,
  });
  const place = ([e, v]) => `${x(e + 1).toFixed(1)},${y(v).toFixed(1)}`;
  const path = (points) => `M${points.map(place).join("L")}`;
  const line = (r, name, kind) =>
    svg("path", { class: kind, stroke: r.color, d: stretches(r, name).map((p) => `${path(p)}h0`).join("") });
  if (curve === "dbc") {
    const upper = stretches(run, "dbc_high");
    const outlines = stretches(run, "dbc_low").map((low, i) => path([...low, ...(upper[i] ?? []).reverse()]));
    chart.append(svg("path", { class: "band", fill: run.color, d: outlines.join("") }), line(run, "dbc_same_sets", "same-sets"));
  }
  if (second) chart.append(line(run, second[0], "reference"));
  chart.append(within(overlays.map((r) => line(r, curve, "overlay"))), line(run, curve, "curve"));
  if (curve.startsWith("dbc") && epochsOf(run, curve).length < loggedEpochs(run).length) {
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
    onclick: (event) => pick(xAt(event) - 1),
    onmousemove: (event) => hover(xAt(event) - 1),
    onmouseleave: () => hover(null),
    onkeydown: (event) => {
      const epochs = loggedEpochs(run);
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step) pick(epochs[epochs.indexOf(epoch) + step] ?? epoch);
    },
  });
}

/** `view` has the run, its overlays, the epoch to read out, and actions. */
function chartCard(chart, view) {
  const { curve, title, second, hint, format = fixed, compares = () => true } = chart;
  const { run, epoch } = view;
  const overlays = view.overlays.filter((other) => other.curves[curve]?.length && compares(run, other));
  const entry = (mark, name, value) => html("li", {}, mark, clipped(name), html("data", {}, format(value)));
  const values = [
    second && run.curves[second[0]].length > 0 && entry(html("span", { class: "dashes" }), second[1], valueAt(run, second[0], epoch)),
    ...overlays.map((r) => entry(swatch(r.color), r.name, valueAt(r, curve, epoch))),
  ];
  const readout = html("span", {}, html("small", {}, epoch == null ? "" : `epoch ${epoch + 1}: `), html("output", {}, format(valueAt(run, curve, epoch))));
  return card(chart.id ?? curve, [title, readout], plot(chart, view, overlays), html("ul", { class: "values" }, values), hint && note(hint));
}

export function riskChart(view) {
  const kinds = view.run.stand_ins?.length ? ` (${view.run.stand_ins.join(" and ")})` : "";
  const hint = view.run.warning
    ? "Here risk is only the error on training rows, so it cannot show overfitting."
    : `The error on stand-ins for unseen rows${kinds}. If it rises while the training error falls, the model overfits.`;
  return chartCard({ ...RISK, hint }, view);
}

export function trainingCharts(view) {
  const charts = [...view.run.metrics.map(metricChart), ...(view.run.curves.loss.length ? [LOSS] : [])];
  const none = !view.run.metrics.length && note('The model has no metrics. For its accuracy, compile it with metrics=["accuracy"].');
  return [...charts.map((chart) => chartCard(chart, view)), none];
}

export function boundaryCharts(view) {
  if (!view.run.sets) return [];
  const band = hasStderr(view.run)
    ? "The band is two standard errors. The dotted line follows only the sets that stay valid, so it moves only with the boundary."
    : "The band is the middle half of its scores.";
  const hint = `Decision boundary complexity, from 0 to 1. It compares models that are equally good. ${band}`;
  const epoch = nearest(boundaryEpochs(view.run), view.epoch) ?? view.epoch;
  const shown = { ...view, epoch, run: withDbcCurves(view.run) };
  return [chartCard({ ...DBC, hint }, shown), chartCard(BEND, shown)];
}
