"""Exact nearest neighbours in bounded memory."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from keras_dbc.utils.algebra import products
from keras_dbc.utils.aliases import Matrix
from keras_dbc.utils.budget import BUDGET, Chunks, in_steps

Vectors = Callable[[np.ndarray], Matrix]
"""Gives a new float64 matrix, dense or sparse, with a row of features for each row number."""

_MAX_STEP = 1024
_ORIGIN_ROWS = 15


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
    """The k candidates closest to each query, nearest first. Every query is a candidate too.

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
    by_number = np.argsort(distinct)
    width = max(width, BUDGET.step // (8 * _MAX_STEP))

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
