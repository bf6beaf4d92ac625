// The cards that come from an epoch's detail: what to fix, and the boundary.
import { calibrationCard } from "./calibration.js";
import { card, className, html, note } from "./dom.js";
import { imagesCard, planeCard } from "./pictures.js";
import { histogramCard, isWhole, pairCards } from "./scores.js";
import { suspectsCard } from "./suspects.js";

const absent = () => [note("This epoch's detail is not in the event files. It may still be loading, or the file was cut short.")];

function confusionsCard(record, { confusions, are_confusions_held_out: areHeldOut }, chosen, epoch, choosePair) {
  const meaning = areHeldOut
    ? `The share of held-out labels that were taken for the other of the two at epoch ${epoch + 1}.`
    : `The part of the risk at epoch ${epoch + 1} that comes from taking either for the other.`;
  const item = (confusion) => {
    const names = confusion.pair.map((index) => className(record, index)).join(" and ");
    const content = [html("span", {}, names), html("data", {}, confusion.shown)];
    const why = confusion.unpredicted != null && html("small", {}, `${className(record, confusion.unpredicted)} was not predicted`);
    if (!confusion.plane) return html("li", {}, html("div", {}, content), why);
    const attributes = { "aria-pressed": String(confusion === chosen), click: () => choosePair(confusion.pair.join("-")) };
    return html("li", {}, html("button", attributes, content));
  };
  return card(
    "confusions",
    "Most confused classes",
    html("ol", { class: "pairs" }, confusions.map(item)),
    note(
      `${meaning} Check their labels, or add samples of both.` +
        (confusions.some(({ plane }) => plane) ? " Click a pair to see its boundary." : ""),
    ),
  );
}

/** Null if no picture was asked for. Before format 3, each epoch drew its own. */
function drawnAt(detail, epoch) {
  if ("drawn_at" in detail) return detail.drawn_at;
  return detail.plane ? epoch : null;
}

/** At the epoch to keep. */
export function fixCards(run, { record, keptDetail: detail, keptEpoch }, pair, { choosePair }) {
  if (!record || !detail?.scores) return absent();
  const confusions = detail.confusions ?? [];
  const epoch = detail.exhibits_at ?? keptEpoch;
  const chosen = confusions.find((confusion) => confusion.pair.join("-") === pair) ?? confusions.find(({ plane }) => plane) ?? confusions[0];
  const cards = [suspectsCard(run, record, detail, epoch)];
  if (chosen) cards.push(confusionsCard(record, detail, chosen, epoch, choosePair));
  if (chosen && record.sets) cards.push(planeCard("plane", record, chosen, drawnAt(detail, epoch), keptEpoch));
  cards.push(calibrationCard(run));
  return cards.filter(Boolean);
}

/** At the epoch on show. */
export function boundaryCards(run, details, complex, { chooseComplex }) {
  const { record, detail, epoch, scoresDetail, scoresEpoch } = details;
  if (!detail || !isWhole(record, scoresDetail)) return absent();
  const { plane } = detail;
  const set = plane?.set ?? 0;
  const pair = plane?.pair ?? [record.anchor_classes[set], record.neighbor_classes[set]];
  return [
    ...pairCards(run, details, complex, chooseComplex),
    planeCard("set-plane", record, { plane, pair }, drawnAt(detail, epoch), epoch),
    histogramCard(run, scoresDetail, scoresEpoch),
    imagesCard(record, scoresDetail),
  ];
}
