"""Finds rows that only duplicate others.

A model that has memorised a row gets its duplicates right too, so they show nothing. Each way to
tell them counts only where it holds for many rows, so that a coincidence changes nothing.
"""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from keras_dbc.data import Dataset
from keras_dbc.data.geometry import Geometry
from keras_dbc.data.hashing import flatten
from keras_dbc.data.neighbors import Vectors, close_pairs, nearest, nearest_with_distances
from keras_dbc.utils.budget import BUDGET, in_steps

SEARCHED = 48  # This many neighbours of a row are searched, and half of them may be duplicates.
_USUAL = 1 / 3  # If this share of the rows has duplicates, they are a habit of the data.
_GAP = 12  # Duplicates end at a gap that is this many times the row's usual one.
_LEAST_GAP = 1.2  # The distances on the two sides of that gap have at least this ratio.
_PROBED_ROWS = 64
_ROWS_FOR_A_RADIUS = 512
_REGIONS = 8
_WORD_CODES = 8191  # This is a prime, so that few words share a code.
_WORD_CODE_LENGTH = 128
_STRAIGHT = 1e-6  # An angle whose cosine is this close to −1 is no accident.
_RUN = 16  # Two overlapping windows share a run of this many values.
_RUNS_PER_ROW = 8  # This many of each row's runs are compared.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_NO_RUN = np.iinfo(np.uint64).max


def duplicate_radius(data: Dataset, rows: np.ndarray, distances: np.ndarray) -> float:
    """The distance within which rows are duplicates, as a patient's visits are, or 0 if none are.

    `distances` has each row's distances to its neighbours, sorted.
    """
    if distances.shape[1] < SEARCHED:
        return 0.0
    is_gap = _is_followed_by_a_gap(distances)
    last_duplicate = is_gap.argmax(axis=1)
    # A small class that lies close together is no group of duplicates.
    _, class_of, class_sizes = np.unique(data.label_groups, return_inverse=True, return_counts=True)
    most_duplicates = np.minimum(SEARCHED / 2, class_sizes[class_of[rows]] / 4)
    with_duplicates = np.flatnonzero(is_gap.any(axis=1) & (last_duplicate < most_duplicates))
    inner = distances[with_duplicates, last_duplicate[with_duplicates]]
    outer = distances[with_duplicates, last_duplicate[with_duplicates] + 1]
    radius = np.sqrt(np.median(inner * outer)) if len(with_duplicates) else 0.0
    # Gaps that come by chance lie each at another distance.
    n_agreeing = np.count_nonzero((inner < radius) & (radius < outer))
    return float(radius) if n_agreeing > _USUAL * len(rows) else 0.0


def _is_followed_by_a_gap(distances: np.ndarray) -> np.ndarray:
    """For each neighbour but the last, whether the next one is unusually much further away.

    Among independent rows, j · log(dⱼ₊₁ / dⱼ) is alike for every j.
    """
    log_ratios = np.diff(np.log(distances.clip(1e-300)), axis=1)
    gaps = log_ratios * np.arange(1, SEARCHED)
    usual = np.median(gaps, axis=1, keepdims=True)
    is_wide = (gaps > _GAP * usual) & (log_ratios > np.log(_LEAST_GAP))
    # Where the values are discrete, the usual gap is zero.
    is_continuous = usual > 1e-6
    # A neighbour at no distance is the same row, labelled twice.
    is_distinct = distances[:, :-1] > 1e-6 * distances[:, -1:]
    return is_wide & is_continuous & is_distinct


