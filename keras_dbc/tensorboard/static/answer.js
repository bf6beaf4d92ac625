// The three questions at the top of the page: which epoch, how good, and how sure.
import { rankingSentence } from "./comparison.js";
import { card, formatOf, html, note, percent } from "./dom.js";
import { curveOf, hasFolds, hasHeldOutRows, isFromBeforeFolds, otherFinalEpoch, shownEpoch, START, valueAt } from "./runs.js";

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

/** The estimate and its interval, written as the run's own sentence writes them. */
function estimateOf(run, metric) {
  const { assessment } = run;
  if (!isFromBeforeFolds(run)) {
    const found = assessment?.metrics[metric];
    return found?.value == null ? null : { ...found, format: formatOf(metric) };
  }
  if (assessment?.accuracy == null) return null;
  return { value: assessment.accuracy, interval: assessment.interval, format: (value) => percent(value, 0) };
}

function tiles(run, metric, estimate) {
  const logged = (prefix) => (run.best === START ? null : valueAt(run, prefix + curveOf(metric), shownEpoch(run)));
  const format = formatOf(metric);
  const figures = [
    ["estimate", "New rows", estimate?.value, estimate?.format],
    ["so-far", "Cross-validated", estimate ? null : logged("cv_"), format],
    ["on-validation", "Validation", logged("val_"), format],
    ["on-training", "Training", logged(""), format],
    ["baseline", "A constant", estimate?.baseline, format],
  ];
  return figures.filter(([, , value]) => value != null).map(([id, name, value, write]) => tile(id, name, write(value)));
}

function storedTiles({ assessment }, estimate) {
  const { training_accuracy: training, referee_accuracy: referee } = assessment;
  return [
    estimate && tile("estimate", "New rows", estimate.format(estimate.value)),
    training != null && tile("on-training", "Training", percent(training)),
    referee != null && tile("referee", "A simple model", percent(referee, 0)),
  ];
}

function finalWeights(run, metric) {
  const epoch = otherFinalEpoch(run);
  if (epoch == null) return null;
  const value = run.outcome.estimates[metric];
  const figure = value == null ? "" : `, and those get ${formatOf(metric)(value)} on new rows`;
  return html("p", { id: "final" }, `The model has the weights of epoch ${epoch + 1} instead${figure}.`);
}

function whyNoEstimate(run) {
  if (run.assessment) return run.assessment.sentence;
  if (isFromBeforeFolds(run)) return "The release that wrote this run gave no figure for new rows.";
  if (hasHeldOutRows(run)) return "The figure for new rows and its interval come when the fit ends.";
  return run.why_no_folds && `There is no figure for new rows, as there is no validation data and there are no folds, because ${run.why_no_folds}.`;
}

function howGood(run, metric, estimate) {
  const isStored = isFromBeforeFolds(run) && run.assessment;
  const when = run.best === START ? "of the starting weights" : `at epoch ${shownEpoch(run) + 1}`;
  return card(
    "assessment",
    `How good: ${isStored ? "accuracy" : metric} ${when}`,
    html("dl", {}, isStored ? storedTiles(run, estimate) : tiles(run, metric, estimate)),
    finalWeights(run, metric),
    !estimate && html("p", { class: "said" }, whyNoEstimate(run)),
    estimate && hasFolds(run) && run.assessment.source !== "validation" && note("The figure for new rows is the cross-validated one, less any luck in picking this epoch."),
  );
}

function howSure(run, estimate, ranking, { showRuns }) {
  const isRanked = ranking?.errors?.[run.name] != null;
  if (!estimate && !isRanked) return null;
  const link = html("button", { class: "link", click: showRuns }, "See all runs");
  return card(
    "certainty",
    "How sure",
    estimate?.interval[0] != null && html("dl", {}, tile("interval", "90% interval on new rows", estimate.interval.map((end) => estimate.format(end)).join(" to "))),
    estimate && html("p", { class: "note said" }, run.assessment.sentence),
    isRanked && html("p", { id: "best" }, rankingSentence(ranking, MOST_NAMED), " ", link),
  );
}

export function answerCards(run, metric, ranking, actions) {
  if (run.problem || shownEpoch(run) == null) return [whichEpoch(run)];
  const estimate = estimateOf(run, metric);
  return [whichEpoch(run), howGood(run, metric, estimate), howSure(run, estimate, ranking, actions)];
}
