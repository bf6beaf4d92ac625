// The view's state in TensorBoard's own address, so that a reload or a copied link restores it.
// TensorBoard keeps its tab's name in the fragment, followed by "&key=value" for each setting.

const host = window.parent;
const PREFIX = "dbc";

/** The run's name, its epoch (null follows the one to keep), and the choices made on its page. */
export function readLink(address = host.location) {
  const settings = new URLSearchParams(address.hash.slice(1));
  const get = (key) => settings.get(PREFIX + key);
  const epoch = Number.parseInt(get("Epoch"), 10);
  return {
    name: get("Run"),
    epoch: epoch >= 1 ? epoch - 1 : null,
    overlays: get("Overlays")?.split("\n") ?? [],
    metric: get("Metric"),
    pair: get("Pair"),
    complex: get("Complex"),
    sort: get("Sort"),
  };
}

/** For a link that is pasted into the open page, and for the Back button. */
export function onLinkChange(listener) {
  host.addEventListener("hashchange", ({ newURL }) => {
    const link = new URL(newURL);
    if (link.hash.slice(1).split("&")[0] === PREFIX) listener(readLink(link));
  });
}

export function writeLink({ name, epoch, overlays, metric, pair, complex, sort }) {
  const [tab, ...settings] = host.location.hash.slice(1).split("&");
  const values = { Run: name, Epoch: epoch == null ? null : epoch + 1, Metric: metric, Overlays: overlays.join("\n").replace(/\n+$/, ""), Pair: pair, Complex: complex, Sort: sort };
  const ours = Object.entries(values)
    .filter(([, value]) => value)
    .map(([key, value]) => `${PREFIX}${key}=${encodeURIComponent(value)}`);
  const url = new URL(host.location);
  url.hash = [tab || PREFIX, ...settings.filter((s) => !s.startsWith(PREFIX)), ...ours].join("&");
  host.history.replaceState(host.history.state, "", url);
}
