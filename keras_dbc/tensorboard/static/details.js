// The cards that come from an epoch's detail: what to fix, and the boundary.
import { card, className, clipped, fixed, html, note } from "./dom.js";
import { imagesCard, planeCard } from "./pictures.js";
import { histogramCard, matrixCard } from "./scores.js";
import { suspectsCard } from "./suspects.js";

const absent = () => [note("This epoch's detail is not in the event files. It may still be loading, or the file was cut short.")];

const isWhole = (record, detail) => record && detail?.scores?.length === record.anchor_classes.length;

function confusionsCard(record, confusions, chosen, epoch, choosePair) {
  const item = (confusion) => {
    const [first, second] = confusion.pair.map((c) => clipped(className(record, c)));
    const attributes = { "aria-pressed": String(confusion === chosen), click: () => choosePair(confusion.pair.join("-")) };
    const [tag, given] = record.sets ? ["button", attributes] : ["div", {}];
    return html("li", {}, html(tag, given, first, html("span", {}, " and "), second, html("data", {}, fixed(confusion.rate))));
  };
  return card(
    "confusions",
    "Most confused classes",
    html("ol", {}, confusions.map(item)),
    note(
      `The part of the risk at epoch ${epoch + 1} that comes from taking either for the other. Check their labels, or add rows of both.` +
        (record.sets ? " Click a pair to see its boundary." : ""),
    ),
  );
}

/** At the epoch to keep. */
export function fixCards(run, { record, keptDetail: detail, keptEpoch }, pair, { choosePair }) {
  if (!record || !detail?.scores) return absent();
  const [confusions, epoch] = [detail.confusions ?? [], detail.exhibits_at ?? keptEpoch];
  const chosen = confusions.find((confusion) => confusion.pair.join("-") === pair) ?? confusions[0];
  return [
    suspectsCard(run, record, detail, epoch),
    chosen && confusionsCard(record, confusions, chosen, epoch, choosePair),
    chosen && record.sets && planeCard("plane", record, chosen, drawnAt(detail, epoch)),
  ];
}

/** Null if no picture was asked for. Before format 3, each epoch drew its own. */
const drawnAt = (detail, epoch) => ("drawn_at" in detail ? detail.drawn_at : detail.plane ? epoch : null);

/** At the epoch on show. */
export function boundaryCards(run, { record, detail, epoch }) {
  if (!isWhole(record, detail)) return absent();
  const { plane } = detail;
  const pair = plane?.pair ?? [record.anchor_classes, record.neighbor_classes].map((classes) => classes[plane?.set ?? 0]);
  return [
    planeCard("set-plane", record, { plane, pair }, drawnAt(detail, epoch)),
    histogramCard(run, detail, epoch),
    matrixCard(record, detail),
    imagesCard(record, detail),
  ];
}
