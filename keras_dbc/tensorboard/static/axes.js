// A small SVG chart frame with round ticks.
import { svg } from "./dom.js";

function ticks(low, high, count, smallestStep = 0) {
  const rough = Math.max((high - low) / count, smallestStep);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((m) => m * unit).find((s) => s >= rough);
  const values = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++) values.push(+(i * step).toPrecision(6));
  return values;
}

/** Ticks are round already, but for the error of a float. */
const named = (tick, isPercentage) => (isPercentage ? `${+(100 * tick).toPrecision(6)}%` : tick);

export function extent(values, padding = 0.06) {
  const known = values.filter((value) => value != null);
  if (!known.length) return [0, 1];
  const low = known.reduce((a, b) => Math.min(a, b));
  const high = known.reduce((a, b) => Math.max(a, b));
  const margin = Math.max((high - low) * padding, 0.0005);
  return [low - margin, high + margin];
}

/** Returns the chart, its two scales, the top and bottom of its plotting area, and a way to clip to that. */
export function frame({ xRange, yRange, xLabel, label, wholeX, wholeY, percentX, percentY, width = 330, height = 190 }) {
  const left = 50;
  const right = width - 8;
  const top = 14;
  const bottom = height - 20;
  const x = (v) => left + ((v - xRange[0]) / (xRange[1] - xRange[0])) * (right - left);
  const y = (v) => bottom - ((v - yRange[0]) / (yRange[1] - yRange[0])) * (bottom - top);
  const text = (px, py, anchor, content) =>
    svg("text", { x: px, y: py, "text-anchor": anchor }, String(content));
  const chart = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    ticks(...yRange, Math.min(6, height / 28), wholeY ? 1 : 0).flatMap((v) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(v), y2: y(v) }),
      text(left - 6, y(v) + 4, "end", named(v, percentY)),
    ]),
    ticks(...xRange, Math.min(8, width / 60), wholeX ? 1 : 0).map((v) => text(x(v), bottom + 16, "middle", named(v, percentX))),
    text(0, bottom + 16, "start", xLabel),
  );
  const xAt = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const share = (((event.clientX - box.left) / box.width) * width - left) / (right - left);
    return xRange[0] + share * (xRange[1] - xRange[0]);
  };
  const box = { x: left, y: top, width: right - left, height: bottom - top };
  const within = (...marks) => svg("svg", { ...box, "aria-hidden": true, viewBox: Object.values(box).join(" ") }, ...marks);
  return { chart, x, y, top, bottom, xAt, within };
}
