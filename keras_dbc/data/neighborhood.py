"""Each row's nearest rows of any class, without its own group and its duplicates."""

from typing import NamedTuple

import numpy as np

from keras_dbc.data import Dataset, duplicates
from keras_dbc.data.geometry import Geometry
from keras_dbc.data.neighbors import nearest_with_distances
from keras_dbc.utils.budget import BUDGET

N_NEIGHBORS = 8


class Neighborhood(NamedTuple):
    """The neighbours of n rows, and what was learned of duplicates on the way.

    Attributes:
        neighbors: (n, k) rows, nearest first.
        groups: The group of every row of the data: the user's, or those of overlapping windows.
        radius: The distance within which rows are duplicates.
        has_duplicates: Whether there are duplicates that the user's groups did not name.
    """

    neighbors: np.ndarray
    groups: np.ndarray | None
    radius: float
    has_duplicates: bool


def find_neighborhood(
    data: Dataset, geometry: Geometry, shuffled: np.ndarray, n_rows: int
) -> Neighborhood:
    """The neighbourhood of the first `n_rows` of `shuffled`."""
    n_candidates = max(n_rows, BUDGET.neighbor_rows(1 if data.is_sparse else data.n_features))
    rows = shuffled[:n_rows]
    candidates = shuffled[:n_candidates]
    groups = data.groups
    if groups is None:
        groups = duplicates.window_groups(data, geometry.numbers, candidates)
    vectors = geometry.for_search(candidates)
    k = min(duplicates.SEARCHED, len(candidates) - 1)
    neighbors, distances = nearest_with_distances(vectors, rows, candidates, k, groups)
    radius = duplicates.duplicate_radius(data, rows, distances) if groups is None else 0.0
    is_other = np.isfinite(distances) & (distances >= radius)
    picks = np.argsort(~is_other, axis=1, kind="stable")[:, :N_NEIGHBORS]
    # A row with too few such neighbours has its nearest one again in place of the rest.
    picks = np.where(np.take_along_axis(is_other, picks, axis=1), picks, picks[:, :1])
    has_duplicates = radius > 0 or groups is not data.groups
    return Neighborhood(
        np.take_along_axis(neighbors, picks, axis=1), groups, radius, has_duplicates
    )
