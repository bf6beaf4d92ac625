// The view's state in TensorBoard's own address, so that a reload or a copied link restores it.
// TensorBoard keeps its tab's name in the fragment, followed by "&key=value" for each setting.

const host = window.parent;
const PREFIX = "dbc";

export function readLink() {
  const settings = new URLSearchParams(host.location.hash.slice(1));
  const get = (key) => settings.get(PREFIX + key);
  const epoch = Number.parseInt(get("Epoch"), 10);
  return {
    name: get("Run"),
    epoch: epoch >= 1 ? epoch - 1 : null,
    hidden: new Set(get("Hidden")?.split("\n")),
  };
}

export function writeLink({ name, epoch, hidden }) {
  const [tab, ...settings] = host.location.hash.slice(1).split("&");
  const ours = Object.entries({ Run: name, Epoch: epoch != null && epoch + 1, Hidden: [...hidden].join("\n") })
    .filter(([, value]) => value)
    .map(([key, value]) => `${PREFIX}${key}=${encodeURIComponent(value)}`);
  const url = new URL(host.location);
  url.hash = [tab || PREFIX, ...settings.filter((s) => !s.startsWith(PREFIX)), ...ours].join("&");
  host.history.replaceState(host.history.state, "", url);
}
