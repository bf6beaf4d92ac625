// One epoch's local scores: their histogram, and the pairs of classes that score highest.
import { extent, frame } from "./axes.js";
import { card, className, COLORS, counted, html, note, svg } from "./dom.js";
import { planeCard } from "./pictures.js";
import { whyNoScore } from "./runs.js";

const BINS = 20;
const SET =
  "A set is a sample and some near samples of another class. It is valid, and has a DBC, if the boundary lies between them.";

export const isWhole = (record, detail) => Boolean(record) && detail?.scores?.length === record.anchor_classes.length;

export function histogramCard(run, detail, epoch) {
  const title = `Local scores at epoch ${epoch + 1}`;
  const scores = detail.scores.filter((score) => score != null);
  if (!scores.length) return card("histogram", title, note(`No set has a score in this epoch. ${whyNoScore(run, epoch)}`));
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

/** The list, and the picture of the `wanted` pair or else the first. Only a pair with a picture is a button. */
export function pairCards(run, { record, detail, scoresDetail, epoch }, wanted, choose) {
  if (run.n_classes < 3) return [];
  const source = detail.complex_pairs.length ? detail : scoresDetail;
  const pairs = source.complex_pairs;
  const title = [html("span", {}, "Most complex pairs"), html("small", {}, `epoch ${source.pairs_at + 1}`)];
  const least = `${record.least_sets} valid sets`;
  if (!pairs.length) {
    const hasScores = source.scores.some((score) => score != null);
    return [card("pair-list", title, note(hasScores ? `No pair has ${least}. For more sets, raise n_pairs.` : whyNoScore(run, source.pairs_at)))];
  }
  const chosen = pairs.find(({ pair }) => pair.join("-") === wanted) ?? pairs[0];
  const item = (each) => {
    const names = each.pair.map((index) => className(record, index)).join(" and ");
    const content = [html("span", {}, names), html("small", {}, counted(each.n_sets, "set")), html("data", {}, each.shown)];
    if (!each.plane) return html("li", {}, html("div", {}, content));
    return html("li", {}, html("button", { "aria-pressed": String(each === chosen), click: () => choose(each.pair.join("-")) }, content));
  };
  const hint = `The highest mean DBC between two classes, of those with at least ${least}. One that rests on few is rough.`;
  const offer = chosen.plane ? " Click a pair to see its boundary." : "";
  const ranking = card("pair-list", title, html("ol", { class: "pairs" }, pairs.map(item)), note(hint + offer));
  return chosen.plane ? [ranking, planeCard("pair-plane", record, chosen, source.pairs_at, epoch)] : [ranking];
}
