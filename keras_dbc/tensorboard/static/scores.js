// One epoch's local scores: their histogram, and their mean for each pair of classes.
import { extent, frame } from "./axes.js";
import { card, className, COLORS, counted, fixed, html, note, svg } from "./dom.js";

const BINS = 20;
const MOST_PAIRS = 100;
const SET =
  "A set is a row and some near rows of another class. It is valid, and has a DBC, if the boundary lies between them.";
const NO_SCORES =
  "No set has a score in this epoch. A set needs all its neighbours predicted correctly, " +
  "which is rare early in training or with wrong labels.";

export const isWhole = (record, detail) => Boolean(record) && detail?.scores?.length === record.anchor_classes.length;

export function histogramCard(run, detail, epoch) {
  const title = `Local scores at epoch ${epoch + 1}`;
  const scores = detail.scores.filter((score) => score != null);
  if (!scores.length) return card("histogram", title, note(NO_SCORES));
  // The axis spans the whole run's quartiles, so that it holds still as the slider moves.
  const quartiles = [...run.curves.dbc_q25, ...run.curves.dbc_q75].map(([, value]) => value);
  const range = extent([...scores, ...extent(quartiles, 0.5)], 0.01);
  const low = Math.max(range[0], 0);
  const high = Math.min(range[1], 1.0001);
  const width = (high - low) / BINS;
  const counts = new Array(BINS).fill(0);
  for (const score of scores) counts[Math.floor((score - low) / width)]++;
  const { chart, x, y, bottom } = frame({
    xRange: [low, high],
    yRange: [0, 1.05 * Math.max(...counts)],
    xLabel: "DBC",
    label: "Histogram of local scores",
    wholeY: true,
    height: 240,
  });
  counts.forEach((count, i) => {
    const left = x(low + i * width);
    const box = { x: left, y: y(count), width: x(low + (i + 1) * width) - left - 1 };
    chart.append(
      svg("rect", { ...box, height: bottom - y(count), fill: COLORS.blue }, svg("title", {}, counted(count, "set"))),
    );
  });
  const valid = `${scores.length} of ${detail.scores.length} sets are valid.`;
  return card("histogram", title, chart, note(`${SET} ${valid}`));
}

/** Sets from either class into the other count together. The most complex pair comes first. */
function pairMeans(record, scores) {
  const pairs = new Map();
  scores.forEach((score, i) => {
    if (score == null) return;
    const classes = [record.anchor_classes[i], record.neighbor_classes[i]].sort((a, b) => a - b);
    const pair = pairs.get(String(classes)) ?? { classes, total: 0, count: 0 };
    pair.total += score;
    pair.count += 1;
    pairs.set(String(classes), pair);
  });
  const means = [...pairs.values()].map(({ classes, total, count }) => ({ classes, count, mean: total / count }));
  return means.sort((a, b) => b.mean - a.mean);
}

export function pairsCard({ record, scoresDetail, scoresEpoch }) {
  if (!isWhole(record, scoresDetail)) return null;
  const title = [html("span", {}, "Most complex pairs"), html("small", {}, `epoch ${scoresEpoch + 1}`)];
  const pairs = pairMeans(record, scoresDetail.scores);
  if (!pairs.length) return card("pair-list", title, note("No pair has a score in this epoch."));
  const item = ({ classes, mean, count }) =>
    html(
      "li",
      {},
      html("span", {}, classes.map((index) => className(record, index)).join(" and ")),
      html("small", {}, counted(count, "set")),
      html("data", {}, fixed(mean)),
    );
  const rest = pairs.length > MOST_PAIRS ? ` These are the first ${MOST_PAIRS} of ${counted(pairs.length, "pair")}.` : "";
  return card(
    "pair-list",
    title,
    html("ol", { class: "scrolls" }, pairs.slice(0, MOST_PAIRS).map(item)),
    note(`The mean DBC between two classes. One that rests on few sets is rough.${rest}`),
  );
}
