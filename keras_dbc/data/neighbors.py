"""Nearest neighbours in bounded memory: exactly for a few rows, and cell by cell for many."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from keras_dbc.utils.algebra import products
from keras_dbc.utils.aliases import Matrix
from keras_dbc.utils.budget import BUDGET, Chunks, in_steps
from keras_dbc.utils.sorting import distinct_values

Vectors = Callable[[np.ndarray], Matrix]
"""Gives a new float64 matrix, dense or sparse, with a row of features for each row number."""

PairTest = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Says which pairs count, given their first rows, their second rows and their distances."""

_MAX_STEP = 1024
_ORIGIN_ROWS = 15
_MANY_CANDIDATES = 16_384
_SWEEPS = 16
_MOST_PAIRS = 8192**2  # So many are all compared.
_CELL_ROWS = 256
_SKETCH_WIDTH = 16
_MOST_ROUNDS = 24
_FEW_NEW = 0.0005  # of the pairs. A round that adds no more is the last.


def nearest(features: Vectors, queries: np.ndarray, candidates: np.ndarray, k: int) -> np.ndarray:
    """The k candidates closest to each query, nearest first."""
    rows, _ = nearest_with_distances(features, queries, candidates, k)
    return rows


def nearest_with_distances(
    features: Vectors,
    queries: np.ndarray,
    candidates: np.ndarray,
    k: int,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The k candidates closest to each query, nearest first.

    A query is infinitely far from itself, and from its own group if `groups` has each row's. This
    runs on the host in float64, so no device's reduced precision can move a neighbour.
    """
    evenly_spaced = np.linspace(0, len(candidates) - 1, _ORIGIN_ROWS).astype(int)
    sample = features(candidates[evenly_spaced])
    is_sparse = sparse.issparse(sample)
    width = 1 + sample.nnz // _ORIGIN_ROWS if is_sparse else sample.shape[1]
    # A large common offset would swamp the distances. A median ignores extreme rows.
    origin = 0.0 if is_sparse else np.median(sample, axis=0)

    def centred(rows: np.ndarray) -> Matrix:
        vectors = features(rows)
        return vectors if is_sparse else np.subtract(vectors, origin, out=vectors)

    # Visit the queries in the candidates' order, so that rounding is the same for any container.
    distinct = candidates[np.isin(candidates, queries)]
    distinct = np.concatenate([distinct, distinct_values(queries[~np.isin(queries, distinct)])])
    by_number = np.argsort(distinct)
    width = max(width, BUDGET.step // (8 * _MAX_STEP))
    if len(candidates) > _MANY_CANDIDATES:
        # They may be sorted. An early look at all parts rules most of the later ones out.
        candidates = np.concatenate([candidates[start::_SWEEPS] for start in range(_SWEEPS)])

    def search(part: slice) -> tuple[np.ndarray, np.ndarray]:
        return _nearest_to(centred, distinct[part], candidates, k, width, groups)

    chunks = Chunks(min(_MAX_STEP, BUDGET.sample // (8 * width)))
    row_parts, distance_parts = zip(*chunks.map(search, len(distinct)), strict=True)
    rows = np.concatenate(row_parts)
    distances = np.concatenate(distance_parts)
    indices = by_number[np.searchsorted(distinct, queries, sorter=by_number)]
    return rows[indices], distances[indices]


def _nearest_to(
    features: Vectors,
    queries: np.ndarray,
    candidates: np.ndarray,
    k: int,
    width: int,
    groups: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    points = features(queries)
    norms = (points * points).sum(axis=1)
    points *= -2

    def distances_to(part: slice) -> tuple[np.ndarray, np.ndarray]:
        others = features(candidates[part])
        # Squared distances, less each query's own norm, which changes no order.
        distances = products(points, others)
        if sparse.issparse(others):
            distances += (others * others).sum(axis=1)
        else:
            distances += np.einsum("ij,ij->i", others, others)
        return candidates[part], distances

    best: np.ndarray = np.empty((len(queries), 0))
    best_rows: np.ndarray = best.astype(np.int64)
    for rows, distances in in_steps(distances_to, len(candidates), width):
        if len(candidates) > _MANY_CANDIDATES and best.shape[1] == k:
            is_near_any = (distances < best.max(axis=1, keepdims=True)).any(axis=0)
            rows = rows[is_near_any]
            distances = distances[:, is_near_any]
        if groups is None:
            is_excluded = queries[:, None] == rows
        else:
            is_excluded = groups[queries][:, None] == groups[rows]
        distances[is_excluded] = np.inf
        best = np.hstack([best, distances])
        best_rows = np.hstack([best_rows, np.broadcast_to(rows, distances.shape)])
        if best.shape[1] > k:
            keep = np.argpartition(best, k - 1, axis=1)[:, :k]
            best = np.take_along_axis(best, keep, axis=1)
            best_rows = np.take_along_axis(best_rows, keep, axis=1)
    order = np.argsort(best, 1, kind="stable")
    best = np.take_along_axis(best, order, axis=1)
    best_rows = np.take_along_axis(best_rows, order, axis=1)
    return best_rows, np.sqrt((best + norms[:, None]).clip(0))


def close_pairs(
    features: Vectors, queries: np.ndarray, candidates: np.ndarray, k: int, is_close: PairTest
) -> tuple[np.ndarray, np.ndarray]:
    """Queries, in rising order, each with any of its k nearest candidates that `is_close` accepts.

    Every query is a candidate too. Many are searched only within small cells of near rows, which
    are cut anew until that finds few further pairs. So a pair that is barely close may be missed.
    """
    n_ids = candidates.max() + 1
    is_query = np.zeros(n_ids, bool)
    is_query[queries] = True

    def pairs_in(cell: np.ndarray) -> np.ndarray:
        """Each as one number."""
        own = cell[is_query[cell]]
        near, distances = nearest_with_distances(features, own, cell, min(k, len(cell) - 1))
        rows = own.repeat(near.shape[1])
        return (rows * n_ids + near.ravel())[is_close(rows, near.ravel(), distances.ravel())]

    is_small = len(queries) * len(candidates) <= _MOST_PAIRS
    pairs = np.empty(0, np.int64)
    for cells in [[candidates]] if is_small else _cuts_into_cells(features, candidates):
        n_known = len(pairs)
        found = [pairs_in(cell) for cell in cells if is_query[cell].any()]
        pairs = distinct_values(np.concatenate([pairs, *found]))
        if len(pairs) - n_known <= _FEW_NEW * len(pairs):
            break
    return np.divmod(pairs, n_ids)


def _cuts_into_cells(features: Vectors, rows: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Each halves the rows again and again, across the line between two of them."""
    rng = np.random.default_rng(0)
    first = features(rows[:1])
    directions = rng.standard_normal((_SKETCH_WIDTH, first.shape[1]))
    origin = first @ directions.T

    def sketch(part: slice) -> np.ndarray:
        return (features(rows[part]) @ directions.T - origin).astype(np.float32)

    width = 1 + first.nnz if sparse.issparse(first) else first.shape[1]
    points = np.concatenate(list(in_steps(sketch, len(rows), max(width, _SKETCH_WIDTH))))

    def cells_of(indices: np.ndarray) -> list[np.ndarray]:
        if len(indices) <= _CELL_ROWS:
            return [rows[indices]]
        start, end = points[indices[rng.choice(len(indices), 2, replace=False)]]
        half = len(indices) // 2
        ordered = indices[np.argpartition(points[indices] @ (end - start), half)]
        return cells_of(ordered[:half]) + cells_of(ordered[half:])

    for _ in range(_MOST_ROUNDS):
        yield cells_of(np.arange(len(rows)))