def without_interpolated(data: Dataset, geometry: Geometry, shuffled: np.ndarray) -> np.ndarray:
    """The rows that do not lie between two others of their class, as those of SMOTE do."""
    if data.n_features > BUDGET.referee_width and not data.is_sparse:
        return shuffled
    labels = data.label_groups[shuffled]
    is_real = np.ones(len(data.label_groups), bool)
    most_rows = BUDGET.neighbor_rows(1 if data.is_sparse else data.n_features)
    for label in np.unique(labels[:_PROBED_ROWS]):
        members = shuffled[labels == label]
        rows = members[:most_rows]
        probed = rows[: _PROBED_ROWS // 4]
        if _are_between(geometry, probed, rows).mean() > _USUAL / 2:
            is_real[members] = False
            is_real[_never_between(geometry, rows)] = True
    return shuffled[is_real[shuffled]]


def _never_between(geometry: Geometry, rows: np.ndarray) -> np.ndarray:
    """The far end of a line may come into sight only once the rows along other lines are gone."""
    while True:
        is_between = _are_between(geometry, rows, rows)
        if not is_between.any():
            return rows
        rows = rows[~is_between]


def _are_between(geometry: Geometry, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Whether each row lies on a straight line between two of the candidates."""
    if len(candidates) <= 2:
        return np.zeros(len(rows), bool)
    k = min(_reach(candidates), len(candidates) - 1)
    near = nearest(geometry.of_rows, rows, candidates, k)
    _, cosines = _straightest(geometry, rows, near)
    return cosines < _STRAIGHT - 1


def _reach(candidates: np.ndarray) -> int:
    """The neighbours among which a line's ends are sought. Its far end is seldom a near one."""
    return 128 if len(candidates) <= 256 else SEARCHED // 2


def line_ends(geometry: Geometry, rows: np.ndarray, real: np.ndarray) -> np.ndarray:
    """(n, 2) the `real` rows between which each of these interpolated rows lies, nearer first."""
    near = nearest(geometry.of_rows, rows, real, min(_reach(real), len(real)))
    ends, _ = _straightest(geometry, rows, near)
    return ends


def _straightest(
    geometry: Geometry, rows: np.ndarray, near: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The two of each row's `near` rows that lie most nearly opposite, and their angle's cosine."""
    lines = np.column_stack([rows, near])
    k = near.shape[1]

    def cosines(part: slice) -> np.ndarray:
        # A projection keeps straight lines straight.
        points = geometry.projected(geometry.of_rows, lines[part].ravel())
        points = points.reshape(*lines[part].shape, -1)
        directions = points[:, 1:] - points[:, :1]
        # Rows that differ in only two features lie in a plane, where they line up by chance.
        directions[np.count_nonzero(directions, axis=2) <= 2] = 0
        directions /= np.linalg.norm(directions, axis=2, keepdims=True).clip(1e-300)
        return (directions @ directions.transpose(0, 2, 1)).reshape(-1, k * k)

    width = 3 * lines.shape[1] * min(geometry.width, BUDGET.referee_width)
    by_pair = np.concatenate(list(in_steps(cosines, len(rows), width)))
    first, second = np.divmod(by_pair.argmin(axis=1), k)
    pairs = np.sort(np.column_stack([first, second]), axis=1)
    return np.take_along_axis(near, pairs, axis=1), by_pair.min(axis=1)


def near_duplicates(data: Dataset, points: Vectors, shuffled: np.ndarray) -> np.ndarray | None:
    """A group for each row of `data`, if near-duplicates are a habit among the `shuffled` rows."""
    if len(shuffled) <= SEARCHED:
        return None
    radius = duplicate_radius(data, *_probe(data, points, shuffled))
    if not radius:
        return None
    groups = np.arange(len(data.labels))
    groups[data.order] = _groups_within(points, data.order, radius)
    return groups


def _probe(data: Dataset, points: Vectors, shuffled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the rows, and the distances to their neighbours.

    A sample of many rows would seldom hold a row's duplicates, so it is made of a few regions.
    """
    n_searched = BUDGET.neighbor_rows(1 if data.is_sparse else data.n_features)
    if len(shuffled) <= max(n_searched, _REGIONS * _ROWS_FOR_A_RADIUS):
        probed = shuffled[:_ROWS_FOR_A_RADIUS]
        candidates = np.union1d(probed, shuffled[:n_searched])
        return probed, nearest_with_distances(points, probed, candidates, SEARCHED)[1]
    regions = nearest(points, shuffled[:_REGIONS], shuffled, _ROWS_FOR_A_RADIUS)
    probed = regions[:, : _ROWS_FOR_A_RADIUS // _REGIONS]
    pairs = zip(probed, regions, strict=True)
    distances = [nearest_with_distances(points, *pair, SEARCHED)[1] for pair in pairs]
    return probed.ravel(), np.concatenate(distances)


def word_points(ids: np.ndarray, rows: np.ndarray, n_rows: int) -> np.ndarray:
    """Texts as points of length 1, which lie close if they share most words, in any order.

    Word `ids[i]` occurs in text `rows[i]`.
    """
    indices = rows, ids.astype(np.int64) % _WORD_CODES
    has_word = sparse.csr_array((np.ones(len(ids), bool), indices), (n_rows, _WORD_CODES))
    points = has_word @ _word_codes()
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-30)


@functools.cache
def _word_codes() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_WORD_CODES, _WORD_CODE_LENGTH), "float32")


def _groups_within(points: Vectors, rows: np.ndarray, radius: float) -> np.ndarray:
    """For each row, the first that lies within `radius`. Chains of near rows are not followed."""
    firsts, others = close_pairs(
        points, rows, rows, SEARCHED // 2, lambda _, __, distances: distances < radius
    )
    starts = np.searchsorted(firsts, np.arange(rows.max() + 2))
    leaders = np.full(rows.max() + 1, -1)
    for row in rows.tolist():
        if leaders[row] < 0:
            members = others[starts[row] : starts[row + 1]]
            leaders[members[leaders[members] < 0]] = row
            leaders[row] = row
    # The search may have missed two leaders' own pair, and still found one between their groups.
    are_apart = leaders[firsts] != leaders[others]
    pairs = np.unique(leaders[np.column_stack([firsts, others])[are_apart]], axis=0)
    missed = pairs[_distances(points, pairs) < radius]
    graph = _graph(missed[:, 0], missed[:, 1], len(leaders))
    _, joined = csgraph.connected_components(graph, directed=False)
    _, first_of_joined = np.unique(joined, return_index=True)
    return first_of_joined[joined[leaders[rows]]]


def _distances(points: Vectors, pairs: np.ndarray) -> np.ndarray:
    """Between the two rows of each of the (n, 2) pairs."""
    if not len(pairs):
        return np.empty(0)

    def between(part: slice) -> np.ndarray:
        differences = points(pairs[part, 0]) - points(pairs[part, 1])
        return np.sqrt((differences * differences).sum(axis=1))

    width = points(pairs[0]).shape[1]
    return np.concatenate(list(in_steps(between, len(pairs), width)))


def repeat_by_chance(data: Dataset, repeated: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Whether each of the `repeated` rows may repeat by chance, as among few categories.

    Where rows do, others differ from them in a single column, which is two values if one-hot.
    """
    values_per_column = 1 if data.n_features < 4 else 2

    def differ_in_one_column(rows: np.ndarray, others: np.ndarray, _: np.ndarray) -> np.ndarray:
        def n_differing(part: slice) -> np.ndarray:
            return (data.flat(rows[part]) != data.flat(others[part])).sum(axis=1)

        counts = np.concatenate(list(in_steps(n_differing, len(rows), 2 * data.n_features)))
        return counts <= values_per_column

    found, _ = close_pairs(data.vectors, repeated, distinct, 1, differ_in_one_column)
    return np.isin(repeated, found)


def window_groups(data: Dataset, numbers: Sequence[int], rows: np.ndarray) -> np.ndarray | None:
    """If `rows` are overlapping windows, a group for each row of `data`: its stretch of a class."""
    width = sum(data.columns[index].width for index in numbers)
    if data.is_sparse or width < _RUN + _RUNS_PER_ROW:
        return None
    # A probe settles most data. Among a part of the rows, fewer find a partner in proportion.
    shares = (1 / 8, 1) if len(rows) > _PROBED_ROWS**2 else (1,)
    for share in shares:
        probed = rows[: int(share * len(rows))]
        sources, targets, _ = _overlaps(data, numbers, probed, width)
        _, groups = csgraph.connected_components(_graph(sources, targets, len(data.label_groups)))
        has_partner = np.bincount(groups)[groups[probed]] > 1
        if np.mean(has_partner) <= _USUAL * share:
            return None
    return groups


def window_starts(data: Dataset, numbers: Sequence[int], rows: np.ndarray) -> np.ndarray:
    """Where each of these windows of one group starts, in widths of a window after the first."""
    width = sum(data.columns[index].width for index in numbers)
    sources, targets, shifts = _overlaps(data, numbers, rows, width)
    links = np.r_[sources, targets], np.r_[targets, sources]
    shift_of = dict(zip(zip(*links, strict=True), np.r_[shifts, -shifts], strict=True))
    graph = _graph(sources, targets, len(data.label_groups))
    reached, before = csgraph.breadth_first_order(graph, rows[0], directed=False)
    starts = np.zeros(len(data.label_groups))
    for row in reached[1:]:
        starts[row] = starts[before[row]] + shift_of[before[row], row]
    return starts[rows] / width


def _graph(sources: np.ndarray, targets: np.ndarray, n_rows: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(sources), bool), (sources, targets)), (n_rows, n_rows))


def _overlaps(
    data: Dataset, numbers: Sequence[int], rows: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of `rows` that overlap, and by how many values the second starts later.

    Two windows overlap if they hold the same run of values at different places. Comparing only each
    row's runs of smallest hash finds most such pairs, as in Broder's MinHash.
    """

    def runs_of(part: slice) -> np.ndarray:
        return _smallest_runs(flatten([data.columns[index].take(rows[part]) for index in numbers]))

    hashes, indices = np.hstack(list(in_steps(runs_of, len(rows), 6 * width))).reshape(2, -1)
    owners = rows.repeat(_RUNS_PER_ROW)
    order = np.lexsort([indices, data.label_groups[owners], hashes])
    hashes = hashes[order]
    indices = indices[order]
    owners = owners[order]

    is_same_run = (np.diff(hashes) == 0) & (hashes[1:] != _NO_RUN)
    is_shifted = np.diff(indices) != 0
    is_same_class = np.diff(data.label_groups[owners]) == 0
    is_link = is_same_run & is_shifted & is_same_class
    shifts = -np.diff(indices.astype(np.int64))
    return owners[:-1][is_link], owners[1:][is_link], shifts[is_link]


def _smallest_runs(x: np.ndarray) -> np.ndarray:
    """(2, n, runs): the smallest hashes of each row's runs, and the places where those start."""
    # Each pass joins two runs into one of twice the length.
    hashes = x.view(np.uint64)
    for span in 2 ** np.arange(_RUN.bit_length() - 1):
        scrambled = hashes ^ (hashes >> np.uint64(29))
        hashes = scrambled[:, :-span] * _MIXER + hashes[:, span:]
    # A run with few different values recurs by chance, so it does not count.
    is_new = (x[:, 2:] != x[:, 1:-1]) & (x[:, 2:] != x[:, :-2])
    variety = ndimage.uniform_filter1d(is_new, _RUN - 2, output="f", origin=1 - _RUN // 2)
    hashes[variety[:, : hashes.shape[1]] < 0.75] = _NO_RUN
    indices = np.argpartition(hashes, _RUNS_PER_ROW, axis=1)[:, :_RUNS_PER_ROW]
    return np.stack([np.take_along_axis(hashes, indices, axis=1), indices.astype(np.uint64)])
