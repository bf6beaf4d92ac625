"""Rows that give each other away, and so must not lie on both sides of a split."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from scipy.sparse import csgraph

from keras_dbc.data import Dataset, duplicates
from keras_dbc.data.hashing import flatten
from keras_dbc.data.kinds import Kind
from keras_dbc.data.neighbors import Vectors
from keras_dbc.data.padding import trailing_zeros
from keras_dbc.data.profile import DataProfile
from keras_dbc.data.time_order import interleaved_series
from keras_dbc.folds.rows import Rows
from keras_dbc.utils.budget import BUDGET, in_steps
from keras_dbc.utils.sorting import distinct_values

_BLOCKS_PER_FOLD = 4
_GAP_SHARE = 0.1  # of a block, which is left out of training on either side of it
_WIDEST_GAP = 0.3  # likewise, beside windows that overlap so far
_FEWEST_WORDS = 256
_MOST_DENSITY = 0.05
_MOST_PADDED = 0.1  # of the rows, at a position that may show a time order
_MOST_TIMED_ROWS = 20_000
_MOST_TIMED_COLUMNS = 16_384


class Relations(NamedTuple):
    """Of N rows.

    Attributes:
        groups: (N,) numbers. A group is held out whole.
        sources: (N, 2) the real rows that an interpolated row was made from, or twice the row.
        note: What was found, in words that can follow "The folds".
        gap, in_time: So many rows before and after a held-out one, in this order of the rows, are
            not trained on.
        duplicates: (N,) numbers. No row with a held-out row's number is trained on.
        only_equal_rows: Whether no rows are related but equal ones.
    """

    groups: np.ndarray
    sources: np.ndarray
    note: str = ""
    gap: int = 0
    in_time: np.ndarray | None = None
    duplicates: np.ndarray | None = None
    only_equal_rows: bool = False


def find_relations(
    rows: Rows, profile: DataProfile, input_rows: np.ndarray, n_folds: int
) -> Relations:
    """`profile` is of the features, and `input_rows` has the row of `rows.data` behind each."""
    n_rows = len(rows)
    sources = _sources(rows, profile, input_rows)
    is_real = sources[:, 0] == np.arange(n_rows)
    indices = _as_features(rows, input_rows)
    n_series = 0 if rows.groups is not None else _n_series(profile.data, indices)
    if n_series >= n_folds and (indices >= 0).all():
        note = f"hold out whole series, as {n_series} of them take turns in the data"
        return Relations(np.arange(n_rows) % n_series, sources, note)
    if n_series:
        # Where several series take turns, each has fewer rows, and so needs longer blocks.
        n_blocks = n_folds * math.ceil(_BLOCKS_PER_FOLD / n_series)
        blocks = (np.cumsum(is_real) - 1) * n_blocks // is_real.sum()
        note = "are blocks of consecutive samples, as neighbours are alike"
        gap = int(_GAP_SHARE * is_real.sum() / n_blocks)
        return Relations(blocks, sources, note, gap, np.arange(n_rows))

    indices = np.where(indices >= 0, profile.data.originals[indices], -1)
    found, are_windows = profile.once("duplicates", lambda: _near_duplicates(profile))
    near = np.arange(n_rows)
    if found is not None:
        near = np.where(indices >= 0, n_rows + found[indices], near)
    is_too_long = are_windows & (np.bincount(near)[near] > n_rows / n_folds)
    if rows.groups is not None:
        near = np.where(is_too_long, np.arange(n_rows), near)
        alike = _joined(_exact_duplicates(rows), near)
        note = "keep each of `groups` whole"
        if _joined(rows.groups, alike).max() + 1 < len(distinct_values(rows.groups)):
            note += ", and train on no duplicate of a sample that they hold out"
        return Relations(rows.groups, sources, note, duplicates=alike)
    if is_too_long.any():
        return _stretches(profile, indices, near, is_too_long, sources, n_folds)
    groups = _joined(_exact_duplicates(rows), near)
    has_duplicates = groups.max() + 1 < n_rows or not is_real.all()
    note = "keep duplicates together" if has_duplicates else ""
    is_exact = bool(is_real.all()) and found is None
    return Relations(groups, sources, note, only_equal_rows=is_exact)


def _stretches(
    profile: DataProfile,
    indices: np.ndarray,
    series: np.ndarray,
    is_too_long: np.ndarray,
    sources: np.ndarray,
    n_folds: int,
) -> Relations:
    """Shuffled windows of a series that no fold could hold whole. Each fold gets a stretch."""
    starts = np.zeros(len(indices))
    groups = series * n_folds
    gap = 0
    for number in np.unique(series[is_too_long]):
        own = np.flatnonzero(series == number)
        starts[own] = duplicates.window_starts(
            profile.data, profile.columns(Kind.NUMBERS), indices[own]
        )
        groups[own] += (stats.rankdata(starts[own], "min") - 1) * n_folds // len(own)
        n_overlapping = len(own) / np.ptp(starts[own])
        gap = max(gap, int(min(n_overlapping, _WIDEST_GAP * len(own) / n_folds)))
    note = "are stretches of a series, as the samples are overlapping windows"
    return Relations(groups, sources, note, gap, np.lexsort([starts, series]))


def _as_features(rows: Rows, input_rows: np.ndarray) -> np.ndarray:
    """(N,) the row of the features that equals each row, or −1 if it is not among them."""
    indices = np.full(len(rows.data.labels), -1)
    indices[input_rows] = np.arange(len(input_rows))
    return np.where(rows.is_used, indices[rows.originals], -1)


def _n_series(features: Dataset, indices: np.ndarray) -> int:
    most_rows = min(_MOST_TIMED_ROWS, BUDGET.sample // (32 * features.n_features))
    known = indices[indices >= 0][:most_rows]
    stride = math.ceil(features.n_features / _MOST_TIMED_COLUMNS)

    def read(part: slice) -> tuple[np.ndarray, np.ndarray]:
        leaves = features.take(known[part])
        is_padding = flatten([trailing_zeros(leaf) for leaf in leaves])
        return flatten(leaves)[:, ::stride].copy(), is_padding[:, ::stride].sum(axis=0)

    values, n_padded = zip(*in_steps(read, len(known), features.n_features), strict=True)
    # Rows that come batched by their length are alike in their padding.
    is_real = sum(n_padded) <= _MOST_PADDED * len(known)
    return interleaved_series(np.concatenate(values)[:, is_real], features.label_groups[known])


def _exact_duplicates(rows: Rows) -> np.ndarray:
    """Keeping together rows that repeat by chance would hide from a fold what new rows show."""
    data = rows.data
    _, first, groups, counts = np.unique(
        rows.inputs, return_index=True, return_inverse=True, return_counts=True
    )
    is_duplicated = counts > 1
    if is_duplicated.any() and len(first) > 1 and data.holds_only_numbers:
        distinct = rows.indices[first]
        is_duplicated[is_duplicated] = ~duplicates.repeat_by_chance(
            data, distinct[is_duplicated], distinct_values(distinct)
        )
    return np.where(is_duplicated[groups] & rows.is_used, first[groups], np.arange(len(rows)))


def _near_duplicates(profile: DataProfile) -> tuple[np.ndarray | None, bool]:
    """A group for each row of the features, if any, and whether those are of windows."""
    data = profile.data
    shuffled = profile.real_rows
    windows = duplicates.window_groups(data, profile.columns(Kind.NUMBERS), shuffled)
    if windows is not None:
        return windows, True
    return duplicates.near_duplicates(data, _points_of(profile), shuffled), False


def _points_of(profile: DataProfile) -> Vectors:
    """Rows of every kind as points. A text counts as much as all the other features together."""
    data = profile.data
    texts = profile.columns(Kind.TOKENS, Kind.COUNTS)
    # Counts of words, of which few are rare, go by the kind of numbers.
    texts += [index for index in profile.columns(Kind.NUMBERS) if _is_sparse(profile.sample[index])]
    if len(texts) + len(profile.columns(Kind.MASK)) == len(profile.kinds):
        return lambda rows: _text_points(profile, texts, rows)
    geometry = profile.geometry(Kind.PHOTOS)
    others = geometry.for_search(data.order)
    if not texts:
        return others
    spread = np.sqrt(geometry.of_leaves(profile.sample).var(axis=0).sum()) or 1.0
    return lambda rows: np.hstack([others(rows) / spread, _text_points(profile, texts, rows)])


def _is_sparse(sample: np.ndarray) -> bool:
    return sample[0].size >= _FEWEST_WORDS and np.mean(sample != 0) <= _MOST_DENSITY


def _text_points(profile: DataProfile, texts: list[int], rows: np.ndarray) -> np.ndarray:
    points = []
    for index in texts:
        column = profile.data.columns[index]
        if column.matrix is None:
            values = column.take(rows).reshape(len(rows), -1)
        else:
            values = column.matrix[rows]
        owners, indices = values.nonzero()
        ids = values[owners, indices] if profile.kinds[index] is Kind.TOKENS else indices
        points.append(duplicates.word_points(ids, owners, len(rows)))
    return np.hstack(points, dtype=float)


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Rows are together if either grouping has them together."""
    size = first.max() + second.max() + 2
    links = first, first.max() + 1 + second
    graph = sparse.coo_array((np.ones(len(first), bool), links), (size, size))
    return csgraph.connected_components(graph, directed=False)[1][first]


def _sources(rows: Rows, profile: DataProfile, input_rows: np.ndarray) -> np.ndarray:
    sources = np.arange(len(rows)).repeat(2).reshape(-1, 2)
    features = profile.data
    made = np.sort(features.order[~np.isin(features.order, profile.real_rows)])
    # Features of ids or texts may lie on a line, but no such row was made from two others.
    if not len(made) or not any(column.dtype.kind == "f" for column in rows.fed):
        return sources
    ends = np.full((len(features.labels), 2), -1)
    for label in np.unique(features.label_groups[made]):
        own = made[features.label_groups[made] == label]
        real = profile.real_rows[features.label_groups[profile.real_rows] == label]
        ends[own] = duplicates.line_ends(profile.geometry(), own, real)
    indices = _as_features(rows, input_rows)
    known = np.flatnonzero(indices >= 0)
    indices = features.originals[indices[known]]
    row_at = np.zeros(len(features.labels), int)
    row_at[indices] = known
    is_made = ends[indices, 0] >= 0
    sources[known[is_made]] = row_at[ends[indices[is_made]]]
    return sources
