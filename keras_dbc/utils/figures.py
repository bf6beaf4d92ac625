"""What all our figures share, and the panels of curves that two of them draw."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

Curves = Mapping[str, Mapping[int, float]]
"""{key: {epoch: value}}, with epochs from 0."""

_PANELS_PER_LINE = 4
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
    if key in _PANELS:
        return _PANELS[key]
    if "acc" in key:
        return "accuracy"
    return re.sub("^(val|cv)_", "", key)


def draw_curves(curves: Curves, kept_epoch: int | None, ax: Axes | None = None) -> Axes:
    """A panel for each kind of curve, or all of them on `ax`. Returns the first axes."""
    panels: dict[str, list[str]] = {}
    for key in curves:
        panels.setdefault(_panel_of(key), []).append(key)
    all_axes = [ax]
    if ax is None:
        lines = math.ceil(len(panels) / _PANELS_PER_LINE)
        columns = math.ceil(len(panels) / lines)
        figure = plt.figure(figsize=(4.0 * columns + 0.4, 3.4 * lines), layout="constrained")
        all_axes = [figure.add_subplot(lines, columns, i + 1) for i in range(len(panels))]
    else:
        panels = {", ".join(panels): list(curves)}
    for panel, (label, keys) in zip(all_axes, panels.items(), strict=True):
        _draw_panel(axes(panel), label, {key: curves[key] for key in keys}, kept_epoch)
    return axes(all_axes[0])


def _draw_panel(ax: Axes, label: str, curves: Curves, kept_epoch: int | None) -> None:
    entries: list[tuple[Artist, str]] = []
    has_band = "dbc" in curves and "dbc_stderr" in curves
    for key, points in curves.items():
        if has_band and key == "dbc_stderr":
            continue
        epochs = np.array([epoch for epoch, value in points.items() if np.isfinite(value)], int)
        values = np.array([points[epoch] for epoch in epochs])
        (line,) = ax.plot(epochs + 1, values, marker=".", markersize=4)
        entries.append((line, _LEGENDS.get(key, key)))
        if has_band and key == "dbc":
            stderr = np.array([curves["dbc_stderr"].get(epoch, np.nan) for epoch in epochs])
            band = ax.fill_between(epochs + 1, values - stderr, values + stderr, alpha=0.2, lw=0)
            band.set_color(line.get_color())
            entries.append((band, "± 1 standard error"))
    if kept_epoch is not None:
        line = ax.axvline(kept_epoch + 1, color="0.3", linestyle="--")
        entries.append((line, f"kept: epoch {kept_epoch + 1}"))
    ax.set_xlabel("epoch")
    ax.set_ylabel(label, parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.25)
    legend(ax, entries)
