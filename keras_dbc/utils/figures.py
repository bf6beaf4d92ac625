"""What all our figures share, and the panels of curves that two of them draw."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from keras_dbc.utils.keys import split_key

Curves = Mapping[str, Mapping[int, float]]
"""{key: {epoch: value}}, with epochs from 0."""

Runs = Mapping[str | None, Sequence[Curves]]
"""{name: the curves of each of its seeds}. A lone run has no name."""

_PANELS_PER_LINE = 4
_LINE_STYLES = "-", "--", ":", "-."
_BAND_ALPHA = 0.2
_STDERR = "_stderr"
_LEGENDS = {"dbc_risk_fit": "training error", "dbc_flat": "flat reference"}
_PANELS = {
    "dbc_risk": "risk (lower is better)",
    "dbc_risk_fit": "risk (lower is better)",
    "dbc": "boundary complexity",
    "dbc_stderr": "boundary complexity",
    "dbc_median": "boundary complexity",
    "dbc_flat": "boundary complexity",
    "dbc_bend": "bend",
    "dbc_valid": "share of valid sets",
}


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    _, new_axes = plt.subplots(figsize=size, layout="constrained")
    return new_axes


def legend(
    ax: Axes, entries: Sequence[tuple[Artist | tuple[Artist, ...], object]], **options: Any
) -> None:
    """Add a legend whose names stay text: "$" starts no formula, and a leading "_" hides none."""
    box = ax.legend([handle for handle, _ in entries], ["-"] * len(entries), **options)
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=str(name), parse_math=False)


def _panel_of(key: str) -> str:
    _, plain = split_key(key)
    if plain in _PANELS:
        return _PANELS[plain]
    if "acc" in key:
        return "accuracy"
    return re.sub("^(val|cv)_", "", key)


def draw_curves(curves: Curves, kept_epoch: int | None, ax: Axes | None = None) -> Axes:
    """A panel for each kind of curve, or all of them on `ax`. Returns the first axes."""
    return draw_runs({None: [curves]}, kept_epoch, ax)


def draw_runs(runs: Runs, kept_epoch: int | None, ax: Axes | None = None) -> Axes:
    """As `draw_curves`. Of several runs each has a colour, and each key a style of line."""
    all_keys = [*dict.fromkeys(key for seeds in runs.values() for each in seeds for key in each)]
    panels: dict[str, list[str]] = {}
    for key in all_keys:
        panels.setdefault(_panel_of(key), []).append(key)
    all_axes = [ax]
    if ax is None:
        lines = math.ceil(len(panels) / _PANELS_PER_LINE)
        columns = math.ceil(len(panels) / lines)
        figure = plt.figure(figsize=(4.0 * columns + 0.4, 3.4 * lines), layout="constrained")
        all_axes = [figure.add_subplot(lines, columns, i + 1) for i in range(len(panels))]
    else:
        panels = {", ".join(panels): all_keys}
    for panel, (label, keys) in zip(all_axes, panels.items(), strict=True):
        _draw_panel(axes(panel), label, runs, keys, kept_epoch)
    return axes(all_axes[0])


def _draw_panel(ax: Axes, label: str, runs: Runs, keys: list[str], kept_epoch: int | None) -> None:
    lines = [key for key in keys if not (key.endswith(_STDERR) and key[: -len(_STDERR)] in keys)]
    entries: list[tuple[Artist, str]] = []
    n_bands = len(ax.collections)
    for index, (name, seeds) in enumerate(runs.items()):
        for key, style in zip(lines, itertools.cycle(_LINE_STYLES)):
            known = [curves for curves in seeds if key in curves]
            if not known:
                continue
            look = {"color": f"C{index}", "linestyle": style} if len(runs) > 1 else {}
            parts = [] if name is None else [name]
            if name is None or len(lines) > 1:
                parts.append(_LEGENDS.get(key, key))
            text = ": ".join(parts) + (f", mean of {len(known)}" if len(known) > 1 else "")
            entries.append((_draw_line(ax, known, key, look), text))
    if len(ax.collections) > n_bands:
        entries.append((Patch(color="0.5", alpha=_BAND_ALPHA, lw=0), "± 1 standard error"))
    if kept_epoch is not None:
        line = ax.axvline(kept_epoch + 1, color="0.3", linestyle="--")
        entries.append((line, f"kept: epoch {kept_epoch + 1}"))
    ax.set_xlabel("epoch")
    ax.set_ylabel(label, parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.25)
    legend(ax, entries)


def _draw_line(ax: Axes, seeds: Sequence[Curves], key: str, look: dict[str, Any]) -> Artist:
    """The seeds' mean, where all have a value: it would jump wherever one of them dropped out."""
    each = [{at: value for at, value in seed[key].items() if np.isfinite(value)} for seed in seeds]
    epochs = [epoch for epoch in each[0] if all(epoch in points for points in each)]
    values = np.array([[points[epoch] for epoch in epochs] for points in each], float)
    mean = values.mean(axis=0)
    (line,) = ax.plot(np.add(epochs, 1), mean, marker=".", markersize=4, **look)
    color = line.get_color()
    if len(seeds) > 1:
        stderr = values.std(axis=0, ddof=1) / math.sqrt(len(seeds))
        for points in each:
            ax.plot(np.add([*points], 1), [*points.values()], color=color, lw=0.6, alpha=0.4)
    else:
        logged = seeds[0].get(key + _STDERR, {})
        stderr = np.array([logged.get(epoch, np.nan) for epoch in epochs])
    if np.isfinite(stderr).any():
        edges = mean - stderr, mean + stderr
        ax.fill_between(np.add(epochs, 1), *edges, color=color, alpha=_BAND_ALPHA, lw=0)
    return line
