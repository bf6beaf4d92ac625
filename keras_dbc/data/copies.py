"""Finds rows that only copy others, in data that comes without `groups`.

A model that has memorised a row gets its copies right too, so they show nothing. Each way to tell
them counts only where it holds for many rows, so that a coincidence changes nothing.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from keras_dbc.data import Dataset
from keras_dbc.data.geometry import Geometry
from keras_dbc.data.hashing import flatten
from keras_dbc.data.neighbors import nearest, nearest_with_distances
from keras_dbc.utils.budget import BUDGET, in_steps

SEARCHED = 48  # neighbours, of which half may be copies
_USUAL = 1 / 3  # the share of rows from which copies are a habit of the data
_GAP, _LEAST_GAP = 12, 1.2  # times the row's usual gap, and as a ratio of distances
_PROBED_ROWS = 64
_STRAIGHT = 1e-6  # 1 + the cosine of an angle that is no accident
_RUN, _RUNS_PER_ROW = 16, 8  # values that two windows must share, and how many such are compared
_MIXER, _NO_RUN = np.uint64(0x9E3779B97F4A7C15), np.iinfo(np.uint64).max


def copy_radius(data: Dataset, rows: np.ndarray, distances: np.ndarray) -> float:
    """How near copies lie, as a patient's visits do, given the rows' sorted `distances`, or 0.

    They end at a gap. Among independent rows, j · log(dⱼ₊₁ / dⱼ) is alike for every j.
    """
    if distances.shape[1] < SEARCHED:
        return 0.0
    ratios = np.diff(np.log(distances.clip(1e-300)), axis=1)
    gaps = ratios * np.arange(1, SEARCHED)
    usual = np.median(gaps, axis=1, keepdims=True)  # which is zero where values are discrete
    is_end = (gaps > _GAP * usual) & (usual > 1e-6) & (ratios > np.log(_LEAST_GAP))
    is_end &= distances[:, :-1] > 1e-6 * distances[:, -1:]  # and not the same row, labelled twice
    # A small class that lies close together is no group of copies.
    _, label, sizes = np.unique(data.peers, return_inverse=True, return_counts=True)
    most = np.minimum(SEARCHED / 2, sizes[label[rows]] / 4)
    last = is_end.argmax(axis=1)
    found = np.flatnonzero(is_end.any(axis=1) & (last < most))
    inner, outer = distances[found, last[found]], distances[found, last[found] + 1]
    radius = np.sqrt(np.median(inner * outer)) if len(found) else 0.0
    # Gaps that come by chance lie each at another distance.
    n_agreeing = np.count_nonzero((inner < radius) & (radius < outer))
    return float(radius) if n_agreeing > _USUAL * len(rows) else 0.0


def without_interpolated(data: Dataset, geometry: Geometry, shuffled: np.ndarray) -> np.ndarray:
    """The rows that do not lie between two others of their class, as those of SMOTE do."""
    if data.n_features > BUDGET.referee_width and not data.is_sparse:
        return shuffled
    labels, is_real = data.peers[shuffled], np.ones(len(data.peers), bool)
    for label in np.unique(labels[:_PROBED_ROWS]):
        rows = shuffled[labels == label][
            : BUDGET.neighbor_rows(1 if data.is_sparse else data.n_features)
        ]
        if _are_between(geometry, rows[: _PROBED_ROWS // 4], rows).mean() > _USUAL / 2:
            is_real[shuffled[labels == label]] = False
            # The far end of a line may come into sight only once the rows along others are gone.
            while (between := _are_between(geometry, rows, rows)).any():
                rows = rows[~between]
            is_real[rows] = True
    return shuffled[is_real[shuffled]]


def _are_between(geometry: Geometry, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    if len(candidates) <= 2:
        return np.zeros(len(rows), bool)
    near = nearest(geometry.of_rows, rows, candidates, min(_reach(candidates), len(candidates) - 1))
    return _straightest(geometry, rows, near)[1] < _STRAIGHT - 1


def _reach(candidates: np.ndarray) -> int:
    """The neighbours among which a line's ends are sought. Its far end is seldom a near one."""
    return 128 if len(candidates) <= 256 else SEARCHED // 2


def line_ends(geometry: Geometry, rows: np.ndarray, real: np.ndarray) -> np.ndarray:
    """(n, 2) the `real` rows between which each of these interpolated rows lies, nearer first."""
    groups = np.zeros(1 + max(rows.max(), real.max()), int)
    groups[real] = 1  # so that no interpolated row is another's neighbour
    k = min(_reach(real), len(real))
    near, _ = nearest_with_distances(geometry.of_rows, rows, np.r_[real, rows], k, groups)
    return _straightest(geometry, rows, near)[0]


