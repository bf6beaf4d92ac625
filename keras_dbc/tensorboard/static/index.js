// The DBC tab: its state, its requests, and the page's outline.
import { comparisonCard } from "./comparison.js";
import { curveCards } from "./curves.js";
import { detailCards } from "./details.js";
import { card, html, note, palette, patch } from "./dom.js";
import { readLink, writeLink } from "./link.js";
import { keptLabel, loggedEpochs, measuredEpochs, nearest, sharesRows, shownEpoch } from "./runs.js";

const REFRESH_MS = 3000;

const state = {
  ...readLink(), // the selected run's name, its epoch (null follows the one to keep), hidden overlays
  runs: [],
  answer: null, // the last one, to redraw only on a change
  hovered: null,
  pair: null,
  loaded: null, // the details on show
};
const colors = new Map(); // by run, in the order first seen
const page = Object.fromEntries(
  ["error", "header", "curves", "slider", "details", "table"].map((id) => [id, html("div", { id })]),
);
let latestRequest = 0;

const selected = () => state.runs.find((run) => run.name === state.name) ?? state.runs[0];

const currentEpoch = (run) => nearest(loggedEpochs(run), state.epoch ?? shownEpoch(run));

async function get(route, parameters = []) {
  const response = await fetch(new URL(`../${route}?${new URLSearchParams(parameters)}`, import.meta.url));
  if (!response.ok) throw new Error(`${route} answered ${response.status}`);
  return response.json();
}

function report(error) {
  page.error.textContent = `Cannot load the latest data (${error.message}). Trying again.`;
  state.answer = null;
}

function change(changes) {
  Object.assign(state, { name: selected().name, hovered: null }, changes);
  writeLink(state);
  draw();
}

const select = (name) => change({ name, epoch: null, pair: null });

const pick = (epoch) => change({ epoch: nearest(loggedEpochs(selected()), epoch) });

function toggle(name) {
  if (!state.hidden.delete(name)) state.hidden.add(name);
  change({});
}

function hover(position) {
  const epoch = position == null ? null : nearest(loggedEpochs(selected()), position);
  if (epoch === state.hovered) return;
  state.hovered = epoch;
  drawCurves(selected());
}

function drawEmpty() {
  for (const part of Object.values(page)) patch(part);
  page.header.append(
    card(
      "empty",
      "No DBC logs in this folder yet",
      html("p", {}, "Add the callback to fit, and its curves will appear here as the model trains."),
      html("pre", {}, 'from keras_dbc import DBCCallback\n\nmodel.fit(x, y, epochs=30, callbacks=[DBCCallback(log_dir="logs")])'),
      note("log_dir must be the folder that you gave to --logdir, or one inside it."),
    ),
  );
}

function drawHeader(run) {
  const options = state.runs.map(({ name }) => html("option", { value: name, selected: name === run.name }, name));
  const picker = html("select", { "aria-label": "Run", change: (event) => select(event.target.value) }, options);
  const keep = run.kept_by
    ? `DBCEarlyStopping kept epoch ${run.kept + 1}, by ${run.kept_by}.`
    : `Epoch ${run.kept + 1} is the one to keep.`;
  const verdict = run.problem ? "Cannot read this run" : `${run.status}. ${run.kept == null ? "" : keep}`;
  const standIns = run.stand_ins?.length > 0 && ` Risk is measured on ${run.stand_ins.join(" and ")}.`;
  const warning = run.problem ?? run.warning;
  patch(
    page.header,
    html("label", {}, "Run", picker),
    html(
      "div",
      {},
      html("h2", { id: "verdict" }, verdict),
      html("p", { id: "sentence" }, !run.problem && [run.sentence, standIns]),
      warning && html("p", { id: "warning" }, warning),
    ),
  );
}

function drawCurves(run) {
  const overlays = state.runs.filter((r) => r !== run && sharesRows(r, run) && !state.hidden.has(r.name));
  const epoch = state.hovered ?? currentEpoch(run);
  patch(page.curves, curveCards({ run, overlays, epoch, onPick: pick, onHover: hover }));
}

