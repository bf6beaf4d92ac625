// The three questions at the top of the page: which epoch, how good, and how sure.
import { rankingSentence } from "./comparison.js";
import { card, html, MISSING, note } from "./dom.js";
import { curveOf, hasFolds, hasHeldOutRows, isFromBeforeFolds, otherFinalEpoch, shownEpoch, START, textAt } from "./runs.js";

const MOST_NAMED = 4; // runs, since the table names them all

function tile(id, name, text) {
  return html("div", { id }, html("dt", {}, name), html("dd", {}, text));
}

function whichEpoch(run) {
  const warning = run.problem ?? run.warning;
  return card(
    "which-epoch",
    "Which epoch",
    html("h1", { id: "verdict" }, html("strong", {}, `${run.headline}.`), " ", run.advice),
    run.alarm && html("p", { id: "alarm" }, run.alarm),
    html("p", { id: "sentence" }, !run.problem && run.sentence),
    warning && html("p", { id: "warning" }, warning),
  );
}

function estimateOf(run, metric) {
  if (isFromBeforeFolds(run)) return run.stored_accuracies?.value ? run.stored_accuracies : null;
  return run.estimates[metric];
}

const isValidated = (run) => run.assessment?.source === "validation";

const tilesOf = (figures) => figures.filter(([, , text]) => text && text !== MISSING).map((figure) => tile(...figure));

function tiles(run, metric, estimate) {
  const logged = (prefix) => run.best !== START && textAt(run, prefix + curveOf(metric), shownEpoch(run));
  return tilesOf([
    ["estimate", "New samples", estimate?.value],
    ["so-far", "Cross-validated", !estimate && logged("cv_")],
    ["on-validation", "Validation", !(estimate && isValidated(run)) && logged("val_")],
    ["on-training", "Training", logged("")],
    ["baseline", "A constant guess", estimate?.baseline],
  ]);
}

const storedTiles = ({ value, training, referee }) =>
  tilesOf([
    ["estimate", "New samples", value],
    ["on-training", "Training", training],
    ["referee", "A simple model", referee],
  ]);

function finalWeights(run, metric) {
  const epoch = otherFinalEpoch(run);
  if (epoch == null) return null;
  const figure = run.outcome.estimates[metric] == null ? "" : `, and those get ${run.shown_estimates[metric]} on new samples`;
  return html("p", { id: "final" }, `The model has the weights of epoch ${epoch + 1} instead${figure}.`);
}

function origin(run) {
  if (isValidated(run)) return "The figure for new samples is that of the validation data. It is a little lucky, since that data also chose the epoch.";
  return hasFolds(run) && "The figure for new samples is the cross-validated one, less any luck in picking this epoch.";
}

function whyNoEstimate(run) {
  if (run.assessment) return run.assessment.sentence;
  if (isFromBeforeFolds(run)) return "The release that wrote this run gave no figure for new samples.";
  if (hasHeldOutRows(run)) return "The figure for new samples and its interval come when the fit ends.";
  return run.why_no_folds && `There is no figure for new samples, as there is no validation data and there are no folds, because ${run.why_no_folds}.`;
}

function howGood(run, metric, estimate) {
  const isStored = isFromBeforeFolds(run) && run.assessment;
  const when = run.best === START ? "of the starting weights" : `at epoch ${shownEpoch(run) + 1}`;
  return card(
    "assessment",
    `How good: ${isStored ? "accuracy" : metric} ${when}`,
    html("dl", {}, isStored ? storedTiles(run.stored_accuracies) : tiles(run, metric, estimate)),
    finalWeights(run, metric),
    !estimate && html("p", { class: "said" }, whyNoEstimate(run)),
    estimate && note(origin(run)),
    estimate?.remark && html("p", { id: "outside", class: "remark" }, estimate.remark),
  );
}

function howSure(run, estimate, ranking, { showRuns }) {
  const isRanked = ranking?.errors?.[run.name] != null;
  if (!estimate && !isRanked) return null;
  const link = html("button", { class: "link", click: showRuns }, "See all runs");
  return card(
    "certainty",
    "How sure",
    estimate?.interval && html("dl", {}, tile("interval", "90% interval on new samples", estimate.interval)),
    estimate && html("p", { class: "note said" }, estimate.sentence),
    estimate?.summary && html("details", { class: "note" }, html("summary", {}, "The report's summary"), estimate.summary),
    isRanked && html("p", { id: "best" }, rankingSentence(ranking, MOST_NAMED), " ", link),
  );
}

export function answerCards(run, metric, ranking, actions) {
  if (run.problem || shownEpoch(run) == null) return [whichEpoch(run)];
  const estimate = estimateOf(run, metric);
  return [whichEpoch(run), howGood(run, metric, estimate), howSure(run, estimate, ranking, actions)];
}
