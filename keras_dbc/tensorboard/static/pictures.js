// One epoch's pictures: the boundary on a plane, and images at its crossings.
import { card, className, clipped, fixed, html, note, palette, paletteRgb, raster, svg, swatch } from "./dom.js";

const SIZE = 240;

/** The class at a pixel. Interpolating the margins puts the edge between the grid's points. */
function classAt({ classes, margins }, px, py) {
  const last = classes.length - 1;
  const [u, v] = [px, py].map((p) => ((p + 0.5) / SIZE) * last);
  const [column, row] = [Math.floor(u), Math.floor(v)];
  const votes = new Map();
  for (const [dr, dc] of [[0, 0], [0, 1], [1, 0], [1, 1]]) {
    const weight = (dc ? u - column : 1 - u + column) * (dr ? v - row : 1 - v + row);
    const label = classes[row + dr][column + dc];
    votes.set(label, (votes.get(label) ?? 0) + weight * margins[row + dr][column + dc]);
  }
  return [...votes].reduce((a, b) => (b[1] > a[1] ? b : a))[0];
}

const ROWS = [[0, 0], [1, -1], [1, 1]]; // where the three training rows lie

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
  return `No picture: ${model} predicts ${className(record, unpredicted)} for none of the rows that were tried, so that class has no boundary to show.`;
}

export function planeCard(id, record, { plane, pair, unpredicted }, epoch) {
  const [from, into] = pair;
  const title = html("span", {}, "Boundary between ", clipped(className(record, from)), " and ", clipped(className(record, into)));
  if (!plane) return card(id, title, html("p", { class: "why" }, whyNoPicture(record, unpredicted, epoch)));
  const why = flaw(record, plane, pair);
  const shown = [...new Set([from, into, ...plane.classes.flat()])];
  const scale = (value, [low, high]) => (SIZE * (value - low)) / (high - low);
  const at = (along, across) => [scale(along, record.along), scale(across, record.across)];
  const dot = ([cx, cy], attributes) => svg("circle", { cx, cy, ...attributes });
  const isWrong = (place, i) => (plane.at_rows?.[i] ?? classAt(plane, ...at(...place))) !== (i ? into : from);
  const cross = (place) => svg("path", { class: "wrong", d: `M${at(...place)}m-9,-9l18,18m0,-18l-18,18` });
  const ends = plane.crossings ? [-1, 1, 0] : []; // in the order of the crossings
  const marks = svg(
    "svg",
    { viewBox: `0 0 ${SIZE} ${SIZE}` },
    ends.map((across) => svg("path", { class: "segment", d: `M${at(0, 0)}L${at(1, across)}` })),
    ROWS.filter(isWrong).map(cross),
    ROWS.map((place, i) => dot(at(...place), { class: "row", r: 6, fill: palette(i ? 1 : 0) })),
    (plane.crossings ?? []).map((t, i) => t != null && dot(at(t, t * ends[i]), { class: "crossing", r: 4 })),
  );
  const colors = new Map(shown.map((c, i) => [c, [...paletteRgb(i), i < 2 ? 150 : 60]]));
  const colorAt = (x, y) => colors.get(classAt(plane, x, y));
  const regions = raster(SIZE, SIZE, colorAt, { "aria-label": "Predictions on a plane through three training rows" });
  return card(
    id,
    title,
    html("div", { class: "plane" }, regions, marks),
    html("p", { class: "legend" }, shown.map((c, i) => html("span", {}, swatch(palette(i)), clipped(className(record, c))))),
    why && html("p", { class: "why" }, why),
    note(
      `The predictions of epoch ${epoch + 1} around three training rows (dots).` +
        (ROWS.some(isWrong) ? " A cross marks a misclassified row." : "") +
        (plane.crossings ? " The white points line up if the boundary is flat." : ""),
    ),
  );
}

/** A function that draws image `index` of a stored strip, blended by `t` with the next one. */
export function strip({ shape: [height, width, channels], pixels: encoded }) {
  const pixels = Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0));
  const length = height * width * channels;
  return (index, t, label) => {
    const colorAt = (x, y) =>
      [0, 1, 2].map((c) => {
        const i = index * length + (y * width + x) * channels + (c % channels);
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
      figure(pair, t, `t = ${fixed(t, 2)}`),
      figure(pair, 1, className(record, record.neighbor_classes[pair])),
    ]);
  const hint = figures.length
    ? "The middle image is where the prediction turns into the right one's class."
    : "None of the stored pairs of images crosses the boundary in this epoch.";
  return card("images", "Boundary images", html("div", { class: "gallery" }, figures), note(hint));
}