function drawSlider(run) {
  const [epochs, epoch] = [loggedEpochs(run), currentEpoch(run)];
  const measured = nearest(measuredEpochs(run), epoch);
  const range = { type: "range", min: 0, max: epochs.length - 1, value: epochs.indexOf(epoch) };
  patch(
    page.slider,
    html(
      "output",
      {},
      `Epoch ${epoch + 1} of ${epochs.at(-1) + 1}`,
      epoch === run.kept && ` (${keptLabel(run)})`,
      measured !== epoch && ` was not measured. The cards below are from epoch ${measured + 1}.`,
    ),
    html("input", { ...range, "aria-label": "Epoch", input: (event) => pick(epochs[event.target.value]) }),
    html(
      "button",
      { click: () => change({ epoch: null }), disabled: run.kept == null || epoch === run.kept },
      `Go to the ${keptLabel(run)} epoch`,
    ),
  );
}

function drawDetails(run) {
  const onPair = (pair) => {
    state.pair = pair;
    drawDetails(run);
  };
  const loaded = state.loaded?.name === run.name ? state.loaded : null;
  patch(page.details, loaded ? detailCards(run, loaded, state.pair, onPair) : []);
  page.details.dataset.shown = loaded ? `${run.name}:${loaded.epoch + 1}` : "";
}

async function loadDetails(run, request) {
  const [epoch, keptEpoch] = [currentEpoch(run), shownEpoch(run)].map((e) => nearest(measuredEpochs(run), e));
  const detailOf = (e) => get("epoch", { run: run.name, epoch: e });
  const shown = detailOf(epoch);
  const requests = [get("run", { run: run.name }), shown, keptEpoch === epoch ? shown : detailOf(keptEpoch)];
  try {
    const [record, detail, keptDetail] = await Promise.all(requests);
    if (request === latestRequest) state.loaded = { name: run.name, epoch, keptEpoch, record, detail, keptDetail };
  } catch (error) {
    if (state.loaded?.epoch !== epoch) state.loaded = null;
    report(error);
  }
  if (request === latestRequest) drawDetails(run);
}

function draw() {
  if (!state.runs.length) return drawEmpty();
  const [run, request] = [selected(), ++latestRequest];
  state.name ??= run.name;
  drawHeader(run);
  drawCurves(run);
  const actions = { hidden: state.hidden, onToggle: toggle, onSelect: select };
  patch(page.table, state.runs.length > 1 && comparisonCard(state.runs, run, actions));
  if (state.loaded?.name !== run.name) drawDetails(run); // which clears the last run's
  if (run.problem || !measuredEpochs(run).length) return patch(page.slider);
  drawSlider(run);
  loadDetails(run, request);
}

async function refresh() {
  try {
    if (!document.hidden || state.answer == null) {
      const runs = await get("runs");
      const answer = JSON.stringify(runs);
      page.error.textContent = "";
      if (answer !== state.answer) {
        for (const { name } of runs) if (!colors.has(name)) colors.set(name, palette(colors.size));
        Object.assign(state, { answer, runs: runs.map((run) => ({ ...run, color: colors.get(run.name) })) });
        draw();
      }
    }
  } catch (error) {
    report(error);
  }
  setTimeout(refresh, REFRESH_MS);
}

/** TensorBoard marks its own page's body, which is of the same origin as this frame. */
function followTheme() {
  const host = window.parent.document.body;
  const apply = () => document.documentElement.classList.toggle("dark", host.classList.contains("dark-mode"));
  new MutationObserver(apply).observe(host, { attributeFilter: ["class"] });
  apply();
}

export function render() {
  document.head.append(html("link", { rel: "stylesheet", href: new URL("style.css", import.meta.url) }));
  document.body.append(html("main", {}, Object.values(page)));
  followTheme();
  refresh();
}
