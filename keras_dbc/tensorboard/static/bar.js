// The bar that stays in view: which run, metric and epoch are on show.
import { card, html, note } from "./dom.js";
import { keptLabel, loggedEpochs, measuredEpochs, metricNames } from "./runs.js";

export const emptyPage = () =>
  card(
    "empty",
    "No DBC logs in this folder yet",
    html("p", {}, "Add the callback to fit, and its curves will appear here as the model trains."),
    html("pre", {}, 'from keras_dbc import DBCCallback\n\nmodel.fit(x, y, epochs=30, callbacks=[DBCCallback(log_dir="logs")])'),
    note("log_dir must be the folder that you gave to --logdir, or one inside it."),
  );

export const missingRun = (name) =>
  html("p", { id: "missing" }, `The link asks for the run “${name}”, which is not in this folder or is still loading. Choose another.`);

export function menu(label, names, chosen, choose) {
  const options = names.map((name) => html("option", { value: name, selected: name === chosen }, name));
  const none = !names.includes(chosen) && html("option", { value: "", selected: true, disabled: true }, "Choose one");
  return html("label", {}, label, html("select", { title: chosen, change: (event) => choose(event.target.value) }, none, options));
}

export const runPicker = (runs, name, { select }) => menu("Run", runs.map((run) => run.name), name, select);

export const metricPicker = (run, metric, { chooseMetric }) => menu("Metric", metricNames(run), metric, chooseMetric);

export function slider(run, epoch, { pick }) {
  const epochs = loggedEpochs(run);
  const range = { type: "range", min: 0, max: epochs.length - 1, value: epochs.indexOf(epoch) };
  let mark = "";
  if (epoch === run.kept) mark = ` (${keptLabel(run)})`;
  else if (!measuredEpochs(run).includes(epoch)) mark = " (not measured)";
  return [
    html("output", {}, `Epoch ${epoch + 1} of ${epochs.at(-1) + 1}${mark}`),
    html("input", { ...range, "aria-label": "Epoch", input: (event) => pick(epochs[event.target.value]) }),
    html("button", { click: () => pick(null), disabled: run.kept == null || epoch === run.kept }, `Go to ${keptLabel(run)}`),
  ];
}
