// One epoch's pictures: the boundary on a plane, and images at its crossings.
import { card, channels, className, COLORS, html, note, raster, svg, swatch } from "./dom.js";

const SIZE = 240;

/** The class at a pixel. Interpolating the margins puts the edge between the grid's points. */
function classAt({ classes, margins }, px, py) {
  const last = classes.length - 1;
  const [u, v] = [px, py].map((p) => ((p + 0.5) / SIZE) * last);
  const column = Math.floor(u);
  const row = Math.floor(v);
  const votes = new Map();
  for (const [dr, dc] of [[0, 0], [0, 1], [1, 0], [1, 1]]) {
    const weight = (dc ? u - column : 1 - u + column) * (dr ? v - row : 1 - v + row);
    const label = classes[row + dr][column + dc];
    votes.set(label, (votes.get(label) ?? 0) + weight * margins[row + dr][column + dc]);
  }
  return [...votes].reduce((a, b) => (b[1] > a[1] ? b : a))[0];
}

const ROWS = [[0, 0], [1, -1], [1, 1]]; // where the three training samples lie

/** Why the boundary between the two classes is not in the picture, or null if it is. */
function flaw(record, { classes }, pair) {
  const lacking = pair.find((c) => !classes.flat().includes(c));
  if (lacking != null) return `No point of this plane is predicted as ${className(record, lacking)}, so their boundary is not in it.`;
  const meets = (a, b) => a !== b && pair.includes(a) && pair.includes(b);
  const touch = classes.some((row, r) => row.some((c, i) => meets(c, row[i + 1]) || meets(c, classes[r + 1]?.[i])));
  return touch ? null : "The two do not meet on this plane: another class lies between them.";
}

function whyNoPicture(record, unpredicted, epoch) {
  if (epoch == null) return "No picture was drawn: the callback had pictures=False, or this measurement failed.";
  const model = `the model of epoch ${epoch + 1}`;
  if (unpredicted == null) return `No picture: ${model} gave no usable prediction of one of these classes.`;
  return `No picture: ${model} predicts ${className(record, unpredicted)} for none of the samples that were tried, so that class has no boundary to show.`;
}

/** Which of the three samples the model takes for another class, in words. */
function mistakes(record, labels, predicted) {
  const sentences = labels.map((label, i) => {
    if (label === predicted[i]) return "";
    return ` The crossed one is labelled ${className(record, label)} and taken for ${className(record, predicted[i])}.`;
  });
  const wrong = sentences.filter(Boolean);
  return wrong.length > 1 ? " A cross marks a misclassified sample." : wrong.join("");
}

/** The picture was drawn with the weights of `epoch`, and stands for those of `wantedEpoch`. */
export function planeCard(id, record, { plane, pair, unpredicted }, epoch, wantedEpoch) {
  const [first, second] = pair;
  const title = `Boundary between ${className(record, first)} and ${className(record, second)}`;
  if (!plane) return card(id, title, html("p", { class: "why" }, whyNoPicture(record, unpredicted, epoch)));

  const colorOf = (label) => [COLORS.blue, COLORS.orange][pair.indexOf(label)] ?? COLORS.grey;
  const scale = (value, [low, high]) => (SIZE * (value - low)) / (high - low);
  const at = (along, across) => [scale(along, record.along), scale(across, record.across)];
  const labels = plane.labels ?? [first, second, second];
  const predicted = plane.at_rows ?? ROWS.map((place) => classAt(plane, ...at(...place)));
  const dot = ([cx, cy], attributes) => svg("circle", { cx, cy, ...attributes });
  const cross = (place) => svg("path", { class: "wrong", d: `M${at(...place)}m-9,-9l18,18m0,-18l-18,18` });
  const ends = plane.crossings ? [-1, 1, 0] : []; // in the order of the crossings
  const marks = svg(
    "svg",
    { viewBox: `0 0 ${SIZE} ${SIZE}` },
    ends.map((across) => svg("path", { class: "segment", d: `M${at(0, 0)}L${at(1, across)}` })),
    ROWS.filter((_, i) => labels[i] !== predicted[i]).map(cross),
    ROWS.map((place, i) => dot(at(...place), { class: "row", r: 6, fill: colorOf(labels[i]) })),
    (plane.crossings ?? []).map((t, i) => t != null && dot(at(t, t * ends[i]), { class: "crossing", r: 4 })),
  );

  const shown = new Set(plane.classes.flat());
  const fills = new Map([...shown].map((label) => [label, [...channels(colorOf(label)), 130]]));
  const regions = raster(SIZE, SIZE, (x, y) => fills.get(classAt(plane, x, y)), { "aria-label": "Predictions on a plane through three training samples" });
  const others = [...shown].filter((label) => !pair.includes(label));
  const key = (color, classes) => html("span", {}, swatch(color), classes.map((label) => className(record, label)).join(", "));

  let hint = `The predictions of epoch ${epoch + 1} around three training samples, which have the colours of their labels.`;
  const mistaken = mistakes(record, labels, predicted);
  hint += mistaken;
  if (plane.crossings) hint += " The white points line up if the boundary is flat.";
  else if (plane.labels && !mistaken) hint += " None of the samples that were tried is taken for the other class, and the lower right one comes nearest.";
  const why = flaw(record, plane, pair);
  return card(
    id,
    title,
    html("div", { class: "plane" }, regions, marks),
    html("p", { class: "legend" }, pair.map((label) => key(colorOf(label), [label])), others.length > 0 && key(COLORS.grey, others)),
    why && html("p", { class: "why" }, why),
    epoch !== wantedEpoch && html("p", { class: "other-epoch" }, `Epoch ${wantedEpoch + 1} has no picture, so this is epoch ${epoch + 1}'s.`),
    note(hint),
  );
}

/** A function that draws image `index` of a stored strip, blended by `t` with the next one. */
export function strip({ shape: [height, width, depth], pixels: encoded }) {
  const pixels = Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0));
  const length = height * width * depth;
  return (index, t, label) => {
    const colorAt = (x, y) =>
      [0, 1, 2].map((c) => {
        const i = index * length + (y * width + x) * depth + (c % depth);
        return t ? (1 - t) * pixels[i] + t * pixels[i + length] : pixels[i];
      });
    return raster(width, height, colorAt, { "aria-label": label });
  };
}

export function imagesCard(record, detail) {
  if (!record.images) return null;
  const draw = strip(record.images);
  const figure = (pair, t, caption) => html("figure", {}, draw(2 * pair, t, caption), html("figcaption", {}, caption));
  const figures = detail.image_crossings
    .map((t, pair) => [t, pair])
    .filter(([t]) => t != null)
    .slice(0, 3)
    .flatMap(([t, pair]) => [
      figure(pair, 0, className(record, record.anchor_classes[pair])),
      figure(pair, t, `t = ${detail.shown_crossings[pair]}`),
      figure(pair, 1, className(record, record.neighbor_classes[pair])),
    ]);
  const hint = figures.length
    ? "The middle image is where the prediction turns into the right one's class."
    : "None of the stored pairs of images crosses the boundary in this epoch.";
  return card("images", "Boundary images", html("div", { class: "gallery" }, figures), note(hint));
}
