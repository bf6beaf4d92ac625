// The charts on one epoch axis.
import { extent, frame } from "./axes.js";
import { card, COLORS, fixed, formatOf, html, note, svg } from "./dom.js";
import { boundaryEpochs, curveOf, hasRisk, keptLabel, loggedEpochs, measuredEpochs, nearest, otherFinalEpoch, sameSpace, valueAt } from "./runs.js";

const CARD_EDGES = 26; // pixels of padding and border, on both sides together
const LEAST_WIDTH = 200;

// A line is { kind, name, color, points }. Its points are [epoch, value], with null for NaN.

function lineOf(run, curve, kind, name, color) {
  return { kind, name, color, points: run.curves[curve] ?? [] };
}

/** The runs of consecutive known values. A NaN leaves a gap, and an unmeasured epoch does not. */
function stretches(points, measured) {
  const parts = [[]];
  for (const [epoch, value] of points) {
    if (value != null) parts.at(-1).push([epoch, value]);
    else if (measured.has(epoch)) parts.push([]);
  }
  return parts.filter((part) => part.length);
}

/** The selected run sets the axes. Others may widen the range of values by its own size at most. */
function valueRange(own, others) {
  const values = (curves) => curves.flat().map(([, value]) => value);
  const [low, high] = extent(values(own));
  const [lowest, highest] = extent(values([...own, ...others]));
  const margin = (high - low) / 2;
  return [Math.max(lowest, low - margin), Math.min(highest, high + margin)];
}

function epochMarks(run, epoch, { x, top, bottom }) {
  const upright = (kind, at) => svg("line", { class: kind, x1: x(at + 1), x2: x(at + 1), y1: top, y2: bottom });
  const lastEpoch = loggedEpochs(run).at(-1);
  const label = (kind, at, y, text) => {
    const isLate = at > 0.7 * lastEpoch;
    return svg("text", { class: kind, x: x(at + 1) + (isLate ? -4 : 4), y, "text-anchor": isLate ? "end" : "start" }, text);
  };
  const marks = [upright("cursor", epoch)];
  if (run.kept != null) marks.push(upright("kept", run.kept), label("kept-label", run.kept, top - 3, keptLabel(run)));
  const final = otherFinalEpoch(run);
  if (final != null) marks.push(upright("final", final), label("final-label", final, bottom - 5, "the model's weights"));
  return marks;
}

function plot({ label, lines, overlays, band = [], measured, height }, { run, epoch, width, actions }) {
  const epochs = loggedEpochs(run);
  const pointsOf = (some) => some.map((line) => line.points);
  const axes = frame({
    xRange: [0.5, epochs.at(-1) + 1.5],
    yRange: valueRange([...pointsOf(lines), ...band], pointsOf(overlays)),
    xLabel: "epoch",
    label: `${label} by epoch. The arrow keys change the epoch.`,
    wholeX: true,
    width: Math.max(width - CARD_EDGES, LEAST_WIDTH),
    height,
  });
  const { chart, x, y, xAt, within } = axes;
  const isMeasured = new Set(measured);
  const path = (points) => `M${points.map(([at, value]) => `${x(at + 1).toFixed(1)},${y(value).toFixed(1)}`).join("L")}`;
  const drawn = ({ kind, color, points }) => {
    const parts = stretches(points, isMeasured).map((part) => `${path(part)}h0`);
    return svg("path", { class: `line ${kind}`, stroke: color, d: parts.join("") });
  };

  if (band.length) {
    const [lower, upper] = band.map((edge) => stretches(edge, isMeasured));
    const outlines = lower.map((low, i) => path([...low, ...(upper[i] ?? []).reverse()]));
    chart.append(svg("path", { class: "band", fill: lines[0].color, d: outlines.join("") }));
  }
  chart.append(within(overlays.map(drawn)), ...lines.map(drawn).reverse());
  if (measured.length < epochs.length) {
    const dot = ([at, value]) => svg("circle", { class: "measured", cx: x(at + 1), cy: y(value), r: 3.5, fill: lines[0].color });
    chart.append(...stretches(lines[0].points, isMeasured).flat().map(dot));
  }
  chart.append(...epochMarks(run, epoch, axes));

  chart.setAttribute("tabindex", 0);
  chart.onclick = (event) => actions.pick(xAt(event) - 1);
  chart.onmousemove = (event) => actions.hover(xAt(event) - 1);
  chart.onmouseleave = () => actions.hover(null);
  chart.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) actions.pick(epochs[epochs.indexOf(epoch) + step] ?? epoch);
  };
  return chart;
}

