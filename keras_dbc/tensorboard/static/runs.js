// What can be read from a run's summary. Epochs are stored from 0 and shown from 1.

const FIRST_WITH_FOLDS = 4; // of the formats
const METRIC = "metric/";

export const START = -1; // stands for the weights that the fit began with

export const isFromBeforeFolds = (run) => run.version < FIRST_WITH_FOLDS;

export const isRegression = (run) => ["Number", "Numbers"].includes(run.task);

export const valueAt = (run, curve, epoch) => run.curves[curve]?.find(([at]) => at === epoch)?.[1];

/** As the server has written it. */
export const textAt = (run, curve, epoch) => run.texts[curve]?.[run.curves[curve].findIndex(([at]) => at === epoch)];

const epochsOf = (run, curves) => {
  const epochs = new Set(curves.flatMap((curve) => run.curves[curve].map(([epoch]) => epoch)));
  return [...epochs].sort((a, b) => a - b);
};

export const hasRisk = (run) => run.curves.dbc_risk_fit.length > 0;

export const hasFolds = (run) => run.curves.cv_loss.length > 0;

export const hasHeldOutRows = (run) => hasFolds(run) || Boolean(run.has_validation);

/** The epochs with any value, measured by us or not. */
export const loggedEpochs = (run) => epochsOf(run, ["dbc_risk_fit", "loss", "accuracy"]);

export const measuredEpochs = (run) => epochsOf(run, hasRisk(run) ? ["dbc_risk_fit"] : ["dbc_flat", "cv_loss", ...(run.has_validation ? ["val_loss"] : [])]);

/** A costly model's boundary is measured in fewer epochs than its risk. */
export const boundaryEpochs = (run) => epochsOf(run, ["dbc_flat"]);

/** The epoch to keep, or failing that the last that was measured. */
export const shownEpoch = (run) => run.kept ?? measuredEpochs(run).at(-1) ?? loggedEpochs(run).at(-1);

/** The epoch whose weights the model ended with, if that is known and is not the one to keep. */
export function otherFinalEpoch(run) {
  if (isFromBeforeFolds(run) || !run.has_ended || run.best == null) return null;
  return run.outcome.epoch === run.best ? null : run.outcome.epoch;
}

export const nearest = (epochs, wanted) =>
  epochs.reduce((a, b) => (Math.abs(b - wanted) < Math.abs(a - wanted) ? b : a), epochs[0]);

export function keptLabel(run) {
  if (run.is_restored) return "kept";
  return run.warning ? "last" : "best";
}

export const metricNames = (run) => [...run.metrics.map((curve) => curve.slice(METRIC.length)), "loss"];

export const curveOf = (metric) => (metric === "loss" ? metric : METRIC + metric);

/** The first of the `wanted` that the run has, or else its own first. */
export function chosenMetric(run, ...wanted) {
  const names = metricNames(run);
  return wanted.find((name) => names.includes(name)) ?? names[0];
}

const collator = new Intl.Collator("en", { numeric: true });

/** trial_2 comes before trial_10. */
export const byName = (a, b) => collator.compare(a.name, b.name);

/** Each ticked run holds the place of its colour. That of a run which is gone is free, as "". */
export const overlayPlaces = ({ overlays, runs }, count) =>
  Array.from({ length: count }, (_, place) => (runs.some(({ name }) => name === overlays[place]) ? overlays[place] : ""));

/** Why an epoch whose boundary was measured has no DBC. */
export function whyNoScore(run, epoch, prefix = "") {
  const valid = valueAt(run, `${prefix}dbc_valid`, epoch);
  if (valid == null) return "The measurement failed. The model's predictions may not be finite, and fit's warning gives the cause.";
  if (valid > 0) return "Too few sets are valid, or their boundary points coincide.";
  return "No set is valid. A set needs a sample and its neighbours in another class to be predicted rightly, which is rare until the model has learned.";
}
