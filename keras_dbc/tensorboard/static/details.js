// The cards of one epoch.
import { card, className, fixed, html, note } from "./dom.js";
import { imagesCard, planeCard, suspectsCard } from "./pictures.js";
import { histogramCard, matrixCard } from "./scores.js";

function confusionsCard(record, confusions, chosen, onPair) {
  const item = (confusion) => {
    const [first, second] = confusion.pair.map((c) => className(record, c));
    const attributes = { "aria-pressed": String(confusion === chosen), click: () => onPair(String(confusion.pair)) };
    return html("li", {}, html("button", attributes, `${first} and ${second}`, html("data", {}, fixed(confusion.rate))));
  };
  return card(
    "confusions",
    "Most confused classes",
    html("ol", {}, confusions.map(item)),
    note(`The part of the risk that comes from taking either for the other.${record.sets ? " Click a pair to see its boundary." : ""}`),
  );
}

/** `loaded` has the run's record, and the details of the shown epoch and of the one to keep. */
export function detailCards(run, { record, detail, keptDetail, keptEpoch }, pair, onPair) {
  if (!record || detail?.scores?.length !== record.anchor_classes.length) {
    return [note("This epoch's detail is not in the event files. It may still be loading, or the file was cut short.")];
  }
  const confusions = detail.confusions ?? [];
  const chosen = confusions.find((confusion) => String(confusion.pair) === pair) ?? confusions[0];
  return [
    keptDetail && suspectsCard(record, keptDetail, keptEpoch),
    chosen && confusionsCard(record, confusions, chosen, onPair),
    ...(record.sets
      ? [planeCard(record, detail, chosen), histogramCard(run, detail), matrixCard(record, detail), imagesCard(record, detail)]
      : []),
  ];
}
