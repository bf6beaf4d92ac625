// The rows whose labels look wrong, on the page and as a CSV file.
import { card, className, clipped, counted, fixed, html, note, percent } from "./dom.js";
import { strip } from "./pictures.js";
import { valueAt } from "./runs.js";

const MAY_BE_FORMULA = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;

/** A spreadsheet would run such text, and takes it for text after an apostrophe. */
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${MAY_BE_FORMULA.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

function download(record, suspects) {
  const name = (index) => record.class_names?.[index] ?? index;
  const rows = suspects.map(({ row, given, suggested, score, text }) => [row, name(given), name(suggested), score, text]);
  const lines = [["row", "given", "suggested", "score", "text"], ...rows].map((row) => `${row.map(cell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  html("a", { href, download: "suspect_labels.csv" }).click();
  URL.revokeObjectURL(href);
}

/** Releases before 0.3 stored no reason. */
function whyNone(run, detail, epoch) {
  if ("no_suspects" in detail) return detail.no_suspects;
  if (!detail.suspects) return "the release that wrote this run stored none";
  if (valueAt(run, "dbc_risk", epoch) == null) return "the model's predictions could not be measured";
  return run.kept == null ? "the model is no better than a constant guess" : null;
}

function count({ suspects: { length }, n_measured: n }, epoch) {
  const judge = `the model of epoch ${epoch + 1}`;
  if (!length) return `No measured label looks clearly wrong to ${judge}.`;
  if (n == null) return `The ${counted(length, "label")} that ${judge} disputes most.`;
  const some = `${length.toLocaleString("en")} of ${counted(n, "measured label")} (${percent(length / n)})`;
  return `${some} ${length === 1 ? "looks" : "look"} wrong to ${judge}.`;
}

export function suspectsCard(run, record, detail, epoch) {
  const [title, { suspects }, why] = ["Labels that look wrong", detail, whyNone(run, detail, epoch)];
  if (why) return card("suspects", title, html("p", {}, `Cannot tell, because ${why}.`));
  const item = ({ row, given, suggested, score, text, image }) =>
    html(
      "li",
      {},
      image && strip(image)(0, 0, `Row ${row ?? "of the stream"}`),
      html(
        "div",
        {},
        `${row === null ? "A row" : `Row ${row}`}: labelled `,
        clipped(className(record, given)),
        ", looks like ",
        clipped(className(record, suggested)),
        text && html("q", {}, text),
      ),
      html("data", {}, fixed(score, 1)),
    );
  const button = suspects.length > 0 && html("button", { click: () => download(record, suspects) }, "Download CSV");
  const hint = suspects.length ? "The score is how far the label trails, in logits." : "A model that has memorised its labels disputes none.";
  const isBare = suspects.length > 0 && suspects.every(({ text, image }) => !text && !image);
  return card(
    "suspects",
    [title, button],
    html("p", {}, count(detail, epoch)),
    html("ul", { class: "scrolls" }, suspects.map(item)),
    note(`${hint} suspect_labels() ranks all rows, with a second opinion.`),
    isBare && note("These logs hold no row's content. To see texts and images here, pass DBCCallback(log_rows=True)."),
  );
}
