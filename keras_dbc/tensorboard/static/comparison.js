// The table of runs, each at the epoch to keep, and which of them is better.
import { card, fixed, html, note, percent, swatch } from "./dom.js";
import { sharesRows, shownEpoch, valueAt } from "./runs.js";

const CLEAR_DIFFERENCE = 0.01; // in risk; a smaller one may be luck of the stand-ins

const riskOf = (run) => valueAt(run, "dbc_risk", shownEpoch(run));

/** How `other` compares with the selected run, or why the page cannot say. */
function relation(other, run) {
  if (other === run) return "selected";
  if (!sharesRows(other, run)) return "cannot say: different data";
  if (other.data !== run.data) return "cannot say: another split of the same data";
  if (other.warning || run.warning) return "cannot say: weak signal";
  if (other.risk_formula !== run.risk_formula) return "cannot say: risk is from another release";
  if (other.risk_id !== run.risk_id) return "cannot say: different stand-ins";
  if (riskOf(other) == null || riskOf(run) == null) return "cannot say: no risk yet";
  const difference = riskOf(other) - riskOf(run);
  if (Math.abs(difference) < CLEAR_DIFFERENCE) return "no clear difference in risk";
  return `${difference < 0 ? "likely better: risk is lower" : "likely worse: risk is higher"} by ${fixed(Math.abs(difference))}`;
}

export function comparisonCard(runs, run, { hidden, onToggle, onSelect }) {
  const heads = ["Overlay", "Run", "Verdict", "Epoch", "Accuracy", "Validation", "Risk", "DBC", "Against the selected run"];
  const row = (other) => {
    const epoch = shownEpoch(other);
    const value = (curve) => valueAt(other, curve, epoch);
    const box = html("input", {
      type: "checkbox",
      "aria-label": `Overlay ${other.name}`,
      checked: other === run || (sharesRows(other, run) && !hidden.has(other.name)),
      disabled: other === run || !sharesRows(other, run),
      change: () => onToggle(other.name),
    });
    const cells = [
      box,
      html("button", { class: "link", click: () => onSelect(other.name) }, swatch(other.color), other.name),
      other.status,
      epoch == null ? "" : String(epoch + 1),
      percent(value("accuracy")),
      percent(value("val_accuracy")),
      [fixed(value("dbc_risk")), other.warning && html("mark", { title: other.warning }, "weak")],
      fixed(value("dbc")),
      relation(other, run),
    ];
    return html("tr", { class: other === run && "selected" }, cells.map((cell) => html("td", {}, cell)));
  };
  return card(
    "comparison",
    "Runs, each at the epoch to keep",
    html("table", {}, html("tr", {}, heads.map((head) => html("th", {}, head))), runs.map(row)),
    note(
      "Between similar models, risk is a hint and no proof: trust a validation set where you have one. " +
        '"Weak" marks a risk that cannot see overfitting. A lower DBC need not mean a better model.',
    ),
  );
}
