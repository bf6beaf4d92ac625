"""Matplotlib plots. Each draws on `ax`, or on a new figure, and returns the axes. None blocks.

Epochs are shown from 1, as Keras prints them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from keras_dbc import data
from keras_dbc.boundary import sets as probes
from keras_dbc.boundary.pairs import cross_pairs
from keras_dbc.classifier import Classifier, ModelOptions
from keras_dbc.engine.engine import Engine, predicted
from keras_dbc.measurement.results import LocalDBC
from keras_dbc.utils import checks

__all__ = [
    "boundary_2d",
    "boundary_gallery",
    "class_pair_matrix",
    "score_histogram",
    "scores_against_k",
    "sorted_scores",
    "training_curves",
]

_GRID = 300


def _axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    return ax if ax is not None else plt.subplots(figsize=size, layout="constrained")[1]


def _legend(ax: Axes, entries: Sequence[tuple[Any, Any]], **options: Any) -> None:
    """Names stay text: a "$" starts no formula, and a leading "_" hides nothing."""
    legend = ax.legend([handle for handle, _ in entries], ["-"] * len(entries), **options)
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=str(name), parse_math=False)


def _named(results: Any) -> Mapping[Any, LocalDBC]:
    results = {"model": results} if isinstance(results, LocalDBC) else results
    results = getattr(results, "results", results)
    if not isinstance(results, Mapping) or not results:
        raise ValueError(
            "Expected a LocalDBC, a Comparison or a dict of name: LocalDBC. "
            f"Received a {type(results).__name__}."
        )
    return results


def _class_names(given: Sequence[Any] | None, count: int) -> list[str]:
    return checks.names("class_names", given, count) or [str(c) for c in range(count)]


def training_curves(
    history: Any,
    keys: Sequence[str] | None = None,
    *,
    kept_epoch: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Logged curves by epoch.

    Args:
        history: What `fit` returned, or its `.history`.
        keys: By default, the accuracies, `dbc` and `dbc_risk`.
        kept_epoch: An epoch to mark, from 0, such as `DBCEarlyStopping.best_epoch`.
        ax: Where to draw.
    """
    logs = getattr(history, "history", history)
    keys = [keys] if isinstance(keys, str) else keys
    keys = keys or [key for key in logs if "acc" in key or key in ("dbc", "dbc_risk")]
    if not keys or not set(keys) <= set(logs):
        raise ValueError(f"Cannot plot {list(keys)}: the history has only {list(logs)}.")
    ax, entries = _axes(ax), []
    for key in keys:
        values = np.asarray(logs[key], float)
        epochs = getattr(history, "epoch", range(len(values)))
        if len(epochs) != len(values):
            raise ValueError(f"{key!r} was not logged in every epoch. Leave it out of `keys`.")
        known = np.isfinite(values)
        (line,) = ax.plot(1 + np.array(epochs)[known], values[known], marker=".", markersize=4)
        entries.append((line, key))
    if kept_epoch is not None:
        line = ax.axvline(kept_epoch + 1, color="0.3", linestyle="--")
        entries.append((line, f"kept: epoch {kept_epoch + 1}"))
    ax.set_xlabel("epoch")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(ax, entries)
    return ax


def score_histogram(results: Any, *, bins: int = 40, ax: Axes | None = None) -> Axes:
    """The valid sets' scores, for a `LocalDBC`, a `Comparison` or a dict of name: `LocalDBC`."""
    scores = {name: r.scores[np.isfinite(r.scores)] for name, r in _named(results).items()}
    edges = np.histogram_bin_edges(np.concatenate(list(scores.values())), bins)
    ax = _axes(ax)
    bars = [
        ax.stairs(np.histogram(s, edges)[0], edges, fill=True, alpha=0.5) for s in scores.values()
    ]
    ax.set(xlabel="local DBC", ylabel="sets")
    _legend(ax, list(zip(bars, scores, strict=True)))
    return ax


def sorted_scores(results: Any, *, ax: Axes | None = None) -> Axes:
    """Each model's scores in rising order. `results` is as for `score_histogram`."""
    named, ax, entries = _named(results), _axes(ax), []
    for name, result in named.items():
        scores = np.sort(result.scores[np.isfinite(result.scores)])
        entries.append((ax.plot(np.linspace(0, 100, len(scores)), scores)[0], name))
    ax.set(xlabel="percentile of valid sets", ylabel="local DBC")
    _legend(ax, entries)
    return ax


def scores_against_k(results_by_k: Mapping[int, Any], *, ax: Axes | None = None) -> Axes:
    """Mean and median DBC for `{n_neighbors: results}`, with results as for `score_histogram`."""
    if not isinstance(results_by_k, Mapping) or not results_by_k:
        raise ValueError("Pass a dict of n_neighbors: result, such as {k: compare(...)}.")
    named = {k: _named(results_by_k[k]) for k in sorted(results_by_k)}
    ks, ax, entries = list(named), _axes(ax), []
    for name in named[ks[0]]:
        (mean,) = ax.plot(ks, [named[k][name].mean for k in ks], "o-")
        (median,) = ax.plot(ks, [named[k][name].median for k in ks], "x--", color=mean.get_color())
        entries += [(mean, f"{name}, mean"), (median, f"{name}, median")]
    ax.set(xlabel="nearest neighbours, k", ylabel="local DBC", xticks=ks)
    _legend(ax, entries)
    return ax


