"""Plots of curves and scores that were already measured."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from keras_dbc.analysis.comparison import Comparison
from keras_dbc.results.dbc import LocalDBC
from keras_dbc.stopping.curves import DBC, RISK
from keras_dbc.utils import checks
from keras_dbc.utils.figures import Curves, axes, draw_runs, legend
from keras_dbc.utils.keys import split_key

_MAX_BINS = 10_000
_MAX_MATRIX_CLASSES = 5000
_MAX_NAMED_CLASSES = 30
_MAX_ANNOTATED_CLASSES = 12
# Class names are slanted if together they have more characters than this.
_MAX_LEVEL_CHARACTERS = 30

Fit: TypeAlias = keras.callbacks.History | Mapping[str, Sequence[float]]
Seeds: TypeAlias = Fit | Sequence[Fit]
NamedResults: TypeAlias = Mapping[Any, LocalDBC]  # A model's name may be of any type.
Results: TypeAlias = LocalDBC | Comparison | NamedResults


def _by_name(results: object) -> NamedResults:
    if isinstance(results, LocalDBC):
        return {"model": results}
    results = getattr(results, "results", results)
    if not isinstance(results, Mapping) or not results:
        raise ValueError(
            "Expected a LocalDBC, a Comparison or a dict of name: LocalDBC. "
            f"Received a {type(results).__name__}."
        )
    return results


def _valid_scores(result: LocalDBC) -> np.ndarray:
    return result.scores[np.isfinite(result.scores)]


def class_labels(given: Sequence[object] | None, count: int) -> list[str]:
    return checks.names("class_names", given, count) or [str(label) for label in range(count)]


def training_curves(
    history: Seeds | Mapping[Any, Seeds],
    keys: Sequence[str] | None = None,
    *,
    kept_epoch: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Logged curves by epoch, with a labelled panel for each kind. Returns the first panel.

    A band is one standard error of its line, either way: over the local sets for one fit, and
    over the fits for a list.

    Args:
        history: What `fit` returned, or its `.history`. Or a list of those, one for each seed,
            to draw each faintly, and their mean in the epochs that all have. Or a dict of
            name: either, to compare runs.
        keys: By default the accuracies, `dbc_risk`, `dbc`, and that of any named callback.
        kept_epoch: An epoch to mark, from 0, such as `DBCEarlyStopping.best_epoch`.
        ax: Where to draw all the curves together, in place of the panels.
    """
    runs = _runs_in(history)
    logged = list(
        dict.fromkeys(key for fits in runs.values() for fit in fits for key in _logs(fit))
    )
    if isinstance(keys, str):
        keys = [keys]
    is_chosen = bool(keys)
    if not keys:
        ours = [key for key in logged if split_key(key)[1] == DBC]
        accuracies = [key for key in logged if "acc" in key and not split_key(key)[0]]
        keys = [*accuracies, *([RISK] if RISK in logged else []), *ours]
    if not keys or not set(keys) <= set(logged):
        raise ValueError(f"Cannot plot {list(keys)}: the history has only {logged}.")
    errors = [f"{key}_stderr" for key in keys if split_key(key)[1] == DBC]
    curves = {
        name: [_curves_of(fit, [*keys, *errors], is_chosen) for fit in fits]
        for name, fits in runs.items()
    }
    return draw_runs(curves, kept_epoch, ax)


def _logs(fit: object) -> Any:
    return getattr(fit, "history", fit)


def _is_one_fit(fit: object) -> bool:
    """Its values are curves, where those of a dict of runs are fits or lists of fits."""
    logs = _logs(fit)
    if not isinstance(logs, Mapping):
        return False
    for curve in logs.values():
        if isinstance(_logs(curve), Mapping) or not isinstance(curve, Iterable):
            return False
        if any(isinstance(_logs(value), Mapping) for value in curve):
            return False
    return any(len(curve) for curve in logs.values())


def _runs_in(history: Any) -> Mapping[str | None, Sequence[Fit]]:
    named: dict[str | None, Any] = {None: history}
    if isinstance(history, Mapping) and history and not _is_one_fit(history):
        named = {str(name): seeds for name, seeds in history.items()}
    runs = {name: run if isinstance(run, list | tuple) else [run] for name, run in named.items()}
    if not all(fits and all(map(_is_one_fit, fits)) for fits in runs.values()):
        raise ValueError(
            f"Cannot read curves from {history!r:.80}. Pass what `fit` returned, a list of those "
            "with one for each seed, or a dict of name: either."
        )
    return runs


