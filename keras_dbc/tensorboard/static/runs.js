// What can be read from a run's summary. Epochs are stored from 0 and shown from 1.

export const valueAt = (run, curve, epoch) => run.curves[curve].find(([e]) => e === epoch)?.[1];

export const measuredEpochs = (run) => run.curves.dbc_risk_fit.map(([epoch]) => epoch);

/** A costly model's boundary is measured in fewer epochs than its risk. */
export const boundaryEpochs = (run) => run.curves.dbc_flat.map(([epoch]) => epoch);

/** The epochs with any value, measured by us or not. */
export const loggedEpochs = (run) =>
  [...new Set(["dbc_risk_fit", "loss", "accuracy"].flatMap((c) => run.curves[c].map(([e]) => e)))].sort((a, b) => a - b);

/** The epoch to keep, or failing that the last that was measured. */
export const shownEpoch = (run) => run.kept ?? measuredEpochs(run).at(-1);

export const nearest = (epochs, wanted) =>
  epochs.reduce((a, b) => (Math.abs(b - wanted) < Math.abs(a - wanted) ? b : a), epochs[0]);

export const keptLabel = (run) => (run.is_restored ? "kept" : run.warning ? "last" : "best");

/** trial_2 comes before trial_10. */
export const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });

const MIN_SHARED = 0.3; // of the smallest row hashes, for two runs to be on one data set

/** Whether two runs train on the same rows, whatever their labels, or on different splits of them. */
export function sharesRows(a, b) {
  const sketch = a.input_sketch && b.input_sketch ? "input_sketch" : "sketch";
  const shared = (a[sketch] ?? []).filter((hash) => b[sketch]?.includes(hash));
  return a.data === b.data || (shared.length > 0 && shared.length >= MIN_SHARED * a[sketch].length);
}

export const sameSpace = (a, b) => JSON.stringify(a.layers) === JSON.stringify(b.layers);
