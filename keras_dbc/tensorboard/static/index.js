// The DBC tab: its state, its requests, and the page's outline.
import { answerPanel, emptyPage, missingRun, runPicker, slider } from "./answer.js";
import { comparisonCard } from "./comparison.js";
import { boundaryCharts, riskChart, trainingCharts } from "./curves.js";
import { boundaryCards, fixCards } from "./details.js";
import { html, palette, patch } from "./dom.js";
import { onLinkChange, readLink, writeLink } from "./link.js";
import { boundaryEpochs, loggedEpochs, measuredEpochs, nearest, sharesRows, shownEpoch } from "./runs.js";

const REFRESH_MS = 3000;

const state = {
  ...readLink(),
  runs: [],
  answer: null, // the last one, to redraw only on a change
  hovered: null,
  loaded: null, // the details on show
  against: null, // how the other runs compare with the one on show
};
const colors = new Map(); // by run, in the order first seen
const ids = ["error", "picker", "header", "chart", "slider", "fixes", "table", "curves", "shapes", "details"];
const page = Object.fromEntries(ids.map((id) => [id, html("div", { id })]));
const section = (id, title, ...parts) => html("section", { id }, title && html("h2", {}, title), parts);
const sections = {
  answer: section("answer", null, page.header, html("div", { class: "card" }, page.chart, page.slider)),
  fix: section("fix", "What to fix", page.fixes),
  runs: section("runs", "Which run is better", page.table),
  training: section("training", "Training", page.curves),
  boundary: section("boundary", "The decision boundary", page.shapes, page.details),
};
let latestRequest = 0;

const selected = () => state.runs.find((run) => run.name === state.name);

const currentEpoch = (run) => nearest(loggedEpochs(run), state.epoch ?? shownEpoch(run));

/** The epoch whose scores and picture are shown. */
const detailEpoch = (run) => nearest(boundaryEpochs(run).length ? boundaryEpochs(run) : measuredEpochs(run), currentEpoch(run));

/** What was loaded, if it is of this run. */
const own = (loaded, run) => (loaded?.name === run.name ? loaded : null);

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
  Object.assign(state, { hovered: null }, changes);
  writeLink(state);
  update();
}

const actions = {
  select: (name) => change({ name, epoch: null, pair: null }),
  pick: (epoch) => change({ epoch: epoch == null ? null : nearest(loggedEpochs(selected()), epoch) }),
  choosePair: (pair) => change({ pair }),
  sort: (sort) => change({ sort }),
  showRuns: () => sections.runs.scrollIntoView(),
  overlay(names, isShown) {
    for (const name of names) state.hidden[isShown ? "delete" : "add"](name);
    change({});
  },
  hover(position) {
    const epoch = position == null ? null : nearest(loggedEpochs(selected()), position);
    if (epoch === state.hovered) return;
    state.hovered = epoch;
    drawCharts(selected());
  },
};

function drawCharts(run) {
  const overlays = state.runs.filter((r) => r !== run && sharesRows(r, run) && !state.hidden.has(r.name));
  const view = { run, overlays, epoch: state.hovered ?? currentEpoch(run), actions };
  patch(page.chart, riskChart(view));
  patch(page.curves, trainingCharts(view));
  patch(page.shapes, boundaryCharts(view));
}

function draw() {
  const run = selected();
  const isMeasured = run && !run.problem && measuredEpochs(run).length > 0;
  const shown = { answer: run, fix: isMeasured, runs: run && state.runs.length > 1, training: isMeasured };
  shown.boundary = isMeasured && run.sets;
  for (const [id, node] of Object.entries(sections)) node.hidden = !shown[id];
  if (!state.runs.length) return patch(page.picker, emptyPage());
  patch(page.picker, runPicker(state.runs, run, actions), !run && missingRun(state.name));
  if (!run) return;
  const [loaded, against] = [own(state.loaded, run), own(state.against, run)];
  patch(page.header, answerPanel(run, against, actions));
  drawCharts(run);
  patch(page.slider, isMeasured && slider(run, currentEpoch(run), actions));
  patch(page.table, shown.runs && comparisonCard(state, run, against, actions));
  patch(page.fixes, loaded ? fixCards(run, loaded, state.pair, actions) : []);
  patch(page.details, loaded && boundaryEpochs(run).length ? boundaryCards(run, loaded) : []);
  page.details.dataset.shown = loaded ? `${run.name}:${loaded.epoch + 1}` : "";
}

async function loadDetails(run) {
  if (run.problem || !measuredEpochs(run).length) return null;
  const epoch = detailEpoch(run);
  const keptEpoch = nearest(measuredEpochs(run), shownEpoch(run));
  const detailOf = (e) => get("epoch", { run: run.name, epoch: e });
  const shown = detailOf(epoch);
  const requests = [get("run", { run: run.name }), shown, keptEpoch === epoch ? shown : detailOf(keptEpoch)];
  const [record, detail, keptDetail] = await Promise.all(requests);
  return { name: run.name, epoch, keptEpoch, record, detail, keptDetail };
}

async function loadAgainst({ name }) {
  const { answer, against } = state;
  if (against?.name === name && against.answer === answer) return against;
  return { name, answer, ...(state.runs.length > 1 && (await get("against", { run: name }))) };
}

/** Draws at once, and again when the run's details have come. */
async function update() {
  state.name ??= state.runs[0]?.name;
  const [run, request] = [selected(), ++latestRequest];
  draw();
  if (!run) return;
  try {
    const [loaded, against] = await Promise.all([loadDetails(run), loadAgainst(run)]);
    if (request === latestRequest) Object.assign(state, { loaded, against });
  } catch (error) {
    if (state.loaded?.epoch !== detailEpoch(run)) state.loaded = null;
    report(error);
  }
  if (request === latestRequest) draw();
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
        update();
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
  for (const node of Object.values(sections)) node.hidden = true;
  document.head.append(html("link", { rel: "stylesheet", href: new URL("style.css", import.meta.url) }));
  document.body.append(html("main", {}, page.error, page.picker, Object.values(sections)));
  followTheme();
  onLinkChange((link) => {
    Object.assign(state, link, { hovered: null });
    update();
  });
  refresh();
}
