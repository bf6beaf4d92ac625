"""Rows that give each other away, and so must not lie on both sides of a split."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from keras_dbc.data import Dataset, copies
from keras_dbc.data.profile import DataProfile
from keras_dbc.data.time_order import is_in_time_order
from keras_dbc.folds.rows import Rows
from keras_dbc.utils.budget import BUDGET

_BLOCKS_PER_FOLD = 4
_GAP_SHARE = 0.1  # of a block, which is left out of training on either side of it


class Relations(NamedTuple):
    """Of N rows.

    Attributes:
        groups: (N,) numbers. A group is held out whole.
        sources: (N, 2) the real rows that an interpolated row was made from, or twice the row.
        gap: So many rows before and after a held-out one are not trained on.
        note: What was found, in words that can follow "The folds".
    """

    groups: np.ndarray
    sources: np.ndarray
    gap: int = 0
    note: str = ""


def find_relations(
    rows: Rows, profile: DataProfile, input_rows: np.ndarray, n_folds: int
) -> Relations:
    """`profile` is of the features, and `input_rows` has the row of `rows.data` behind each."""
    n_rows = len(rows)
    sources = _sources(rows, profile, input_rows)
    if rows.groups is not None:
        return Relations(rows.groups, sources, note="keep each of `groups` whole")
    is_real = sources[:, 0] == np.arange(n_rows)
    if _drifts(rows, profile.data, input_rows):
        n_blocks = _BLOCKS_PER_FOLD * n_folds
        blocks = (np.cumsum(is_real) - 1) * n_blocks // is_real.sum()
        note = "are blocks of consecutive rows, as neighbouring rows are alike"
        return Relations(blocks, sources, int(_GAP_SHARE * is_real.sum() / n_blocks), note)
    groups = _joined(_exact_copies(rows), _near_copies(rows, profile, input_rows))
    has_copies = len(np.unique(groups)) < n_rows or not is_real.all()
    return Relations(groups, sources, note="keep copies of a row together" if has_copies else "")


def _as_features(rows: Rows, input_rows: np.ndarray) -> np.ndarray:
    """(N,) the row of the features that equals each row, or −1 if it is not among them."""
    places = np.full(len(rows.data.labels), -1)
    places[input_rows] = np.arange(len(input_rows))
    return np.where(rows.is_used, places[rows.twins], -1)


def _drifts(rows: Rows, features: Dataset, input_rows: np.ndarray) -> bool:
    places = _as_features(rows, input_rows)
    is_known = places >= 0
    most_rows = BUDGET.sample // (32 * features.n_features)
    values = features.flat(places[is_known][:most_rows])
    return is_in_time_order(values, features.peers[places[is_known]][:most_rows])


def _exact_copies(rows: Rows) -> np.ndarray:
    """Keeping together rows that repeat by chance would hide from a fold what new rows show."""
    data = rows.data
    _, first, groups, counts = np.unique(
        rows.inputs, return_index=True, return_inverse=True, return_counts=True
    )
    is_copied = counts > 1
    if is_copied.any() and len(first) > 1 and data.holds_only_numbers:
        distinct = rows.places[first]
        is_copied[is_copied] = ~copies.repeat_by_chance(data, distinct[is_copied], distinct)
    return np.where(is_copied[groups] & rows.is_used, first[groups], np.arange(len(rows)))


def _near_copies(rows: Rows, profile: DataProfile, input_rows: np.ndarray) -> np.ndarray:
    near = profile.neighborhood
    alone = np.arange(len(rows))
    if near is None or not near.has_copies:
        return alone
    features = profile.data
    groups = near.groups
    if groups is None:
        groups = np.zeros(len(features.labels), int)
        groups[features.order] = copies.groups_within(
            profile.geometry(), features.order, near.radius
        )
    places = _as_features(rows, input_rows)
    return np.where(places >= 0, len(rows) + groups[features.twins[places]], alone)


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Rows are together if either grouping has them together."""
    size = first.max() + second.max() + 2
    links = first, first.max() + 1 + second
    graph = sparse.coo_array((np.ones(len(first), bool), links), (size, size))
    return csgraph.connected_components(graph, directed=False)[1][first]


def _sources(rows: Rows, profile: DataProfile, input_rows: np.ndarray) -> np.ndarray:
    sources = np.arange(len(rows)).repeat(2).reshape(-1, 2)
    features = profile.data
    made = np.setdiff1d(features.order, profile.real_rows)
    if not len(made):
        return sources
    ends = np.full((len(features.labels), 2), -1)
    for label in np.unique(features.peers[made]):
        own = made[features.peers[made] == label]
        real = profile.real_rows[features.peers[profile.real_rows] == label]
        ends[own] = copies.line_ends(profile.geometry(), own, real)
    places = _as_features(rows, input_rows)
    known = np.flatnonzero(places >= 0)
    places = features.twins[places[known]]
    row_at = np.zeros(len(features.labels), int)
    row_at[places] = known
    is_made = ends[places, 0] >= 0
    sources[known[is_made]] = row_at[ends[places[is_made]]]
    return sources