def _curves_of(fit: Fit, keys: Sequence[str], is_chosen: bool) -> Curves:
    logs = _logs(fit)
    curves = {}
    for key in filter(logs.__contains__, keys):
        epochs = getattr(fit, "epoch", range(len(logs[key])))
        if len(epochs) == len(logs[key]):
            curves[key] = dict(zip(epochs, np.asarray(logs[key], float), strict=True))
        elif is_chosen:
            raise ValueError(f"{key!r} was not logged in every epoch. Leave it out of `keys`.")
    return curves


def score_histogram(results: Results, *, bins: int = 40, ax: Axes | None = None) -> Axes:
    """The valid sets' scores, for a `LocalDBC`, a `Comparison` or a dict of name: `LocalDBC`."""
    if isinstance(bins, numbers.Number):
        checks.integer("bins", bins, 1, _MAX_BINS)
    scores = {name: _valid_scores(result) for name, result in _by_name(results).items()}
    edges = np.histogram_bin_edges(np.concatenate(list(scores.values())), bins)
    ax = axes(ax)
    entries = []
    for name, values in scores.items():
        counts, _ = np.histogram(values, edges)
        entries.append((ax.stairs(counts, edges, fill=True, alpha=0.5), name))
    ax.set(xlabel="local DBC", ylabel="sets")
    legend(ax, entries)
    return ax


def sorted_scores(results: Results, *, ax: Axes | None = None) -> Axes:
    """Each model's scores in rising order. `results` is as for `score_histogram`."""
    named = _by_name(results)
    ax = axes(ax)
    entries = []
    for name, result in named.items():
        scores = np.sort(_valid_scores(result))
        (line,) = ax.plot(np.linspace(0, 100, len(scores)), scores)
        entries.append((line, name))
    ax.set(xlabel="percentile of valid sets", ylabel="local DBC")
    legend(ax, entries)
    return ax


def scores_against_k(results_by_k: Mapping[int, Results], *, ax: Axes | None = None) -> Axes:
    """Mean and median DBC for `{n_neighbors: results}`, with results as for `score_histogram`."""
    if not isinstance(results_by_k, Mapping) or not results_by_k:
        raise ValueError("Pass a dict of n_neighbors: result, such as {k: compare(...)}.")
    ks = sorted(results_by_k)
    named = {k: _by_name(results_by_k[k]) for k in ks}
    ax = axes(ax)
    entries = []
    for name in named[ks[0]]:
        (mean,) = ax.plot(ks, [named[k][name].mean for k in ks], "o-")
        (median,) = ax.plot(ks, [named[k][name].median for k in ks], "x--", color=mean.get_color())
        entries += [(mean, f"{name}, mean"), (median, f"{name}, median")]
    ax.set(xlabel="nearest neighbours, k", ylabel="local DBC", xticks=ks)
    legend(ax, entries)
    return ax


def class_pair_matrix(
    result: LocalDBC, *, class_names: Sequence[object] | None = None, ax: Axes | None = None
) -> Axes:
    """`result.by_class_pair` as a heat map. Grey pairs have no valid set.

    Each cell has its count of valid sets in brackets. Past 12 classes, the title has their range.

    It does not show which classes are confused: `DBCCallback.report().confusions` does.
    """
    if not isinstance(result, LocalDBC) or result.n_classes > _MAX_MATRIX_CLASSES:
        raise ValueError(
            f"Expected one LocalDBC of at most {_MAX_MATRIX_CLASSES:,} classes. Received "
            f"{result!r:.120}. With more classes, plot `result.by_class`."
        )
    matrix = result.by_class_pair
    counts = result.sets_by_class_pair
    names = class_labels(class_names, result.n_classes)
    ax = axes(ax, (6.4, 5.4))
    image = ax.imshow(matrix, cmap=plt.get_cmap("YlOrRd").with_extremes(bad="0.88"))
    ax.figure.colorbar(image, ax=ax, label="mean local DBC")
    ax.set(xlabel="into class", ylabel="from class")
    if len(names) <= _MAX_NAMED_CLASSES:
        ax.set_xticks(range(len(names)), names, parse_math=False)
        if sum(len(name) for name in names) > _MAX_LEVEL_CHARACTERS:
            plt.setp(ax.get_xticklabels(), rotation=45, ha="right")
        ax.set_yticks(range(len(names)), names, parse_math=False)
    if len(names) <= _MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(np.isfinite(matrix)):
            value = matrix[row, column]
            color = "white" if np.greater(image.norm(value), 0.7) else "black"
            text = f"{value:.2f}\n({counts[row, column]})"
            ax.text(column, row, text, ha="center", va="center", size=8, color=color)
        ax.set_title("valid sets in brackets", size=10)
    elif counts.any():
        ax.set_title(f"{counts[counts > 0].min()} to {counts.max()} valid sets a pair", size=10)
    return ax
