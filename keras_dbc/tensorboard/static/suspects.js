// The samples whose labels look wrong, on the page and as a CSV file.
import { card, className, counted, html, note } from "./dom.js";
import { strip } from "./pictures.js";
import { hasHeldOutRows, isFromBeforeFolds, isRegression, valueAt } from "./runs.js";

const MOST_LETTERS = 100; // of a run's name in a file's, which file systems limit
const MAY_BE_FORMULA = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;

/** A spreadsheet would run such text, and takes it for text after an apostrophe. */
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${MAY_BE_FORMULA.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

const hasFiles = (suspects) => suspects.some((suspect) => suspect.file);

function download(run, record, suspects) {
  const label = (value) => (isRegression(run) ? value : (record.class_names?.[value] ?? value));
  const columns = {
    row: (suspect) => suspect.row,
    file: (suspect) => suspect.file,
    position: (suspect) => suspect.position?.join(" "),
    given: (suspect) => label(suspect.given),
    suggested: (suspect) => label(suspect.suggested),
    score: (suspect) => suspect.score,
    text: (suspect) => suspect.text,
  };
  if (!hasFiles(suspects)) delete columns.file;
  if (!suspects[0].position) delete columns.position;
  if (suspects[0].given == null) {
    delete columns.given;
    delete columns.suggested;
  }
  const rows = suspects.map((suspect) => Object.values(columns).map((read) => read(suspect)));
  const lines = [Object.keys(columns), ...rows].map((row) => `${row.map(cell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  const runName = run.name.replace(/[^\p{L}\p{N}-]+/gu, "_").slice(-MOST_LETTERS);
  html("a", { href, download: `suspect_labels_${runName}.csv` }).click();
  URL.revokeObjectURL(href);
}

/** Formats 1 and 2 hold no reason. */
function whyNone(run, detail, epoch) {
  if ("no_suspects" in detail) return detail.no_suspects;
  if (!detail.suspects) return "the release that wrote this run stored none";
  if (valueAt(run, "dbc_risk", epoch) == null) return "the model's predictions could not be measured";
  return run.kept == null ? "the model is no better than a constant guess" : null;
}

function countByHeldOutRows({ suspects, source, n_wrong: count, n_wrong_range: [low, high], n_measured: total }, noun, epoch) {
  const judge = `the ${source === "validation" ? "model" : "folds"} of epoch ${epoch + 1}`;
  if (!count) return `No ${noun} looks wrong to ${judge}.`;
  const [shown, least, most] = [count, low, high].map((value) => value.toLocaleString("en"));
  const rest = suspects.length < count ? ` The worst ${suspects.length.toLocaleString("en")} are listed.` : "";
  return `About ${shown} of ${counted(total, noun)} ${count === 1 ? "looks" : "look"} wrong to ${judge} (from ${least} to ${most}).${rest}`;
}

function countByModel({ suspects: { length }, n_measured: total, shown_share: share }, epoch) {
  const judge = `the model of epoch ${epoch + 1}`;
  if (!length) return `No measured label looks clearly wrong to ${judge}.`;
  if (total == null) return `The ${counted(length, "label")} that ${judge} disputes most.`;
  const some = `${length.toLocaleString("en")} of ${counted(total, "measured label")} (${share})`;
  return `${some} ${length === 1 ? "looks" : "look"} wrong to ${judge}.`;
}

function claim(run, record, { given, suggested, shown_given: target, shown_suggested: prediction }) {
  if (isRegression(run)) return `given ${target}, predicted ${prediction}`;
  return `labelled ${className(record, given)}, looks like ${className(record, suggested)}`;
}

function item(run, record, suspect) {
  const { row, file, position, given, shown, text, image } = suspect;
  let place = file ?? (row == null ? "A sample" : `Row ${row}`);
  if (position) place += `, ${isRegression(run) ? "target" : "position"} ${position.join(", ")}`;
  return html(
    "li",
    {},
    image && strip(image)(0, 0, place),
    html("div", {}, given == null ? place : `${place}: ${claim(run, record, suspect)}`, text && html("q", {}, text)),
    html("data", {}, shown),
  );
}

function hint(detail) {
  if (detail.n_wrong != null) return "The higher the score, the likelier a mistake. suspect_labels() ranks all samples.";
  if (!detail.suspects.length) return "A model that has memorised its labels disputes none. Folds do better: pass folds=5.";
  return "The score is how far the label trails, in logits. suspect_labels() ranks all samples.";
}

/** Null if this kind of run has no suspects. */
export function suspectsCard(run, record, detail, epoch) {
  const title = isRegression(run) ? "Targets that look wrong" : "Labels that look wrong";
  const { suspects } = detail;
  if (!suspects && !isFromBeforeFolds(run)) {
    const areToCome = hasHeldOutRows(run) && !run.has_ended && !["SeveralOutputs", "Opaque"].includes(run.task);
    return areToCome ? card("suspects", title, html("p", {}, "They are named when the fit ends.")) : null;
  }
  const why = whyNone(run, detail, epoch);
  if (why) return card("suspects", title, html("p", {}, `Cannot tell, because ${why}.`));

  const kind = detail.source === "validation" ? "validation " : "";
  const noun = kind + (isRegression(run) ? "sample" : "label");
  const count = detail.n_wrong == null ? countByModel(detail, epoch) : countByHeldOutRows(detail, noun, epoch);
  const hasAny = suspects.length > 0;
  const button = hasAny && html("button", { click: () => download(run, record, suspects) }, "Download CSV");
  const isBare = hasAny && suspects[0].given == null;
  return card(
    "suspects",
    [title, button],
    html("p", {}, count),
    html("ul", { class: "scrolls" }, suspects.map((suspect) => item(run, record, suspect))),
    note(hint(detail)),
    hasAny && detail.source === "validation" && suspects[0].row != null && note("Rows count from 0 within the validation data."),
    hasAny && suspects[0].row == null && !hasFiles(suspects) && note("A stream's order may change, so its samples have no numbers."),
    isBare && note("These logs hold no sample's label or content. To see labels, file names, texts and images here, pass DBCCallback(log_rows=True)."),
  );
}
