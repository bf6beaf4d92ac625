// One epoch's pictures: the boundary on a plane, images at its crossings, and suspect rows.
import { card, className, fixed, html, note, palette, paletteRgb, raster, svg, swatch } from "./dom.js";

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

/** The chosen pair's plane, or else the epoch's own, with the labels of its anchor and other rows. */
function chosenPlane(record, detail, confusion) {
  if (confusion) return [confusion.plane, ...confusion.pair];
  const set = detail.plane?.set;
  return [detail.plane, record.anchor_classes[set], record.neighbor_classes[set]];
}

export function planeCard(record, detail, confusion) {
  const [plane, from, into] = chosenPlane(record, detail, confusion);
  if (!plane) {
    return card("plane", "Boundary", note("No picture: the callback had pictures=False, or this measurement failed."));
  }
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
  const colorAt = (x, y) => [...paletteRgb(shown.indexOf(classAt(plane, x, y))), 110];
  const regions = raster(SIZE, SIZE, colorAt, { "aria-label": "Predictions on a plane through three training rows" });
  return card(
    "plane",
    `Boundary between ${className(record, from)} and ${className(record, into)}`,
    html("div", { class: "plane" }, regions, marks),
    html("p", { class: "legend" }, shown.map((c, i) => html("span", {}, swatch(palette(i)), className(record, c)))),
    note(
      "Predictions around three training rows (dots). A cross marks a misclassified row." +
        (plane.crossings ? " The white points line up if the boundary is flat." : ""),
    ),
  );
}

/** A function that draws image `index` of a stored strip, blended by `t` with the next one. */
function strip({ shape: [height, width, channels], pixels: encoded }) {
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

export function suspectsCard(record, { suspects }, epoch) {
  if (!suspects) return null; // format 1 has none
  const item = ({ row, given, suggested, text, image }) =>
    html(
      "li",
      {},
      image && strip(image)(0, 0, `Row ${row ?? "of the stream"}`),
      html(
        "div",
        {},
        `${row === null ? "A row" : `Row ${row}`}: labelled ${className(record, given)}, looks like ${className(record, suggested)}`,
        text && html("q", {}, text),
      ),
    );
  const hint = suspects.length
    ? `The measured rows that the model of epoch ${epoch + 1} disagrees with most. suspect_labels ranks all rows.`
    : "The model agrees with every measured label. It may have memorised them.";
  return card("suspects", "Likeliest wrong labels", html("ul", {}, suspects.map(item)), note(hint));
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
