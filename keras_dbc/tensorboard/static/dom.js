// Building blocks. Strings always become text nodes, so users' names are never read as HTML.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const note = (text) => html("p", { class: "note" }, text);

export const card = (id, title, ...children) =>
  html("section", { class: "card", id }, html("h3", {}, title), ...children);

export const fixed = (value, digits = 3) => (value == null ? "NaN" : value.toFixed(digits));

export const percent = (value) => (value == null ? "NaN" : `${(100 * value).toFixed(1)}%`);

export const valueAt = (run, curve, epoch) => run.curves[curve].find(([e]) => e === epoch)?.[1];

export const measuredEpochs = (run) => run.curves.dbc_risk_fit.map(([epoch]) => epoch);

export const className = (record, index) => record.class_names?.[index] ?? `class ${index}`;

const PALETTE = [
  [59, 130, 220], [232, 126, 32], [160, 112, 224], [214, 77, 112], [38, 166, 120],
  [184, 158, 24], [32, 170, 196], [166, 116, 88], [214, 110, 196], [128, 140, 152],
];

export const paletteRgb = (index) => PALETTE[index % PALETTE.length];

export const palette = (index) => `rgb(${paletteRgb(index)})`;

export function swatch(color) {
  const node = html("span", { class: "swatch" });
  node.style.background = color;
  return node;
}

/** A canvas of `width` by `height` pixels, each coloured by `colorAt(x, y)` as [r, g, b, a?]. */
export function raster(width, height, colorAt, attributes = {}) {
  const canvas = html("canvas", { width, height, role: "img", ...attributes });
  const image = new ImageData(width, height);
  for (let i = 0; i < width * height; i++) {
    const [r, g, b, a = 255] = colorAt(i % width, Math.floor(i / width));
    image.data.set([r, g, b, a], 4 * i);
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
