"""Which segments to search. All of it comes from the seed and the data, never from a model."""

import hashlib
from dataclasses import dataclass

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.neighbors.exact import nearest
from keras_dbc.utils.errors import warn
from keras_dbc.utils.seeds import Seed

_MAX_BEND_PAIRS = 256


@dataclass(frozen=True)
class LocalSets:
    """P local sets, as rows of a `Dataset`.

    Attributes:
        anchors: (P,) the row a.
        neighbors: (P, k+1) the row b, then its neighbours in its class.
        classes: (2, P) the class of a, and that of b.
        bend_pairs: (Q, 3) for the first Q sets, the set and two columns of `neighbors`.
            The segment to their midpoint is searched too.
        fingerprint: Equal for equal sets on equal data.
        data: The data's own fingerprint.
    """

    anchors: np.ndarray
    neighbors: np.ndarray
    classes: np.ndarray
    bend_pairs: np.ndarray
    fingerprint: str
    data: str


def draw_pairs(
    data: Dataset, n_pairs: int, seed: int, min_size: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """(2, P) rows a and b on either side of a boundary, and their (2, P) classes.

    Ordered class pairs are covered evenly. b comes only from classes of `min_size` rows or more.
    """
    rng = Seed.PAIRS.rng(seed)
    members = list(data.members.values())
    sizes = np.array([len(rows) for rows in members])
    ring = rng.permutation(len(sizes))
    targets = np.flatnonzero(sizes[ring] >= min_size)
    # Each round takes every target once, with the class a new distance away around the ring.
    round_, turn = np.divmod(np.arange(n_pairs), len(targets))
    distance = 1 + rng.permutation(len(ring) - 1)[round_ % (len(ring) - 1)]
    places = ring[np.stack([(targets[turn] + distance) % len(ring), targets[turn]])]
    if data.tags is not None:  # the only rival is the other side of the same tag
        places[0] = places[1] ^ 1
    starts = np.cumsum(sizes) - sizes
    rows = np.concatenate(members)[starts[places] + rng.integers(sizes[places])]
    return rows, np.array(list(data.members))[places]


def draw_sets(data: Dataset, n_pairs: int, n_neighbors: int, seed: int) -> LocalSets:
    k = _fit_neighborhood(data, n_neighbors)
    (anchors, b), classes = draw_pairs(data, n_pairs, seed, k + 1)
    neighbors = np.repeat(b[:, None], k + 1, axis=1)
    for label in np.unique(classes[1]).tolist():
        sets = classes[1] == label
        neighbors[sets, 1:] = nearest(data.vectors, b[sets], data.members[label], k)
    rng = Seed.BEND.rng(seed)
    sets = np.arange(min(n_pairs, _MAX_BEND_PAIRS))
    first = rng.integers(k + 1, size=len(sets))
    second = (first + rng.integers(1, k + 1, size=len(sets))) % (k + 1)
    recipe = f"{data.fingerprint} {n_pairs} {k} {seed}"
    fingerprint = hashlib.sha256(recipe.encode()).hexdigest()[:16]
    bend_pairs = np.stack([sets, first, second], axis=1)
    return LocalSets(anchors, neighbors, classes, bend_pairs, fingerprint, data.fingerprint)


def _fit_neighborhood(data: Dataset, k: int) -> int:
    """Lower k if most classes are too small for it, and warn about any that are."""
    sizes = sorted(len(rows) for rows in data.members.values())
    typical = max(2, sizes[len(sizes) // 2])
    if sizes[-1] < 2:
        raise ValueError(
            "Every class has a single distinct row, so no row has a neighbour in its class. "
            "Pass more data. If y holds regression targets, DBC does not apply."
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
