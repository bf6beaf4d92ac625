// One epoch's boundary: a plane through three training rows, and images at its crossings.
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

export function planeCard(record, { plane }) {
  if (!plane) {
    return card("plane", "Boundary", note("No picture: the callback had pictures=False, or this measurement failed."));
  }
  const [from, into] = [record.anchor_classes[plane.set], record.neighbor_classes[plane.set]];
  const shown = [...new Set([from, into, ...plane.classes.flat()])];
  const shade = (label) => (label === from ? 0 : label === into ? 1 : 2 + (label % 8));
  const scale = (value, [low, high]) => (SIZE * (value - low)) / (high - low);
  const at = (along, across) => [scale(along, record.along), scale(across, record.across)];
  const dot = ([cx, cy], attributes) => svg("circle", { cx, cy, ...attributes });
  const ends = [-1, 1, 0]; // in the order of plane.crossings
  const marks = svg(
    "svg",
    { viewBox: `0 0 ${SIZE} ${SIZE}` },
    ends.map((across) => svg("path", { class: "segment", d: `M${at(0, 0)}L${at(1, across)}` })),
    dot(at(0, 0), { class: "row", r: 6, fill: palette(0) }),
    [-1, 1].map((across) => dot(at(1, across), { class: "row", r: 6, fill: palette(1) })),
    plane.crossings.map((t, i) => t != null && dot(at(t, t * ends[i]), { class: "crossing", r: 4 })),
  );
  const regions = raster(SIZE, SIZE, (x, y) => [...paletteRgb(shade(classAt(plane, x, y))), 110], {
    "aria-label": "Predictions on a plane through three training rows",
  });
  return card(
    "plane",
    "Boundary",
    html("div", { class: "plane" }, regions, marks),
    html("p", { class: "legend" }, shown.map((c) => html("span", {}, swatch(palette(shade(c))), className(record, c)))),
    note("Predictions around three fixed training rows (large dots). The crossings (white) line up if the boundary is flat."),
  );
}

export function imagesCard(record, detail) {
  if (!record.images) return null;
  const [height, width, channels] = record.images.shape;
  const pixels = Uint8Array.from(atob(record.images.pixels), (c) => c.charCodeAt(0));
  const length = height * width * channels;
  const figure = (pair, t, caption) => {
    const colorAt = (x, y) =>
      [0, 1, 2].map((c) => {
        const i = 2 * pair * length + (y * width + x) * channels + (c % channels);
        return (1 - t) * pixels[i] + t * pixels[i + length];
      });
    return html("figure", {}, raster(width, height, colorAt, { "aria-label": caption }), html("figcaption", {}, caption));
  };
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