/** `view` has the run, its overlays, the epoch to read out, the card's width, and actions. */
function chartCard({ id, title, hint, format = fixed, ...chart }, view) {
  const hasPoints = (line) => line.points.length > 0;
  const lines = chart.lines.filter(hasPoints);
  const overlays = chart.overlays.filter(hasPoints);
  if (!lines.length) return null;
  const entry = ({ kind, name, color, points }) => {
    const sample = svg("svg", { width: 20, height: 8 }, svg("path", { class: `sample ${kind}`, stroke: color, d: "M2,4H18" }));
    const value = points.find(([at]) => at === view.epoch)?.[1];
    return html("li", { "data-kind": kind }, sample, html("span", {}, name), html("data", {}, format(value)));
  };
  return card(
    id,
    [html("span", {}, title), html("small", {}, `epoch ${view.epoch + 1}`)],
    html("ul", { class: "values" }, [...lines, ...overlays].map(entry)),
    plot({ ...chart, label: title, lines, overlays }, view),
    hint && note(hint),
  );
}

const overlaysOf = (runs, curve) => runs.map((run) => lineOf(run, curve, "overlay", run.name, run.color));

/** Of another run's three curves, the one that says most about new rows. */
function heldOutOverlay(run, curve) {
  const lines = [
    lineOf(run, `cv_${curve}`, "overlay", `${run.name}, cross-validated`, run.color),
    lineOf(run, `val_${curve}`, "overlay", `${run.name}, validation`, run.color),
    lineOf(run, curve, "overlay", `${run.name}, training`, run.color),
  ];
  return lines.find((line) => line.points.length) ?? lines[0];
}

export function metricChart(view, metric) {
  const { run } = view;
  const curve = curveOf(metric);
  const lines = [
    lineOf(run, `cv_${curve}`, "folds", "cross-validated", COLORS.blue),
    lineOf(run, `val_${curve}`, "validation", "validation", COLORS.orange),
    lineOf(run, curve, "training", "training", COLORS.grey),
  ];
  const overlays = view.overlays.map((other) => heldOutOverlay(other, curve));
  const height = hasRisk(run) ? 165 : 280;
  return chartCard({ id: "metric-chart", title: metric, lines, overlays, measured: loggedEpochs(run), format: formatOf(metric), height }, view);
}

export function riskChart(view) {
  const { run } = view;
  if (!hasRisk(run)) return null;
  const lines = [
    lineOf(run, "dbc_risk", "curve", "risk", COLORS.blue),
    lineOf(run, "dbc_risk_fit", "reference", "training error, balanced by class", COLORS.grey),
  ];
  const alike = view.overlays.filter((other) => other.risk_formula === run.risk_formula);
  const kinds = run.stand_ins?.length ? ` (${run.stand_ins.join(" and ")})` : "";
  const hint = run.warning
    ? "Here risk is only the error on training rows, so it cannot show overfitting."
    : `The error on stand-ins for unseen rows${kinds}. It helps to say when to stop, not how good the model is.`;
  return chartCard({ id: "dbc_risk", title: "Risk", hint, lines, overlays: overlaysOf(alike, "dbc_risk"), measured: measuredEpochs(run), height: 115 }, view);
}

/** The lower and the upper edge. Formats 1 to 3 have no standard error, and so no band. */
function dbcBand({ curves }) {
  if (!curves.dbc_stderr.length) return [];
  const errors = new Map(curves.dbc_stderr);
  const edge = (reach) => curves.dbc.map(([at, value]) => [at, value == null || errors.get(at) == null ? null : value + reach * errors.get(at)]);
  return [edge(-1), edge(1)];
}

/** Only its changes have a meaning, so it is moved to end where `dbc` does. */
function onSameSets(run) {
  const points = run.curves.dbc_same_sets;
  const [epoch, last] = points.findLast(([, value]) => value != null) ?? [];
  const shift = (valueAt(run, "dbc", epoch) ?? last) - last;
  const moved = points.map(([at, value]) => [at, value == null ? null : value + shift]);
  return { kind: "same-sets", name: "on the same sets", color: COLORS.blue, points: moved };
}

function boundaryChart(chart, curve, view) {
  const measured = boundaryEpochs(view.run);
  if (!measured.length) return null;
  const alike = view.overlays.filter((other) => sameSpace(view.run, other));
  return chartCard({ ...chart, id: curve, measured, overlays: overlaysOf(alike, curve) }, { ...view, epoch: nearest(measured, view.epoch) });
}

export function dbcChart(view) {
  const { run } = view;
  const lines = [
    lineOf(run, "dbc", "curve", "DBC", COLORS.blue),
    lineOf(run, "dbc_flat", "reference", "if it were flat", COLORS.grey),
    onSameSets(run),
  ];
  const band = run.curves.dbc_stderr.length
    ? "The band is one standard error. The dotted line leaves out the effect of sets that become valid or invalid."
    : "";
  const hint = `From 0 to 1. It compares models that are equally good. ${band}`;
  return boundaryChart({ title: "Decision boundary complexity", hint, lines, band: dbcBand(run), height: 280 }, "dbc", view);
}

export function bendChart(view) {
  const lines = [lineOf(view.run, "dbc_bend", "curve", "bend", COLORS.blue)];
  const format = (value) => fixed(value, 4);
  return boundaryChart({ title: "Bend", hint: "How far the boundary is from flat.", lines, format, height: 240 }, "dbc_bend", view);
}