def class_pair_matrix(
    result: LocalDBC, *, class_names: Sequence[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """`result.by_class_pair` as a heat map. Grey pairs have no valid set."""
    matrix, names = result.by_class_pair, _class_names(class_names, result.n_classes)
    ax = _axes(ax, (6.4, 5.4))
    image = ax.imshow(matrix, cmap=plt.get_cmap("YlOrRd").with_extremes(bad="0.88"))
    ax.figure.colorbar(image, ax=ax, label="mean local DBC")
    ax.set(xlabel="into class", ylabel="from class")
    if len(names) <= 30:
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 30 else {}
        ax.set_xticks(range(len(names)), names, parse_math=False, **slant)
        ax.set_yticks(range(len(names)), names, parse_math=False)
    if len(names) <= 12:
        for row, column in np.argwhere(np.isfinite(matrix)):
            value = matrix[row, column]
            color = (
                "white"
                if value - np.nanmin(matrix) > 0.7 * (np.nanmax(matrix) - np.nanmin(matrix))
                else "black"
            )
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", size=8, color=color)
    return ax


class _Crossings:
    """A model's boundary points on random pairs of rows."""

    def __init__(self, model: Any, dataset: data.Dataset, n: int, seed: int, reading: ModelOptions):
        classifier = Classifier.for_data(model, dataset, reading)
        if classifier.space.tokens:
            raise ValueError("The model reads integer ids, so there is no input space to draw.")
        self.engine, self.n_classes = (
            Engine(classifier, n, "interpolation"),
            classifier.head.n_classes,
        )
        pairs = np.column_stack(probes.draw_pairs(dataset, n, checks.integer("seed", seed, 0)))
        goals = dataset.labels[pairs[:, 1]]
        t, _ = cross_pairs(self.engine, pairs, dataset.take, goals, lambda share: None)
        self.pairs, self.t = pairs[np.isfinite(t)], t[np.isfinite(t)]
        self.a, self.b = (dataset.flat(rows) for rows in self.pairs.T)
        self.points = self.a + self.t[:, None] * (self.b - self.a)


def boundary_2d(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    n_pairs: int = 200,
    seed: int = 0,
    class_names: Sequence[Any] | None = None,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The predicted regions of a model with two features, its data and its boundary points."""
    reading = ModelOptions(None, from_logits, threshold, output)
    dataset = reading.load(model, x, y)
    if len(dataset.columns) > 1 or dataset.n_features != 2:
        raise ValueError(f"x has {dataset.n_features} features. Pass one array with exactly two.")
    found = _Crossings(model, dataset, checks.integer("n_pairs", n_pairs, 1), seed, reading)
    names, engine = _class_names(class_names, found.n_classes), found.engine
    rows = dataset.flat(dataset.order)
    pad = 0.08 * np.ptp(rows, axis=0)
    first, second = np.linspace(rows.min(axis=0) - pad, rows.max(axis=0) + pad, _GRID).T
    grid = np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, *dataset.columns[0].shape[1:])
    labels = predicted(engine.run(lambda: engine.logits(engine.place([grid]), len(grid))))

    ax, colors = _axes(ax, (6.8, 4.8)), [f"C{c % 10}" for c in range(len(names))]
    ax.imshow(
        np.ma.masked_less(labels.reshape(_GRID, _GRID), 0),
        extent=(first[0], first[-1], second[0], second[-1]),
        cmap=ListedColormap(colors),
        vmin=-0.5,
        vmax=len(names) - 0.5,
        alpha=0.18,
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )

    def dots(points: np.ndarray, size: int, color: str) -> Any:
        return ax.scatter(points[:, 0], points[:, 1], s=size, color=color)

    entries = [
        (dots(dataset.flat(members), 9, colors[label]), names[label])
        for label, members in dataset.members.items()
    ]
    entries = [*entries[:20], (dots(found.points, 7, "black"), "boundary points")]
    _legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def boundary_gallery(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    n_pairs: int = 6,
    seed: int = 0,
    class_names: Sequence[Any] | None = None,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Boundary images, each between the two training images that it blends."""
    reading = ModelOptions(None, from_logits, threshold, output)
    dataset = reading.load(model, x, y)
    if (shape := dataset.image_shape) is None:
        raise ValueError(
            f"Rows of x have shape {dataset.columns[0].shape[1:]}. Pass images of shape (height, "
            "width, channels), with 1, 3 or 4 channels and at least 8 pixels a side."
        )
    found = _Crossings(model, dataset, 4 * checks.integer("n_pairs", n_pairs, 1, 64), seed, reading)
    names, count = _class_names(class_names, found.n_classes), min(n_pairs, len(found.t))
    if not count:
        raise ValueError("No pair of images straddles the boundary. Pass a trained model.")
    images = np.stack([found.a, found.points, found.b])[:, :count].reshape(3, count, *shape)
    images = (images - images.min()) / np.ptp(images)
    ax = _axes(ax, (1.3 * count + 1, 4.6))
    for row, column in np.ndindex(3, count):
        box = (column - 0.47, column + 0.47, row + 0.47, row - 0.47)
        ax.imshow(images[row, column].squeeze(), extent=box, cmap="gray", vmin=0, vmax=1)
    ends = dataset.labels[found.pairs[:count]]
    captions = [
        f"{names[a]} →\n{names[b]}\nt = {t:.2f}" for (a, b), t in zip(ends, found.t, strict=False)
    ]
    ax.set(xlim=(-0.5, count - 0.5), ylim=(2.5, -0.5), frame_on=False)
    ax.set_xticks(range(count), captions, parse_math=False)
    ax.set_yticks(range(3), ["from", "boundary", "into"])
    ax.tick_params(length=0)
    return ax
