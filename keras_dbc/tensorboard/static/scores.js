// One epoch's local scores: their histogram, and their mean for each pair of classes.
import { extent, frame } from "./axes.js";
import { card, className, fixed, html, note, raster, svg } from "./dom.js";

const BINS = 20;
const LIGHT = [254, 232, 170];
const DARK = [150, 20, 60];
const SET =
  "A set is a row and some near rows of another class. It is valid, and has a DBC, if the boundary lies between them.";
const NO_SCORES =
  "No set has a score in this epoch. A set needs all its neighbours predicted correctly, " +
  "which is rare early in training or with wrong labels.";

export function histogramCard(run, detail, epoch) {
  const title = `Local scores at epoch ${epoch + 1}`;
  const scores = detail.scores.filter((score) => score != null);
  if (!scores.length) return card("histogram", title, note(NO_SCORES));
  // The axis spans the whole run's quartiles, so that it holds still as the slider moves.
  const quartiles = [...run.curves.dbc_q25, ...run.curves.dbc_q75].map(([, value]) => value);
  const range = extent([...scores, ...extent(quartiles, 0.5)], 0.01);
  const [low, high] = [Math.max(range[0], 0), Math.min(range[1], 1.0001)];
  const width = (high - low) / BINS;
  const counts = new Array(BINS).fill(0);
  for (const score of scores) counts[Math.floor((score - low) / width)]++;
  const { chart, x, y, bottom } = frame({
    xRange: [low, high],
    yRange: [0, 1.05 * Math.max(...counts)],
    xLabel: "local DBC",
    label: "Histogram of local scores",
    wholeY: true,
    height: 240,
  });
  counts.forEach((count, i) => {
    const left = x(low + i * width);
    const box = { x: left, y: y(count), width: x(low + (i + 1) * width) - left - 1 };
    chart.append(
      svg("rect", { ...box, height: bottom - y(count), fill: run.color }, svg("title", {}, `${count} sets`)),
    );
  });
  const valid = `${scores.length} of ${detail.scores.length} sets are valid.`;
  return card("histogram", title, chart, note(`${SET} ${valid}`));
}

function pairMeans(record, scores) {
  const pairs = new Map();
  scores.forEach((score, i) => {
    if (score == null) return;
    const [from, into] = [record.anchor_classes[i], record.neighbor_classes[i]];
    const key = from * record.n_classes + into;
    const pair = pairs.get(key) ?? { from, into, mean: 0, count: 0 };
    pair.mean += (score - pair.mean) / ++pair.count;
    pairs.set(key, pair);
  });
  return pairs;
}

export function matrixCard(record, detail) {
  const [n, pairs] = [record.n_classes, pairMeans(record, detail.scores)];
  if (!pairs.size) return card("matrix", "DBC by pair of classes", note("No pair has a score in this epoch."));
  const ranked = [...pairs.values()].sort((a, b) => b.mean - a.mean);
  const [high, low] = [ranked[0].mean, ranked.at(-1).mean];
  const describe = ({ from, into, mean, count }) =>
    `${className(record, from)} → ${className(record, into)}: ${fixed(mean)} ` +
    `(${count} ${count > 1 ? "sets" : "set"})`;

  const size = Math.min(n, 200); // with more classes, a cell shows the highest of its pairs
  const cell = (index) => Math.floor((index * size) / n);
  const cells = new Map([...ranked].reverse().map((p) => [cell(p.from) * size + cell(p.into), p]));
  const colorAt = (x, y) => {
    const pair = cells.get(y * size + x);
    const share = pair && (pair.mean - low) / (high - low || 1);
    return pair ? LIGHT.map((c, i) => c + share * (DARK[i] - c)) : [128, 128, 128, 36];
  };
  const canvas = raster(size, size, colorAt, {
    "aria-label": "Mean DBC by class pair",
    mousemove: ({ offsetX, offsetY }) => {
      const [x, y] = [offsetX, offsetY].map((v) => Math.floor((v / canvas.clientWidth) * size));
      const pair = cells.get(y * size + x);
      canvas.title = pair ? describe(pair) : "not measured";
    },
  });
  const labels = (kind) =>
    html(
      "div",
      { class: kind },
      Array.from({ length: n <= 12 ? n : 0 }, (_, i) => html("span", {}, record.class_names?.[i] ?? String(i))),
    );
  return card(
    "matrix",
    "DBC by pair of classes",
    html("div", { class: "matrix" }, labels("rows"), canvas, html("div"), labels("columns")),
    note(
      `From the row's class into the column's: pale ${fixed(low)}, dark ${fixed(high)}, grey unmeasured. ` +
        "A cell rests on few sets, and does not tell which classes are confused.",
    ),
  );
}
