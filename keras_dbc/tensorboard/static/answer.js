// The top of the page: which run, its verdict, the accuracy to expect, and which epoch is on show.
import { card, html, note, percent } from "./dom.js";
import { byName, keptLabel, loggedEpochs, measuredEpochs } from "./runs.js";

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

export function runPicker(runs, run, { select }) {
  const options = [...runs].sort(byName).map(({ name }) => html("option", { value: name, selected: name === run?.name }, name));
  const none = !run && html("option", { value: "", selected: true, disabled: true }, "Choose a run");
  return html("label", {}, "Run", html("select", { change: (event) => select(event.target.value) }, none, options));
}

function assessment({ sentence, accuracy, interval, training_accuracy, referee_accuracy }, epoch) {
  const tile = (name, value, detail) =>
    value != null && html("div", {}, html("dt", {}, name), html("dd", {}, percent(value), detail && html("small", {}, detail)));
  return html(
    "div",
    { id: "assessment" },
    html("h3", {}, epoch == null ? "Accuracy" : `Accuracy at epoch ${epoch + 1}`),
    html(
      "dl",
      {},
      tile("On new rows", accuracy, interval.map((end) => percent(end, 0)).join(" to ")),
      tile("On training rows", training_accuracy),
      tile("The referee's", referee_accuracy, "a simple model"),
    ),
    html("p", {}, sentence),
  );
}

/** In words, the best of the runs that compare with this one. */
export function ranking({ best, too_close: close, n_ranked: n }) {
  const others = close.length === 1 ? `${close[0]} is` : `${close.length} others are`;
  const doubt = close.length ? `, but ${others} too close to call` : ", and clearly so";
  return `${best} is the ${n > 2 ? "best" : "better"} of the ${n} runs that compare${doubt}.`;
}

export function answerPanel(run, against, { showRuns }) {
  const warning = run.problem ?? run.warning;
  const verdict = html(
    "div",
    {},
    html("h1", { id: "verdict" }, html("strong", {}, `${run.headline}.`), " ", run.advice),
    html("p", { id: "sentence" }, !run.problem && run.sentence),
    warning && html("p", { id: "warning" }, warning),
  );
  const best = against?.best && html("p", { id: "best" }, ranking(against), " ", html("button", { class: "link", click: showRuns }, "See all runs"));
  return [verdict, run.assessment && assessment(run.assessment, run.kept), best];
}

export function slider(run, epoch, { pick }) {
  const epochs = loggedEpochs(run);
  const range = { type: "range", min: 0, max: epochs.length - 1, value: epochs.indexOf(epoch) };
  const mark = epoch === run.kept ? ` (${keptLabel(run)})` : measuredEpochs(run).includes(epoch) ? "" : " (not measured)";
  return [
    html("output", {}, `Epoch ${epoch + 1} of ${epochs.at(-1) + 1}${mark}`),
    html("input", { ...range, "aria-label": "Epoch", input: (event) => pick(epochs[event.target.value]) }),
    html("button", { click: () => pick(null), disabled: run.kept == null || epoch === run.kept }, `Go to the ${keptLabel(run)} epoch`),
  ];
}
