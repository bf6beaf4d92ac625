// Building blocks. Strings always become text nodes, so users' names are never read as HTML.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[`on${name}`] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const HANDLERS = ["onclick", "onchange", "oninput", "onkeydown", "onmousemove", "onmouseleave"];

/** Makes `parent` hold the like of `children`. It keeps its own nodes, and so focus and scroll. */
export function patch(parent, ...children) {
  const wanted = [...fill(document.createDocumentFragment(), {}, children).childNodes];
  wanted.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName || node.nodeName === "CANVAS") old.replaceWith(node);
    else if (node.nodeType !== Node.TEXT_NODE) patchElement(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function patchElement(old, node) {
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    if (name === "style") old.style.cssText = node.style.cssText;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = node[name];
  const { value, checked } = node;
  patch(old, [...node.childNodes]);
  if (["INPUT", "SELECT"].includes(old.nodeName)) Object.assign(old, { value, checked });
}

export const note = (text) => html("p", { class: "note" }, text);

export const card = (id, title, ...children) =>
  html("section", { class: "card", id }, html("h3", {}, title), ...children);

const shown = (value, format) => (value == null ? "–" : format(value));

export const fixed = (value, digits = 3) => shown(value, (v) => v.toFixed(digits));

export const percent = (value, digits = 1) => shown(value, (v) => `${(100 * v).toFixed(digits)}%`);

export const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** A name of any length on one line. The whole of it shows on hover. */
export const clipped = (name) => html("span", { class: "clipped", title: name }, name);

export const className = (record, index) => record.class_names?.[index] ?? `class ${index}`;

const LUMINANCE = 0.25; // which has a contrast of 3 with both themes' cards
const HUE_STEP = 137.5; // degrees: the golden angle, which spreads any number of hues well

/** Each hue is far from those just before it. All are equally light. */
export function paletteRgb(index) {
  const hue = (215 + HUE_STEP * index) / 60;
  const pure = [5, 3, 1].map((n) => (n + hue) % 6).map((k) => (1 - Math.max(0, Math.min(k, 4 - k, 1))) ** 2.2);
  const light = 0.2126 * pure[0] + 0.7152 * pure[1] + 0.0722 * pure[2];
  const linear = pure.map((c) => (light > LUMINANCE ? (c * LUMINANCE) / light : c + ((1 - c) * (LUMINANCE - light)) / (1 - light)));
  return linear.map((c) => Math.round(255 * c ** (1 / 2.2)));
}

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
