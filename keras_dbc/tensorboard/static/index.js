// The DBC tab: its state, its requests, and the page's outline.
import { answerCards } from "./answer.js";
import { emptyPage, metricPicker, missingRun, runPicker, slider } from "./bar.js";
import { comparisonCard } from "./comparison.js";
import { bendChart, dbcChart, dbcEpochs, errorChart, isBoundaryLeftOut, metricChart } from "./curves.js";
import { boundaryCards, fixCards } from "./details.js";
import { html, OVERLAY_COLORS, patch } from "./dom.js";
import { onLinkChange, readLink, writeLink } from "./link.js";
import { boundaryEpochs, byName, chosenMetric, loggedEpochs, measuredEpochs, nearest, overlayPlaces, shownEpoch } from "./runs.js";

const REFRESH_MS = 3000;

const state = {
  ...readLink(),
  runs: null, // every run's summary, without its curves
  hovered: null,
  loaded: null, // the selected run and its overlays with their curves, and their ranking
  details: null, // the records of the epochs on show
};

const SLOTS = ["error", "notice", "picker", "metric", "slider", "answer", "curves", "complexity", "fixes", "table", "bend", "details"];
const page = Object.fromEntries(SLOTS.map((id) => [id, html("div", { id })]));
const section = (id, title, ...parts) => html("section", { id }, html("h2", {}, title), parts);
const bar = html("div", { id: "bar" }, page.picker, page.metric, page.slider);
const sections = {
  charts: html("div", { id: "charts" }, page.curves, page.complexity),
  runs: section("runs", "Which run is best", page.table),
  fix: section("fix", "What to fix", page.fixes),
  boundary: section("boundary", "The decision boundary", html("div", { class: "cards" }, page.bend, page.details)),
};

const main = html("main", {}, bar, page.error, page.notice, page.answer, Object.values(sections));

// An answer counts only if no later request of its kind has been made.
const requests = { run: 0, details: 0 };

/** Nothing of one run is shown under the name of another. */
const selected = () => (state.loaded?.run?.name === state.name ? state.loaded.run : null);

/** Of the selected run and of its overlays, which may be longer. */
const allEpochs = () => [selected(), ...state.loaded.overlays].flatMap(loggedEpochs);

const currentEpoch = (run) => nearest(loggedEpochs(run), state.epoch ?? shownEpoch(run));

const currentMetric = (run) => chosenMetric(run, state.metric, state.loaded.ranking?.metric);

async function get(route, parameters) {
  const response = await fetch(new URL(`../${route}?${new URLSearchParams(parameters)}`, import.meta.url));
  if (!response.ok) throw new Error(`${route} answered ${response.status}`);
  return response.json();
}

function report(error) {
  page.error.textContent = `Cannot load the latest data (${error.message}). Trying again.`;
}

function change(changes) {
  Object.assign(state, { hovered: null }, changes);
  writeLink(state);
}

const actions = {
  select(name) {
    change({ name, epoch: null, pair: null, complex: null });
    shownAnswer = null;
    draw();
    loadRun();
  },
  chooseMetric(metric) {
    change({ metric });
    draw();
    loadRun();
  },
  overlay(name, isShown) {
    const overlays = overlayPlaces(state, OVERLAY_COLORS.length);
    const place = overlays.indexOf(isShown ? "" : name);
    if (place >= 0) overlays[place] = isShown ? name : "";
    change({ overlays });
    draw();
    loadRun();
  },
  pick(epoch) {
    if (!selected()) return;
    change({ epoch: epoch == null ? null : nearest(loggedEpochs(selected()), epoch) });
    drawEpoch();
    loadDetails();
  },
  choosePair(pair) {
    change({ pair });
    drawDetails();
  },
  chooseComplex(complex) {
    change({ complex });
    drawDetails();
  },
  sort(sort) {
    change({ sort });
    draw();
  },
  hover(position) {
    const epoch = position == null || !selected() ? null : nearest(allEpochs(), position);
    if (epoch === state.hovered) return;
    state.hovered = epoch;
    drawEpoch();
  },
  showRuns: () => sections.runs.scrollIntoView(),
};

function drawEpoch() {
  const run = selected();
  if (!run || sections.charts.hidden) return patch(page.slider);
  const lastEpoch = allEpochs().reduce((a, b) => Math.max(a, b));
  const epoch = currentEpoch(run);
  const view = { run, overlays: state.loaded.overlays, epoch: state.hovered ?? epoch, lastEpoch, actions };
  const within = (slot) => ({ ...view, width: slot.clientWidth });
  patch(page.slider, slider(run, epoch, actions));
  patch(page.curves, metricChart(within(page.curves), currentMetric(run)), errorChart(within(page.curves)));
  patch(page.complexity, dbcChart(within(page.complexity)));
  patch(page.bend, bendChart(within(page.bend)));
}

function drawDetails() {
  const run = selected();
  const details = run && state.details?.name === run.name ? state.details : null;
  const hasBoundary = details && boundaryEpochs(run).length > 0;
  const fixes = details ? fixCards(run, details, state.pair, actions) : [];
  sections.fix.hidden = !fixes.length;
  patch(page.fixes, fixes);
  patch(page.details, hasBoundary ? boundaryCards(run, details, state.complex, actions) : []);
  page.details.dataset.shown = details ? `${run.name}:${details.epoch + 1}` : "";
}