def _straightest(
    geometry: Geometry, rows: np.ndarray, near: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The two of each row's `near` rows that lie most nearly opposite, and their angle's cosine."""
    lines = np.column_stack([rows, near])
    k = near.shape[1]

    def cosines(part: slice) -> np.ndarray:
        points = geometry.projected(geometry.of_rows, lines[part].ravel())  # lines stay straight
        points = points.reshape(*lines[part].shape, -1)
        ways = points[:, 1:] - points[:, :1]
        ways[np.count_nonzero(ways, axis=2) <= 2] = 0  # in a plane, rows line up by chance
        ways /= np.linalg.norm(ways, axis=2, keepdims=True).clip(1e-300)
        return (ways @ ways.transpose(0, 2, 1)).reshape(-1, k * k)

    width = 3 * lines.shape[1] * min(geometry.width, BUDGET.referee_width)
    by_pair = np.concatenate(list(in_steps(cosines, len(rows), width)))
    pairs = np.sort(np.column_stack(np.divmod(by_pair.argmin(axis=1), k)), axis=1)
    return np.take_along_axis(near, pairs, axis=1), by_pair.min(axis=1)


def groups_within(geometry: Geometry, rows: np.ndarray, radius: float) -> np.ndarray:
    """For each row, the first that lies within `radius`. Chains of near rows are not followed."""
    k = min(SEARCHED // 2, len(rows) - 1)
    near, distances = nearest_with_distances(geometry.for_search(rows), rows, rows, k)
    leaders = np.full(rows.max() + 1, -1)
    for row, others, is_copy in zip(rows, near, distances < radius, strict=True):
        if leaders[row] < 0:
            members = np.r_[row, others[is_copy]]
            leaders[members[leaders[members] < 0]] = row
    return leaders[rows]


def repeat_by_chance(data: Dataset, repeated: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Where rows repeat by chance, as among few categories, others differ in a single column.

    In a one-hot table that is two values.
    """
    others = nearest(data.vectors, repeated, distinct, 1)[:, 0]

    def n_differing(part: slice) -> np.ndarray:
        return (data.flat(repeated[part]) != data.flat(others[part])).sum(axis=1)

    counts = np.concatenate(list(in_steps(n_differing, len(repeated), 2 * data.n_features)))
    return counts <= (1 if data.n_features < 4 else 2)


def window_groups(data: Dataset, numbers: Sequence[int], rows: np.ndarray) -> np.ndarray | None:
    """If `rows` are overlapping windows, a group for each row of `data`: its stretch of a class."""
    width = sum(data.columns[index].width for index in numbers)
    if data.is_sparse or width < _RUN + _RUNS_PER_ROW:
        return None
    # A probe settles most data. Among a part of the rows, fewer find a partner in proportion.
    for part in (1 / 8, 1) if len(rows) > _PROBED_ROWS**2 else (1,):
        groups = _overlapping(data, numbers, some := rows[: int(part * len(rows))], width)
        if np.mean(np.bincount(groups)[groups[some]] > 1) <= _USUAL * part:
            return None
    return groups


def _overlapping(data: Dataset, numbers: Sequence[int], rows: np.ndarray, width: int) -> np.ndarray:
    """Two windows hold the same run of values, at different places.

    Comparing only each row's runs of smallest hash finds most such pairs, as in Broder's MinHash.
    """

    def smallest_runs(part: slice) -> np.ndarray:
        x = flatten([data.columns[index].take(rows[part]) for index in numbers])
        hashes = x.view(np.uint64)
        for span in 2 ** np.arange(_RUN.bit_length() - 1):
            hashes = (hashes ^ hashes >> np.uint64(29))[:, :-span] * _MIXER + hashes[:, span:]
        is_new = (x[:, 2:] != x[:, 1:-1]) & (x[:, 2:] != x[:, :-2])
        variety = ndimage.uniform_filter1d(is_new, _RUN - 2, output="f", origin=1 - _RUN // 2)
        hashes[variety[:, : hashes.shape[1]] < 0.75] = _NO_RUN  # dull runs recur by chance
        places = np.argpartition(hashes, _RUNS_PER_ROW, axis=1)[:, :_RUNS_PER_ROW]
        return np.stack([np.take_along_axis(hashes, places, axis=1), places.astype(np.uint64)])

    runs = np.hstack(list(in_steps(smallest_runs, len(rows), 6 * width))).reshape(2, -1)
    owners = rows.repeat(_RUNS_PER_ROW)
    order = np.lexsort([runs[1], data.peers[owners], runs[0]])
    (hashes, places), owners = runs[:, order], owners[order]
    is_link = (np.diff(hashes) == 0) & (hashes[1:] != _NO_RUN) & (np.diff(places) != 0)
    is_link &= np.diff(data.peers[owners]) == 0
    links, n = (owners[:-1][is_link], owners[1:][is_link]), len(data.peers)
    return csgraph.connected_components(sparse.coo_array((is_link[is_link], links), (n, n)))[1]
