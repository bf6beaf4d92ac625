// Building blocks. Strings always become text nodes, so users' names are never read as HTML.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[`on${name}`] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false && child !== ""));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const HANDLERS = ["onclick", "onchange", "oninput", "onkeydown", "onmousemove", "onmouseleave"];

/** Makes `parent` hold the like of `children`. It keeps its own nodes, and so focus, scroll and what is open. */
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
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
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

export const MISSING = "–";

export const list = new Intl.ListFormat("en-GB");

export const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export const className = (record, index) => record.class_names?.[index] ?? `class ${index}`;

// Each has a contrast of 3 with both themes' cards, and a hue far from the others'.
export const COLORS = { blue: "rgb(46, 134, 235)", orange: "rgb(222, 108, 0)", grey: "rgb(135, 140, 148)" };
export const OVERLAY_COLORS = ["rgb(226, 70, 200)", "rgb(0, 165, 110)", "rgb(150, 145, 0)", "rgb(245, 70, 85)"];

export const NAMED_COLORS = ["rgb(145, 115, 235)", "rgb(0, 160, 190)", "rgb(175, 120, 85)"];

export const channels = (color) => color.match(/\d+/g).map(Number);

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
