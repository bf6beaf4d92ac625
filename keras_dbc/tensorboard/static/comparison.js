// The table of runs, each at the epoch to keep, and which of them is better.
import { ranking } from "./answer.js";
import { clipped, fixed, html, note, percent, swatch } from "./dom.js";
import { byName, sharesRows, shownEpoch, valueAt } from "./runs.js";

const curve = (name) => (run) => valueAt(run, name, shownEpoch(run));

/** `value` sorts a column, with the best first: the highest if `falls`. */
function columnsFor(selected, relations, { select }) {
  const name = (_, run) => html("button", { class: "link", click: () => select(run.name) }, swatch(run.color), clipped(run.name));
  const lead = (run) => (run === selected ? 0 : relations[run.name]?.lead);
  const relation = (_, run) => (run === selected ? "selected" : (relations[run.name]?.text ?? ""));
  return [
    { key: "name", head: "Run", value: () => 0, cell: name },
    { key: "lead", head: "Against the selected run", value: lead, cell: relation, falls: true },
    { key: "verdict", head: "Verdict", value: (run) => run.headline, cell: String },
    { key: "epoch", head: "Epoch", value: shownEpoch, cell: (epoch) => fixed(epoch == null ? null : epoch + 1, 0) },
    { key: "risk", head: "Risk", value: (run) => (run.warning ? null : curve("dbc_risk")(run)), cell: (risk) => fixed(risk) },
    { key: "expected", head: "On new rows", value: (run) => run.assessment?.accuracy, falls: true },
    { key: "accuracy", head: "On training rows", value: (run) => run.assessment?.training_accuracy ?? curve("accuracy")(run), falls: true },
    { key: "validation", head: "On validation rows", value: curve("val_accuracy"), falls: true },
    { key: "dbc", head: "DBC", value: curve("dbc"), cell: (dbc) => fixed(dbc) },
  ];
}

/** Runs without a value come last either way. */
function sorted(runs, { value, falls }, isReversed) {
  const sign = (falls ? -1 : 1) * (isReversed ? -1 : 1);
  return [...runs].sort((a, b) => {
    const [first, second] = [value(a), value(b)];
    return (first == null) - (second == null) || sign * (Math.sign((first > second) - (first < second)) || byName(a, b));
  });
}

/** `sort` is a column's key, after a "-" if it is reversed. */
export function comparisonCard({ runs, hidden, sort }, run, against, actions) {
  const relations = against?.relations ?? {};
  const columns = columnsFor(run, relations, actions).filter(({ value }) => runs.some((r) => value(r) != null));
  const isReversed = sort?.startsWith("-") ?? false;
  const by = columns.find(({ key }) => key === sort?.replace(/^-/, "")) ?? columns[0];
  const head = (column) => {
    const order = column === by && (Boolean(by.falls) !== isReversed ? "descending" : "ascending");
    const click = () => actions.sort(column === by && !isReversed ? `-${column.key}` : column.key);
    return html("th", { "aria-sort": order }, html("button", { class: "link", click }, column.head));
  };
  const box = (label, group) =>
    html("input", {
      type: "checkbox",
      "aria-label": label,
      title: label,
      checked: group.some(({ name }) => !hidden.has(name)),
      disabled: !group.length,
      change: (event) => actions.overlay(group.map(({ name }) => name), event.target.checked),
    });
  const alike = runs.filter((other) => other !== run && sharesRows(other, run));
  const row = (other) =>
    html(
      "tr",
      { class: other === run && "selected" },
      html("td", {}, box(`Overlay ${other.name}`, alike.filter((r) => r === other))),
      columns.map(({ value, cell = (v) => percent(v) }) => html("td", {}, cell(value(other), other))),
    );
  const remedies = new Map(Object.values(relations).filter((r) => r.remedy).map((r) => [r.lead == null ? `${r.text}. ` : "", r.remedy]));
  const heads = html("tr", {}, html("th", {}, box("Overlay all", alike)), columns.map(head));
  return html(
    "div",
    { class: "card", id: "comparison" },
    html("p", {}, against?.best && ranking(against)),
    html("div", { class: "scrolls" }, html("table", {}, heads, sorted(runs, by, isReversed).map(row))),
    html("ul", { id: "remedies" }, [...remedies].map(([text, remedy]) => html("li", {}, html("strong", {}, text), remedy))),
    note(
      "Each run is shown at the epoch to keep, and percentages are accuracies. Runs are ranked as compare() ranks models, " +
        "in points of error on the stand-ins. Click a heading to sort, or tick a run to overlay it.",
    ),
  );
}
