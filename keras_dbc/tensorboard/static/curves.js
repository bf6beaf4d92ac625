// The charts on one epoch axis.
import { extent, frame } from "./axes.js";
import { card, COLORS, html, list, MISSING, NAMED_COLORS, note, svg } from "./dom.js";
import { boundaryEpochs, curveOf, hasRisk, keptLabel, loggedEpochs, measuredEpochs, nearest, otherFinalEpoch, textAt, whyNoScore } from "./runs.js";

const CARD_EDGES = 26; // pixels of padding and border, on both sides together
const LEAST_WIDTH = 200;

const FIRST_WITH_TRUE_FLAT = 5; // of the formats
const WHAT_DBC_IS =
  "DBC says how evenly a small patch of the boundary spreads in many directions, from 0 to 1. " +
  "Lower is not better: it often falls as a model overfits, so judge a run by its held-out samples.";

// A line's points are [epoch, value], with null for NaN.

function lineOf(run, curve, kind, name, color) {
  return { run, curve, kind, name, color, points: run.curves[curve] ?? [] };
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

const hasValues = (line) => line.points.some(([, value]) => value != null);

/** The lower and the upper edge, one standard error from the line. None if the run has no such curve. */
function bandOf({ run, curve, points }) {
  const errors = new Map(run.curves[`${curve}_stderr`]);
  const edge = (sign) => points.map(([at, value]) => [at, value == null || errors.get(at) == null ? null : value + sign * errors.get(at)]);
  return errors.size ? [edge(-1), edge(1)] : [];
}

function epochMarks(run, epoch, lastEpoch, { x, top, bottom }) {
  const upright = (kind, at) => svg("line", { class: kind, x1: x(at + 1), x2: x(at + 1), y1: top, y2: bottom });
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

/** The axes hold every line whole, whichever run it is of. */
function plot({ label, lines, overlays, measured, height }, { run, epoch, lastEpoch, width, actions }) {
  const all = [...lines, ...overlays];
  const values = [...all.map((line) => line.points), ...lines.flatMap(bandOf)].flat().map(([, value]) => value);
  const axes = frame({
    xRange: [0.5, lastEpoch + 1.5],
    yRange: extent(values),
    xLabel: "epoch",
    label: `${label} by epoch. The arrow keys change the epoch.`,
    wholeX: true,
    percentY: all[0].run.percentages.includes(all[0].curve),
    width: Math.max(width - CARD_EDGES, LEAST_WIDTH),
    height,
  });
  const { chart, x, y, xAt } = axes;
  const path = (points) => `M${points.map(([at, value]) => `${x(at + 1).toFixed(1)},${y(value).toFixed(1)}`).join("L")}`;
  const partsOf = (line, points) => stretches(points, new Set(line.measured?.(line.run) ?? measured(line.run)));
  const drawn = (line) => {
    const parts = partsOf(line, line.points).map((part) => `${path(part)}h0`);
    return svg("path", { class: `line ${line.kind}`, stroke: line.color, d: parts.join("") });
  };

  for (const line of lines) {
    const [lower, upper] = bandOf(line).map((edge) => partsOf(line, edge));
    const outlines = lower?.map((low, i) => path([...low, ...upper[i].reverse()]));
    if (outlines) chart.append(svg("path", { class: "band", fill: line.color, d: outlines.join("") }));
  }
  chart.append(...overlays.map(drawn), ...lines.map(drawn).reverse());
  const steps = measured(run);
  if (lines.length && steps.length < loggedEpochs(run).length) {
    const dot = ([at, value]) => svg("circle", { class: "measured", cx: x(at + 1), cy: y(value), r: 3.5, fill: lines[0].color });
    chart.append(...partsOf(lines[0], lines[0].points).flat().map(dot));
  }
  chart.append(...epochMarks(run, epoch, lastEpoch, axes));

  chart.setAttribute("tabindex", 0);
  chart.onclick = (event) => actions.pick(xAt(event) - 1);
  chart.onmousemove = (event) => actions.hover(xAt(event) - 1);
  chart.onmouseleave = () => actions.hover(null);
  chart.onkeydown = (event) => {
    const next = { ArrowLeft: steps.findLast((at) => at < epoch), ArrowRight: steps.find((at) => at > epoch) }[event.key];
    if (next != null) actions.pick(next);
  };
  return chart;
}

/**
 * `view` has the run, its overlays, the epoch to read out, the last of them all, the card's width, and actions.
 * `measured` gives a run's epochs on this chart, `whyEmpty` is said if the run has no value in any,
 * and `unlike` gives the words for why another run's values do not compare.
 */
function chartCard({ id, title, sentence, hint, whyEmpty, unlike = () => null, ...chart }, view) {
  if (!chart.lines.some((line) => line.points.length)) return null;
  const lines = chart.lines.filter(hasValues);
  const overlays = chart.overlays.filter(hasValues);
  const entry = ({ run, curve, kind, name, color }) => {
    const sample = svg("svg", { width: 20, height: 8 }, svg("path", { class: `sample ${kind}`, stroke: color, d: "M2,4H18" }));
    return html("li", { "data-kind": kind }, sample, html("span", {}, name), html("data", {}, textAt(run, curve, view.epoch) ?? MISSING));
  };
  const absent = chart.overlays.filter((line) => !hasValues(line)).map((line) => line.run.name);
  const remarks = overlays.filter(({ run }) => unlike(run)).map(({ run }) => `${run.name} ${unlike(run)}, so its height does not compare.`);
  if (absent.length) remarks.push(`Not drawn, for lack of such values: ${list.format(absent)}.`);
  return card(
    id,
    [html("span", {}, title), html("small", {}, `epoch ${view.epoch + 1}`)],
    html("p", { class: "why" }, !lines.length && whyEmpty),
    html("ul", { class: "values" }, [...lines, ...overlays].map(entry)),
    lines.length + overlays.length > 0 && plot({ ...chart, label: title, lines, overlays }, view),
    html("p", { class: "remark" }, remarks.join(" ")),
    html("p", { class: "sentence" }, sentence),
    hint && note(hint),
  );
}

const onOtherData = (run, other) => (run.data === other.data ? null : "is on other data");

/** Of another run's three curves, the one that says most about new samples. */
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
  const whyEmpty = `${metric} was not a finite number in any epoch.`;
  const height = hasRisk(run) || run.curves.held_out_error.length ? 150 : 280;
  return chartCard({ id: "metric-chart", title: metric, lines, overlays, measured: loggedEpochs, whyEmpty, height }, view);
}

/** The curves that the verdict quotes. */
export function errorChart(view) {
  const { run } = view;
  const heldOut = lineOf(run, "held_out_error", "held-out", "held_out_error", COLORS.blue);
  const hasHeldOut = heldOut.points.length > 0;
  const lines = [
    heldOut,
    lineOf(run, "dbc_risk", "curve", "risk", hasHeldOut ? NAMED_COLORS[2] : COLORS.blue),
    lineOf(run, "dbc_risk_fit", "reference", "training error, balanced by class", COLORS.grey),
  ];
  const onHeldOut = hasHeldOut && `held_out_error is ${hasRisk(run) ? "a calibrated error" : "the error"} on samples that were not trained on.`;
  const kinds = run.stand_ins?.length ? ` (${run.stand_ins.join(" and ")})` : "";
  const onRisk = run.warning
    ? "Here risk is only the error on training samples, so it cannot show overfitting."
    : `Risk is the error on made-up samples${kinds}.`;
  const sharesHeldOut = (other) => hasHeldOut && (other.curves.held_out_error.length > 0 || !hasRisk(run));
  const unlike = (other) => {
    const [field, words] = sharesHeldOut(other) ? ["standings_basis", "may hold out other samples"] : ["risk_id", "has other stand-ins"];
    return onOtherData(run, other) ?? (run[field] === other[field] ? null : words);
  };
  const overlays = view.overlays.map((other) => {
    const [curve, name] = sharesHeldOut(other) ? ["held_out_error", "held_out_error"] : ["dbc_risk", "risk"];
    return lineOf(other, curve, "overlay", `${other.name}, ${name}`, other.color);
  });
  const chart = {
    id: hasRisk(run) ? "dbc_risk" : "held_out_error",
    title: "What the verdict reads",
    hint: ["Lower is better.", onHeldOut, hasRisk(run) && onRisk].filter(Boolean).join(" "),
    whyEmpty: "The model's predictions could not be measured in any epoch. They may not be finite.",
  };
  return chartCard({ ...chart, lines, overlays, unlike, measured: measuredEpochs, height: 115 }, view);
}

/** Those of the callbacks that have a name. Validation data has one colour on every chart. */
function namedLines(run, curve) {
  const others = run.named.filter((prefix) => prefix !== "val_");
  return run.named.map((prefix) => {
    const color = NAMED_COLORS[others.indexOf(prefix) % NAMED_COLORS.length] ?? COLORS.orange;
    return { ...lineOf(run, prefix + curve, "named", prefix + curve, color), measured: () => [] };
  });
}

/** The epochs in which the unnamed callback has measured the boundary, or a named one has a value. */
export function dbcEpochs(run) {
  const named = run.named.flatMap((prefix) => run.curves[`${prefix}dbc_valid`] ?? []).filter(([, value]) => value != null);
  return [...new Set([...boundaryEpochs(run), ...named.map(([at]) => at)])].sort((a, b) => a - b);
}

function boundaryChart({ lines, ...chart }, curve, view) {
  const { run } = view;
  const own = dbcEpochs(run);
  if (!own.length) return null;
  const unlike = (other) => onOtherData(run, other) ?? (String(run.layers) === String(other.layers) ? null : "is measured in another layer");
  const prefix = boundaryEpochs(run).length ? "" : run.named[0];
  const whyEmpty = `There is no value in any epoch. ${whyNoScore(run, own.at(-1), prefix)}`;
  const overlays = view.overlays.map((other) => {
    const key = (other.curves[curve].length ? "" : (other.named[0] ?? "")) + curve;
    return lineOf(other, key, "overlay", key === curve ? other.name : `${other.name}, ${key}`, other.color);
  });
  const epoch = view.epoch > loggedEpochs(run).at(-1) ? view.epoch : nearest(own, view.epoch);
  const all = [...lines, ...namedLines(run, curve)];
  // Keras's own callback also writes the epochs that were passed over, which are no gaps.
  for (const line of lines) line.measured = boundaryEpochs;
  return chartCard({ ...chart, id: curve, sentence: run.dbc_sentence, lines: all, overlays, unlike, whyEmpty, measured: dbcEpochs }, { ...view, epoch });
}

export function dbcChart(view) {
  const { run } = view;
  const title = "Decision boundary complexity";
  if (!dbcEpochs(run).length) return isBoundaryLeftOut(run) && card("no-dbc", title, html("p", { class: "why" }, `There is no DBC, because ${run.why_no_boundary}.`));
  const lines = [lineOf(run, "dbc", "curve", "DBC", COLORS.blue)];
  if (hasValues(lines[0])) lines.push(lineOf(run, "dbc_flat", "reference", "flat reference", COLORS.grey));
  const hasBand = ["", ...run.named].some((prefix) => run.curves[`${prefix}dbc_stderr`]?.length);
  const hint = [
    WHAT_DBC_IS,
    lines.length > 1 && `The flat reference is what ${run.version < FIRST_WITH_TRUE_FLAT ? "the samples alone" : "a linear boundary"} would score.`,
    hasBand && "A band is one standard error.",
    run.named.length > 0 && "Other samples or another layer shift a curve, so compare how they move.",
  ];
  return boundaryChart({ title, hint: hint.filter(Boolean).join(" "), lines, height: 200 }, "dbc", view);
}

/** A task with no single boundary has no panel for it. */
export const isBoundaryLeftOut = (run) => Boolean(run.why_no_boundary) && (run.n_classes > 0 || !run.task);

export function bendChart(view) {
  const lines = [lineOf(view.run, "dbc_bend", "curve", "bend", COLORS.blue)];
  const hint = "How far the boundary is from flat, as a share of the way between two samples. A linear model has 0. Neither way is better in itself.";
  return boundaryChart({ title: "Bend", hint, lines, height: 200 }, "dbc_bend", view);
}
