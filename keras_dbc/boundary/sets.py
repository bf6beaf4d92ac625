"""Which segments to search. All of it comes from the seed and the data, never from a model."""

import hashlib
from dataclasses import dataclass

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.neighbors.exact import nearest
from keras_dbc.utils import checks

_MAX_BEND_PAIRS = 256


@dataclass(frozen=True)
class LocalSets:
    """P local sets, as rows of a `Dataset`.

    Attributes:
        anchors: (P,) the row a.
        neighbors: (P, k+1) the row b, then its neighbours in its class.
        bend_pairs: (Q, 3) for the first Q sets, the set and two columns of `neighbors`.
            The segment to their midpoint is searched too.
        fingerprint: Equal for equal sets on equal data.
    """

    anchors: np.ndarray
    neighbors: np.ndarray
    bend_pairs: np.ndarray
    fingerprint: str


def auto_pairs(data: Dataset) -> int:
    """The number of sets to measure in every epoch. An epoch's cost grows with the rows."""
    n_rows = len(data.order)
    if n_rows >= 8192 or data.n_features <= 1024:
        return int(np.clip(n_rows // 2000, 64, 512))
    return max(16, n_rows // 128)


def draw_pairs(
    data: Dataset, n_pairs: int, seed: int, min_size: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Draw rows a and b of different classes, covering ordered class pairs evenly.

    b comes only from classes of at least `min_size` rows.
    """
    rng = np.random.default_rng(seed)
    sizes = np.array([len(rows) for rows in data.members.values()])
    starts, n_classes = np.cumsum(sizes) - sizes, len(sizes)
    ring = rng.permutation(n_classes)
    targets = np.flatnonzero(sizes[ring] >= min_size)
    # Each round takes every target once, with the class a new distance away around the ring.
    round_, turn = np.divmod(np.arange(n_pairs), len(targets))
    distance = 1 + rng.permutation(n_classes - 1)[round_ % (n_classes - 1)]
    classes = ring[np.stack([(targets[turn] + distance) % n_classes, targets[turn]])]
    a, b = data.order[starts[classes] + rng.integers(sizes[classes])]
    return a, b


def draw_sets(data: Dataset, n_pairs: int | str, n_neighbors: int, seed: int) -> LocalSets:
    n_pairs = auto_pairs(data) if isinstance(n_pairs, str) else int(n_pairs)
    k = _fit_neighborhood(data, n_neighbors)
    anchors, b = draw_pairs(data, n_pairs, seed, k + 1)
    neighbors = np.repeat(b[:, None], k + 1, axis=1)
    for label in np.unique(data.labels[b]).tolist():
        sets = data.labels[b] == label
        neighbors[sets, 1:] = nearest(data, b[sets], data.members[label], k)
    rng = np.random.default_rng([seed, 1])
    sets = np.arange(min(n_pairs, _MAX_BEND_PAIRS))
    first = rng.integers(k + 1, size=len(sets))
    second = (first + rng.integers(1, k + 1, size=len(sets))) % (k + 1)
    recipe = f"{data.fingerprint} {n_pairs} {k} {seed}"
    fingerprint = hashlib.sha256(recipe.encode()).hexdigest()[:16]
    return LocalSets(anchors, neighbors, np.stack([sets, first, second], axis=1), fingerprint)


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
        checks.warn(
            f"n_neighbors={k} needs classes of {k + 1} distinct rows, and most are smaller. "
            f"Using n_neighbors={typical - 1}; pass that to silence this warning."
        )
        return typical - 1
    small = [label for label, rows in data.members.items() if len(rows) <= k]
    if small:
        checks.warn(
            f"Classes {small[:10]} have fewer than the {k + 1} distinct rows that n_neighbors={k} "
            "needs, so they are measured as anchors only. Lower `n_neighbors` to measure them "
            "from both sides."
        )
    return k


def gram_matrices(leaves: list[np.ndarray], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """G = DDᵀ in float64 for each set, with D the rows b − a. `a` is (P,) and `b` is (P, m)."""
    gram = np.zeros((*b.shape, b.shape[1]))
    for leaf in leaves:
        flat = leaf.reshape(len(leaf), -1)
        step = max(1, 2**18 // (b.shape[1] * flat.shape[1]))
        for start in range(0, len(a), step):
            sets = slice(start, start + step)
            d = np.subtract(flat[b[sets]], flat[a[sets], None], dtype=np.float64)
            gram[sets] += d @ d.transpose(0, 2, 1)
    return gram
