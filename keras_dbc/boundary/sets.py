"""Step 1: which segments to search. They come from the seed and the data, never from a model.

Global DBC takes pairs of rows a and b from two classes. Local DBC makes a set of each pair: the
segments from a to b and to b's k nearest neighbours in its own class. A set may have spare
rows, which take the place of those that the model predicts wrongly.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.data.neighbors import nearest
from keras_dbc.utils.errors import warn
from keras_dbc.utils.seeds import Seed

_MAX_BEND_PAIRS = 256
_SPARE_ANCHORS = 2
_SPARES_PER_NEIGHBOR = 2  # So a set needs a third of its rows to be predicted rightly.


@dataclass(frozen=True)
class LocalSets:
    """P local sets, as rows of a `Dataset`.

    Attributes:
        anchors: (P,) the row a.
        neighbors: (P, k+1) the row b, then its neighbours in its class.
        spare_anchors: (P, A) other rows of a's class.
        spare_neighbors: (P, S) the next nearest, or −1 where the class has no more.
        classes: (2, P) the class of a, and that of b.
        bend_columns: (Q, 2) two columns of `neighbors` for each of the first Q sets. The segment to
            the midpoint of those rows is searched too.
        fingerprint: Equal for equal sets on equal data.
        data: The data's own fingerprint.
    """

    anchors: np.ndarray
    neighbors: np.ndarray
    spare_anchors: np.ndarray
    spare_neighbors: np.ndarray
    classes: np.ndarray
    bend_columns: np.ndarray
    fingerprint: str
    data: str


def draw_pairs(
    data: Dataset, n_pairs: int, seed: int, min_size: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """(2, P) rows a and b on either side of a boundary, and their (2, P) classes.

    The paper has two classes. With more, the ordered pairs of them are covered evenly. b comes only
    from classes of `min_size` rows or more.
    """
    rng = Seed.PAIRS.rng(seed)
    members = list(data.members.values())
    sizes = np.array([len(rows) for rows in members])

    # The classes stand in a ring. In each round, every one of them gives b once, and the class at a
    # new distance around the ring gives a.
    ring = rng.permutation(len(sizes))
    distances = 1 + rng.permutation(len(ring) - 1)
    large_enough = np.flatnonzero(sizes[ring] >= min_size)
    rounds, within_round = np.divmod(np.arange(n_pairs), len(large_enough))
    b_positions = large_enough[within_round]
    a_positions = (b_positions + distances[rounds % len(distances)]) % len(ring)
    class_indices = ring[np.stack([a_positions, b_positions])]
    class_indices[0] = data.task.rivals(class_indices[1], drawn=class_indices[0])

    starts = np.cumsum(sizes) - sizes
    picks = starts[class_indices] + rng.integers(sizes[class_indices])
    rows = np.concatenate(members)[picks]
    classes = np.array(list(data.members))[class_indices]
    return rows, classes


def draw_sets(
    data: Dataset, n_pairs: int, n_neighbors: int, seed: int, with_spares: bool = False
) -> LocalSets:
    """Draw `n_pairs` pairs, and add to each the nearest neighbours of its second row."""
    k = _fit_neighborhood(data, n_neighbors)
    pairs, classes = draw_pairs(data, n_pairs, seed, min_size=k + 1)
    anchors, b = pairs
    n_spares = _SPARES_PER_NEIGHBOR * (k + 1) if with_spares else 0
    neighbors = np.full((n_pairs, k + 1 + n_spares), -1)
    neighbors[:, 0] = b
    for label in np.unique(classes[1]).tolist():
        in_class = classes[1] == label
        members = data.members[label]
        n_found = min(k + n_spares, len(members) - 1)
        neighbors[in_class, 1 : 1 + n_found] = nearest(data.vectors, b[in_class], members, n_found)
    recipe = f"{data.fingerprint} {n_pairs} {k} {seed}" + (" spares" if with_spares else "")
    return LocalSets(
        anchors=anchors,
        neighbors=neighbors[:, : k + 1],
        spare_anchors=_draw_members(data, classes[0], _SPARE_ANCHORS if with_spares else 0, seed),
        spare_neighbors=neighbors[:, k + 1 :],
        classes=classes,
        bend_columns=_draw_bend_columns(min(n_pairs, _MAX_BEND_PAIRS), k + 1, seed),
        fingerprint=hashlib.sha256(recipe.encode()).hexdigest()[:16],
        data=data.fingerprint,
    )


def _draw_members(data: Dataset, classes: np.ndarray, n_each: int, seed: int) -> np.ndarray:
    """(P, n_each) rows of each of these classes."""
    rng = Seed.SPARE_ANCHORS.rng(seed)
    rows = np.empty((len(classes), n_each), int)
    for label in np.unique(classes).tolist():
        in_class = classes == label
        rows[in_class] = rng.choice(data.members[label], (in_class.sum(), n_each))
    return rows


def _draw_bend_columns(n_sets: int, n_columns: int, seed: int) -> np.ndarray:
    """Two different columns for each set."""
    rng = Seed.BEND.rng(seed)
    first = rng.integers(n_columns, size=n_sets)
    second = (first + rng.integers(1, n_columns, size=n_sets)) % n_columns
    return np.column_stack([first, second])


def _fit_neighborhood(data: Dataset, k: int) -> int:
    """Lower k if most classes are too small for it, and warn about any that are."""
    sizes = sorted(len(rows) for rows in data.members.values())
    typical = max(2, sizes[len(sizes) // 2])
    if sizes[-1] < 2:
        raise ValueError(
            "Every class has a single distinct row, so no row has a neighbour in its class. "
            'Pass more data. If y holds numbers, compile a loss such as "mse".'
        )
    if typical <= k:
        warn(
            f"n_neighbors={k} needs classes of {k + 1} distinct rows, and most are smaller. "
            f"Using n_neighbors={typical - 1}; pass that to silence this warning."
        )
        return typical - 1
    small = [label for label, rows in data.members.items() if len(rows) <= k]
    if small:
        warn(
            f"Classes {small[:10]} have fewer than the {k + 1} distinct rows that n_neighbors={k} "
            "needs, so they are measured as anchors only. Lower `n_neighbors` to measure them "
            "from both sides."
        )
    return k
