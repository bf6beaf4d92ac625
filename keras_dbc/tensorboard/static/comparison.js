// The table of runs, and which of them is the best.
import { menu } from "./bar.js";
import { html, list, MISSING, note, OVERLAY_COLORS, swatch } from "./dom.js";
import { byName, overlayPlaces, START } from "./runs.js";

const byError = (names, { errors }) => [...names].sort((a, b) => errors[a] - errors[b]);

export function rankingSentence(ranking, mostNamed = Infinity) {
  const { best, n_ranked: count, metric } = ranking;
  const close = byError(ranking.too_close, ranking);
  const measure = metric ? `held-out ${metric}` : "error on the stand-ins";
  const lead = `By ${measure}, ${best} is the ${count > 2 ? "best" : "better"} of the ${count} runs that compare`;
  if (!close.length) return `${lead}, and clearly so.`;
  const names = close.slice(0, mostNamed);
  if (close.length > names.length) names.push(`${close.length - names.length} more`);
  return `${lead}. Too close to tell from it: ${list.format(names)}.`;
}

/** Always against the best run, whichever is selected. */
function standingOf(name, ranking) {
  if (name === ranking.best) return "Best";
  if (ranking.too_close?.includes(name)) return "Too close to call";
  if (ranking.errors?.[name] != null) return "Clearly worse";
  const relation = ranking.relations[name];
  return relation && relation.lead == null ? relation.text : null;
}

/** A column shows its `value`, and sorts by that or its `order`, with the highest first if `falls`. */
function columnsFor(metric, ranking, nameCell) {
  const logged = (key) => (run) => run.outcome?.logs[key];
  const error = (run) => ranking.errors?.[run.name];
  const lead = (run) => ranking.relations[run.name]?.lead;
  const shownLog = (key) => (_, run) => run.shown_logs[key];
  const groups = [[ranking.best], ranking.too_close ?? [], Object.keys(ranking.errors ?? {})];
  const byStanding = groups.flatMap((names) => byError(names, ranking));
  const place = (run) => (error(run) == null ? null : byStanding.indexOf(run.name));
  const falls = /acc|auc|precision|recall|f1|r2|iou/i.test(metric);
  return [
    { key: "name", head: "Run", value: (run) => run, order: () => 0, cell: nameCell },
    { key: "standing", head: "Standing", value: (run) => standingOf(run.name, ranking), order: place },
    { key: "error", head: ranking.metric ? `Error by ${ranking.metric}` : "Error on the stand-ins", value: error, cell: (_, run) => ranking.shown_errors[run.name] },
    { key: "lead", head: "Against the selected run", value: (run) => (lead(run) == null ? null : ranking.relations[run.name].text), order: lead, falls: true },
    { key: "expected", head: `${metric} on new samples`, value: (run) => run.outcome?.estimates[metric], cell: (_, run) => run.shown_estimates[metric], falls },
    { key: "validation", head: `val_${metric}`, value: logged(`val_${metric}`), cell: shownLog(`val_${metric}`), falls },
    { key: "training", head: `Training ${metric}`, value: logged(metric), cell: shownLog(metric), falls },
    { key: "epoch", head: "Epoch", value: (run) => run.outcome?.epoch, cell: (epoch) => (epoch === START ? "start" : String(epoch + 1)) },
    { key: "verdict", head: "Verdict", value: (run) => run.headline },
    { key: "dbc", head: "DBC", value: logged("dbc"), cell: shownLog("dbc") },
  ];
}

/** Runs without a value come last either way. */
function sorted(runs, { value, order = value, falls }, isReversed) {
  const sign = Boolean(falls) === isReversed ? 1 : -1;
  return [...runs].sort((a, b) => {
    const first = order(a);
    const second = order(b);
    if (first == null && second == null) return byName(a, b);
    if (first == null) return 1;
    if (second == null) return -1;
    if (first === second) return sign * byName(a, b);
    return first < second ? -sign : sign;
  });
}

function remedies({ relations }) {
  const byText = new Map();
  for (const { text, remedy, lead } of Object.values(relations)) {
    if (remedy) byText.set(lead == null ? `${text}. ` : "", remedy);
  }
  return html("ul", { id: "remedies" }, [...byText].map(([text, remedy]) => html("li", {}, html("strong", {}, text), remedy)));
}

/** `sort` is a column's key, after a "-" if it is reversed. */
export function comparisonCard({ runs, overlays, sort }, selected, chartMetric, loadedRanking, actions) {
  const ranking = loadedRanking ?? { relations: {} };
  const overlaid = overlayPlaces({ overlays, runs }, OVERLAY_COLORS.length);

  function nameCell({ name }) {
    const color = OVERLAY_COLORS[overlaid.indexOf(name)];
    const isFull = !overlaid.includes("");
    const box = html("input", {
      type: "checkbox",
      "aria-label": `Overlay ${name}`,
      checked: Boolean(color),
      disabled: !color && (isFull || name === selected.name),
      change: (event) => actions.overlay(name, event.target.checked),
    });
    return html("div", {}, box, html("button", { class: "link", click: () => actions.select(name) }, name), color && name !== selected.name && swatch(color));
  }

  const all = columnsFor(ranking.metric ?? chartMetric, ranking, nameCell);
  const columns = all.filter(({ value }) => runs.some((run) => value(run) != null));
  const isReversed = sort?.startsWith("-") ?? false;
  const withKey = (key) => columns.find((column) => column.key === key);
  const by = withKey(sort?.replace(/^-/, "")) ?? (ranking.best ? withKey("standing") : columns[0]);

  function head(column) {
    const isDescending = Boolean(by.falls) !== isReversed;
    const order = column === by && (isDescending ? "descending" : "ascending");
    const click = () => actions.sort(column === by && !isReversed ? `-${column.key}` : column.key);
    return html("th", { "aria-sort": order }, html("button", { class: "link", click }, column.head));
  }

  function row(run) {
    const cells = columns.map(({ key, value, cell = String }) => {
      const found = value(run);
      return html("td", { class: key }, found == null ? MISSING : cell(found, run));
    });
    const isAmongBest = run.name === ranking.best || ranking.too_close?.includes(run.name);
    const classes = [run.name === selected.name && "selected", isAmongBest && "among-best"];
    return html("tr", { class: classes.filter(Boolean).join(" ") }, cells);
  }

  const how = ranking.best && !ranking.metric
    ? "Each run is shown at the epoch to keep, and ranked as the release that wrote it did."
    : "Each run is shown with the weights that it ended with, and ranked as compare() ranks models.";
  return html(
    "div",
    { class: "card", id: "comparison" },
    html("div", { id: "rank-by" }, ranking.metrics && menu("Rank by held-out", ranking.metrics, ranking.metric, actions.chooseMetric)),
    html("p", { id: "ranking" }, ranking.best && rankingSentence(ranking)),
    html("div", { class: "scrolls" }, html("table", {}, html("tr", {}, columns.map(head)), sorted(runs, by, isReversed).map(row))),
    remedies(ranking),
    note(`${how} Click a heading to sort, or tick up to ${OVERLAY_COLORS.length} runs to overlay their curves.`),
  );
}
