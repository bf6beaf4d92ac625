"""Exact nearest neighbours in bounded memory."""

import numpy as np

from keras_dbc.data import Dataset

_QUERY_VALUES = 2**25
_CANDIDATE_VALUES = 2**22
_MAX_STEP = 1024


def nearest(data: Dataset, queries: np.ndarray, candidates: np.ndarray, k: int) -> np.ndarray:
    """The k candidate rows closest to each query row, nearest first, leaving the query out.

    This runs on the host in float64, so no device's reduced precision can move a neighbour.
    """
    distinct, inverse = np.unique(queries, return_inverse=True)
    found = np.empty((len(distinct), k), np.int64)
    origin = data.flat(candidates[:1])  # a large common offset would swamp the distances
    query_step = int(np.clip(_QUERY_VALUES // data.n_features, 1, _MAX_STEP))
    step = int(np.clip(_CANDIDATE_VALUES // data.n_features, 1, _MAX_STEP))
    # Visit the queries in the data's own order, so that rounding is the same for any container.
    rank = np.empty(len(data.labels), np.int64)
    rank[data.order] = np.arange(len(data.order))
    visit = np.argsort(rank[distinct])
    for first in range(0, len(distinct), query_step):
        where = visit[first : first + query_step]
        points = data.flat(distinct[where])
        points -= origin
        points *= -2
        best: np.ndarray = np.empty((len(where), 0))
        best_rows: np.ndarray = best.astype(np.int64)
        for start in range(0, len(candidates), step):
            rows = candidates[start : start + step]
            others = data.flat(rows)
            others -= origin
            distances = points @ others.T  # less each query's own norm, which changes no order
            distances += np.einsum("ij,ij->i", others, others)
            distances[distinct[where, None] == rows] = np.inf
            best = np.hstack([best, distances])
            best_rows = np.hstack([best_rows, np.broadcast_to(rows, distances.shape)])
            if best.shape[1] > k:
                keep = np.argpartition(best, k - 1, axis=1)[:, :k]
                best, best_rows = (np.take_along_axis(a, keep, 1) for a in (best, best_rows))
        found[where] = np.take_along_axis(best_rows, np.argsort(best, 1, kind="stable"), 1)
    return found[inverse]
