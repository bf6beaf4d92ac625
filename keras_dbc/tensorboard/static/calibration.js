// How often the model's held-out answers are right, by how sure it is of them.
import { frame } from "./axes.js";
import { card, COLORS, html, note, svg, swatch } from "./dom.js";

const CURVES = [
  ["before", "the model", COLORS.blue],
  ["after", "calibrated", COLORS.orange],
];

/** Null unless the fit has ended, and has held-out probabilities. */
export function calibrationCard({ assessment, on_calibration: sentence }) {
  const calibration = assessment?.calibration;
  if (!calibration) return null;
  const title = "Confidence";
  if (!calibration.before.share.length) return card("calibration", title, html("p", {}, sentence), note("There are too few held-out labels for a chart."));
  const { chart, x, y } = frame({
    xRange: [-0.04, 1.04],
    yRange: [-0.04, 1.04],
    xLabel: "sure",
    label: "The share of answers that are right, by how sure the model is",
    percentX: true,
    percentY: true,
    height: 200,
  });
  chart.append(svg("path", { class: "line reference", stroke: COLORS.grey, d: `M${x(0)},${y(0)}L${x(1)},${y(1)}` }));
  for (const [kind, , color] of CURVES) {
    const { confidence, accuracy, share } = calibration[kind];
    const points = confidence.map((sure, bin) => [x(sure), y(accuracy[bin])]);
    if (points.length) chart.append(svg("path", { class: `line ${kind}`, stroke: color, d: `M${points.join("L")}` }));
    chart.append(...points.map(([cx, cy], bin) => svg("circle", { class: kind, cx, cy, r: 2 + 6 * Math.sqrt(share[bin]), fill: color })));
  }
  return card(
    "calibration",
    title,
    html("p", {}, sentence),
    chart,
    html("p", { class: "legend" }, CURVES.map(([, name, color]) => html("span", {}, swatch(color), name))),
    note("How often answers are right, by how sure they are. Below the dashed line is too sure. A larger dot has more answers."),
  );
}