function draw() {
  const runs = state.runs ?? [];
  const run = selected();
  const isListed = runs.some(({ name }) => name === state.name);
  bar.hidden = !runs.length;
  patch(page.picker, runPicker(runs, state.name, actions));
  // Until the next run has come, the last one's panels keep their room unseen, so the page holds still.
  const isWaiting = isListed && !run && Boolean(state.loaded?.run);
  main.classList.toggle("waiting", isWaiting);
  if (isWaiting) return;

  const ranking = run && state.loaded.ranking;
  const hasCurves = Boolean(run && !run.problem && loggedEpochs(run).length);
  const hasBoundary = hasCurves && dbcEpochs(run).length > 0;
  const tableTop = page.table.getBoundingClientRect().top;
  const isTableInUse = page.table.contains(document.activeElement) && tableTop < window.innerHeight;
  sections.charts.hidden = !hasCurves;
  sections.boundary.hidden = !hasBoundary;
  sections.runs.hidden = !isListed || runs.length < 2;
  page.complexity.hidden = !(hasBoundary || (hasCurves && isBoundaryLeftOut(run)));

  if (state.runs && !runs.length) patch(page.notice, emptyPage());
  else patch(page.notice, runs.length > 0 && !isListed && missingRun(state.name));
  patch(page.metric, hasCurves && metricPicker(run, currentMetric(run), actions));
  patch(page.answer, run ? answerCards(run, currentMetric(run), ranking, actions) : []);
  if (run && !sections.runs.hidden) patch(page.table, comparisonCard(state, run, currentMetric(run), ranking, actions));
  drawDetails();
  drawEpoch();
  if (isTableInUse) window.scrollBy(0, page.table.getBoundingClientRect().top - tableTop);
}

/** A costly model's scores are from the nearest epoch that has any. */
async function detailsOf(run) {
  if (!run || run.problem || !measuredEpochs(run).length) return null;
  const epoch = nearest(measuredEpochs(run), currentEpoch(run));
  const scoresEpoch = nearest(boundaryEpochs(run), epoch) ?? epoch;
  const keptEpoch = nearest(measuredEpochs(run), shownEpoch(run));
  const asked = new Map();
  for (const at of new Set([epoch, scoresEpoch, keptEpoch])) asked.set(at, get("epoch", { run: run.name, epoch: at }));
  const [record, detail, scoresDetail, keptDetail] = await Promise.all([
    get("run", { run: run.name }),
    asked.get(epoch),
    asked.get(scoresEpoch),
    asked.get(keptEpoch),
  ]);
  return { name: run.name, record, epoch, detail, scoresEpoch, scoresDetail, keptEpoch, keptDetail };
}

/** If that fails, the cards of another epoch stay. Each names its own. */
async function loadDetails() {
  const request = ++requests.details;
  try {
    const details = await detailsOf(selected());
    if (request !== requests.details) return;
    state.details = details;
    drawDetails();
  } catch (error) {
    shownAnswer = null;
    report(error);
  }
}

let shownAnswer = null; // The page is drawn again only if the server's answer has changed.
let rankedFor = null; // Likewise, the runs are ranked again only if they or the question have.

async function loadRun() {
  const request = ++requests.run;
  const { name, metric, runs } = state;
  if (name == null) return draw();
  const places = overlayPlaces(state, OVERLAY_COLORS.length);
  const overlaid = places.filter((other) => other && other !== name);
  const question = JSON.stringify([name, metric, runs]);
  let ranking = null;
  if (question === rankedFor) ranking = state.loaded.ranking;
  else if (runs.length > 1) ranking = get("against", { run: name, metric: metric ?? "" });
  try {
    const names = [name, ...overlaid].map((each) => ["run", each]);
    const answers = await Promise.all([get("runs", names), ranking]);
    const answer = JSON.stringify([question, places, answers[0]]);
    if (request !== requests.run || answer === shownAnswer) return;
    const named = (wanted) => answers[0].find((run) => run.name === wanted);
    const detailsRequest = ++requests.details;
    const details = await detailsOf(named(name));
    if (request !== requests.run) return;
    if (detailsRequest === requests.details) state.details = details;
    shownAnswer = answer;
    rankedFor = question;
    const overlays = overlaid.map((other) => ({ ...named(other), color: OVERLAY_COLORS[places.indexOf(other)] }));
    state.loaded = { run: named(name), overlays: overlays.filter((run) => run.curves), ranking: answers[1] };
  } catch (error) {
    shownAnswer = null;
    return report(error);
  }
  draw();
}

/** The run that the page picks goes into the address too, so that a copied link shows the same. */
function pickRunIfNone() {
  if (state.name == null && state.runs?.length) change({ name: state.runs[0].name });
}

async function refresh() {
  try {
    if (!document.hidden || !state.runs) {
      const runs = await get("runs", { brief: "" });
      page.error.textContent = "";
      state.runs = runs.sort(byName);
      pickRunIfNone();
      await loadRun();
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
  document.body.append(main);
  draw();
  followTheme();
  // Charts are drawn in pixels, so that their text has one size in any window.
  const resizes = new ResizeObserver(() => requestAnimationFrame(drawEpoch));
  for (const slot of [page.curves, page.complexity, page.bend]) resizes.observe(slot);
  onLinkChange((link) => {
    Object.assign(state, link, { hovered: null });
    pickRunIfNone();
    shownAnswer = null;
    draw();
    if (state.runs) loadRun();
  });
  refresh();
}
