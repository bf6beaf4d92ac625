// The DBC tab: its state, its requests, and the page's outline.
import { comparable, comparisonCard, paired, shownEpoch } from "./comparison.js";
import { curveCards } from "./curves.js";
import { card, html, measuredEpochs, note, palette, percent, valueAt } from "./dom.js";
import { imagesCard, planeCard } from "./pictures.js";
import { histogramCard, matrixCard } from "./scores.js";

const REFRESH_MS = 3000;

const state = {
  runs: [],
  text: null, // the last answer, to redraw only on a change
  name: null,
  epoch: null, // null follows the kept epoch
  hidden: new Set(),
  record: null, // a promise of the selected run's record
  tests: { key: null, results: null },
};
const page = Object.fromEntries(
  ["error", "header", "curves", "slider", "details", "table"].map((id) => [id, html("div", { id })]),
);
const picker = html("select", { "aria-label": "Run", change: () => select(picker.value) });
const slider = html("input", { type: "range", min: 0, "aria-label": "Epoch", input: slide });
const sliderLabel = html("output");
const toKept = html("button", { click: () => pick(null) }, "Go to the kept epoch");
let showEpochOnCurves = () => {};
let latestRequest = 0;

const selected = () => state.runs.find((run) => run.name === state.name);

async function get(route, parameters = []) {
  const response = await fetch(new URL(`../${route}?${new URLSearchParams(parameters)}`, import.meta.url));
  if (!response.ok) throw new Error(`${route} answered ${response.status}`);
  return response.json();
}

function report(error) {
  page.error.textContent = `Cannot load the latest data (${error.message}). Trying again.`;
  state.text = null;
}

function select(name) {
  Object.assign(state, { name, epoch: null });
  draw();
}

function slide() {
  pick(measuredEpochs(selected())[slider.value]);
}

function pick(epoch) {
  state.epoch = epoch;
  drawEpoch().catch(report);
}

function drawEmpty() {
  for (const part of Object.values(page)) part.replaceChildren();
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
  const names = state.runs.map((r) => r.name);
  if (String([...picker.options].map((o) => o.value)) !== String(names)) {
    picker.replaceChildren(...names.map((name) => html("option", { value: name }, name)));
  }
  picker.value = run.name;
  if (!picker.isConnected) page.header.replaceChildren(html("label", {}, "Run", picker), html("div"));
  const keep =
    run.kept != null &&
    (run.kept_by
      ? `DBCEarlyStopping kept epoch ${run.kept + 1}, by ${run.kept_by}.`
      : `Epoch ${run.kept + 1} is the one to keep.`);
  const warning = run.problem ?? run.warning;
  page.header.lastChild.replaceChildren(
    html("h2", { id: "verdict" }, run.problem ? "Cannot read this run" : `${run.status}. ${keep || ""}`),
    html("p", { id: "sentence" }, run.problem ? "" : run.sentence),
    warning ? html("p", { id: "warning" }, warning) : "",
  );
}

async function drawEpoch() {
  const [run, request] = [selected(), ++latestRequest];
  const epochs = measuredEpochs(run);
  page.slider.hidden = !epochs.length || Boolean(run.problem);
  if (page.slider.hidden) return page.details.replaceChildren();
  const wanted = state.epoch ?? shownEpoch(run);
  const epoch = epochs.reduce((a, b) => (Math.abs(b - wanted) < Math.abs(a - wanted) ? b : a));
  if (!slider.isConnected) page.slider.append(sliderLabel, slider, toKept);
  slider.max = epochs.length - 1;
  slider.value = epochs.indexOf(epoch);
  toKept.disabled = run.kept == null || epoch === run.kept;
  const kept = epoch === run.kept ? " (kept)" : "";
  sliderLabel.textContent = `Epoch ${epoch + 1}${kept} · ${percent(valueAt(run, "dbc_valid", epoch))} of sets valid`;
  showEpochOnCurves(epoch);

  const [record, detail] = await Promise.all([state.record, get("epoch", { run: run.name, epoch })]);
  if (request !== latestRequest) return;
  const cards =
    record && detail?.scores?.length === record.anchor_classes.length
      ? [planeCard(record, detail), matrixCard(record, detail), histogramCard(run, detail), imagesCard(record, detail)]
      : [note("This epoch's detail is not in the event files. It may still be loading, or the file was cut short.")];
  if (state.epoch == null && epoch !== wanted) {
    cards.unshift(note(`The kept epoch, ${wanted + 1}, has no stored measurement. This is the nearest that has.`));
  }
  page.details.replaceChildren(...cards.filter(Boolean));
  page.details.dataset.shown = `${run.name}:${epoch + 1}`;
}

async function drawTable(run) {
  if (state.runs.length < 2) return page.table.replaceChildren();
  const others = state.runs.filter((other) => other !== run && paired(other, run));
  const query = [run, ...others].flatMap((r) => [["run", r.name], ["epoch", shownEpoch(r)]]);
  const key = JSON.stringify(query);
  const onToggle = (name) => {
    if (!state.hidden.delete(name)) state.hidden.add(name);
    draw();
  };
  const tests = state.tests.key === key ? state.tests.results : null;
  page.table.replaceChildren(comparisonCard(state.runs, run, { hidden: state.hidden, tests, onToggle, onSelect: select }));
  if (tests || !others.length) return;
  const results = await get("compare", query);
  if (run !== selected()) return;
  state.tests = { key, results: new Map(others.map((other, i) => [other.name, results[i]])) };
  await drawTable(run);
}

function draw() {
  if (!state.runs.length) return drawEmpty();
  if (!selected()) state.name = state.runs[0].name;
  const run = selected();
  const overlays = state.runs.filter((r) => r !== run && comparable(r, run) && !state.hidden.has(r.name));
  const { cards, showEpoch } = curveCards(run, overlays, pick);
  showEpochOnCurves = showEpoch;
  state.record = get("run", { run: run.name });
  drawHeader(run);
  page.curves.replaceChildren(...cards);
  drawEpoch().then(() => drawTable(selected())).catch(report);
}

async function refresh() {
  try {
    if (!document.hidden || state.text == null) {
      const runs = await get("runs");
      const text = JSON.stringify(runs);
      page.error.textContent = "";
      if (text !== state.text) {
        Object.assign(state, { text, runs: runs.map((run, i) => ({ ...run, color: palette(i) })) });
        state.tests.key = null;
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
