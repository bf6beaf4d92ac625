"""Training rows as they often come: with a rare class, or in groups that are not independent."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from benchmarks.datasets.split import Split

_RARE_SHARE = 0.06
_VISITS, _VISIT_NOISE = 6, 0.2  # rows of each patient, and their spread in standard deviations
_WINDOWS, _WINDOW_SHARE = 4, 0.94


def _with_rare_class(split: Split) -> Split:
    rare = np.flatnonzero(split.y == np.bincount(split.y).argmin())
    kept = ~np.isin(np.arange(len(split.y)), rare[round(_RARE_SHARE * len(split.y)) :])
    return split._replace(x=split.x[kept], y=split.y[kept], is_balanced=True)


def weighted(split: Split, rng: np.random.Generator) -> Split:
    """One of two classes is rare, and weighs as much as the other."""
    split = _with_rare_class(split)
    return split._replace(class_weight=dict(enumerate(len(split.y) / 2 / np.bincount(split.y))))


def smote(split: Split, rng: np.random.Generator) -> Split:
    """The rare class is filled up with points between near rows of its own (Chawla et al.)."""
    x, y = (split := _with_rare_class(split))[:2]
    rare = np.flatnonzero(y == np.bincount(y).argmin())
    near = NearestNeighbors(n_neighbors=5).fit(x[rare]).kneighbors()[1]
    picks = rng.integers(len(rare), size=len(y) - 2 * len(rare))
    starts, ends = rare[picks], rare[near[picks, rng.integers(5, size=len(picks))]]
    made = x[starts] + rng.random((len(picks), 1), "float32") * (x[ends] - x[starts])
    return _from_sources(split, np.r_[x, made], np.r_[np.arange(len(y)), starts], rng)


def patients(split: Split, rng: np.random.Generator) -> Split:
    """Each row is measured several times."""
    sources = np.arange(len(split.y)).repeat(_VISITS)
    noise = _VISIT_NOISE * rng.standard_normal(split.x[sources].shape, "float32")
    return _from_sources(split, split.x[sources] + noise, sources, rng)


def windows(split: Split, rng: np.random.Generator) -> Split:
    """Each series is cut into windows that overlap. A test series gives its middle one."""
    length = int(_WINDOW_SHARE * split.x.shape[1])
    starts = np.linspace(0, split.x.shape[1] - length, _WINDOWS).astype(int)
    x = np.concatenate([split.x[:, start : start + length] for start in starts])
    split = split._replace(x_test=split.x_test[:, starts[-1] // 2 :][:, :length])
    return _from_sources(split, x, np.tile(np.arange(len(split.y)), _WINDOWS), rng)


def _from_sources(
    split: Split, x: np.ndarray, sources: np.ndarray, rng: np.random.Generator
) -> Split:
    order = rng.permutation(len(x))
    return split._replace(x=x[order], y=split.y[sources[order]], groups=sources[order])
