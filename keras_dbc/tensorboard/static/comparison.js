// The table of runs, each at its kept epoch, tested against the selected run.
import { card, fixed, html, measuredEpochs, note, percent, swatch, valueAt } from "./dom.js";

export const shownEpoch = (run) => run.kept ?? measuredEpochs(run).at(-1);

const sameSpace = (a, b) => JSON.stringify(a.layers) === JSON.stringify(b.layers);

export const comparable = (a, b) => a.data === b.data && sameSpace(a, b);

export const paired = (a, b) =>
  comparable(a, b) && a.sets === b.sets && shownEpoch(a) != null && shownEpoch(b) != null;

function relation(other, run, tests) {
  if (other === run) return "selected";
  if (other.data !== run.data) return "not comparable: different data";
  if (!sameSpace(other, run)) return "not comparable: different layer";
  if (other.sets !== run.sets) return "no paired test: different sets";
  if (!paired(other, run)) return "not measured yet";
  if (!tests) return "testing…";
  const test = tests.get(other.name);
  if (!test) return "no set is valid in both";
  const p = Math.min(test.lower, test.higher);
  const side = p >= 0.025 ? "no clear difference" : test.lower < test.higher ? "lower" : "higher";
  return `${side} (${p < 0.001 ? "p < 0.001" : `p = ${fixed(p)}`}, ${test.shared} sets)`;
}

export function comparisonCard(runs, run, { hidden, tests, onToggle, onSelect }) {
  const heads = ["Overlay", "Run", "Reading", "Epoch", "Accuracy", "Risk", "DBC", "Bend", "Valid", "DBC against the selected run"];
  const row = (other) => {
    const epoch = shownEpoch(other);
    const value = (curve) => valueAt(other, curve, epoch);
    const box = html("input", {
      type: "checkbox",
      "aria-label": `Overlay ${other.name}`,
      checked: other === run || (comparable(other, run) && !hidden.has(other.name)),
      disabled: other === run || !comparable(other, run),
      change: () => onToggle(other.name),
    });
    const cells = [
      box,
      html("button", { class: "link", click: () => onSelect(other.name) }, swatch(other.color), other.name),
      other.status,
      epoch == null ? "" : String(epoch + 1),
      other.curves.accuracy.length ? percent(value("accuracy")) : "",
      fixed(value("dbc_risk")),
      fixed(value("dbc")),
      fixed(value("dbc_bend"), 4),
      percent(value("dbc_valid")),
      relation(other, run, tests),
    ];
    return html("tr", { class: other === run && "selected" }, cells.map((cell) => html("td", {}, cell)));
  };
  return card(
    "comparison",
    "Runs, each at its kept epoch",
    html("table", {}, html("tr", {}, heads.map((head) => html("th", {}, head))), runs.map(row)),
    note("One-sided Wilcoxon test on the sets valid in both runs, called clear below 0.025. It covers the choice of sets, not training seeds, and a lower DBC need not mean a better model."),
  );
}
