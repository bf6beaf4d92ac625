"""The batches that `fit` takes, in its order."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.data.hashing import flatten
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.convert import concatenate_padded, is_ragged, to_numpy
from keras_dbc.utils.errors import NoFoldsError

Shapes = tuple[tuple[int, ...], ...]
"""That of one row, for each array of a batch."""


class BatchLog:
    """It has a hash of each row and, if it `keeps_rows`, a copy.

    Attributes:
        nesting: That of `(x, y)` or `(x, y, sample_weight)`.
        dtypes: Those of the first batch's arrays.
        sizes, shapes: Of each batch.
    """

    def __init__(self, keeps_rows: bool, dtypes: Sequence[np.dtype] = ()) -> None:
        self._keeps_rows = keeps_rows
        self._hashes: list[np.ndarray] = []
        self._kept: list[list[np.ndarray]] = []
        self._waiting: list[list[np.ndarray]] = []  # Small batches are hashed together.
        self._waiting_bytes = 0
        self.nesting: Nested = None
        self.dtypes = dtypes
        self.sizes: list[int] = []
        self.shapes: list[Shapes] = []
        self.n_rows = 0
        self.n_bytes = 0

    def add(self, batch: Nested) -> None:
        parts = tuple(part for part in batch if part is not None)
        leaves = [to_numpy(leaf) for leaf in keras.tree.flatten(parts)]
        if self.nesting is None:
            if any(map(is_ragged, keras.tree.flatten(parts[1:]))):
                raise NoFoldsError("the targets are ragged. Pad them, and mask the padding")
            self.nesting = keras.tree.map_structure(lambda _: 0, parts)
            self.dtypes = self.dtypes or [_table_dtype(leaf) for leaf in leaves]
        # These are copies, since a stream may fill the same memory again.
        leaves = [np.array(leaf, dtype) for leaf, dtype in zip(leaves, self.dtypes, strict=True)]
        shapes = tuple(leaf.shape[1:] for leaf in leaves)
        if self.shapes and shapes != self.shapes[-1]:
            _require_only_lengths_differ(self.shapes[-1], shapes)
            self._hash_waiting()
        n_bytes = sum(leaf.nbytes for leaf in leaves)
        self.sizes.append(len(leaves[0]))
        self.shapes.append(shapes)
        self.n_rows += len(leaves[0])
        self.n_bytes += n_bytes
        self._waiting.append(leaves)
        self._waiting_bytes += n_bytes
        if self._waiting_bytes > BUDGET.cache:
            self._hash_waiting()

    def _hash_waiting(self) -> None:
        if self._waiting:
            leaves = [np.concatenate(parts) for parts in zip(*self._waiting, strict=True)]
            self._hashes.append(row_hashes(leaves))
            if self._keeps_rows:
                self._kept.append(leaves)
        self._waiting = []
        self._waiting_bytes = 0

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        """Ask only once the last batch is in."""
        self._hash_waiting()
        return np.concatenate([np.zeros(0, np.uint64), *self._hashes])

    @functools.cached_property
    def leaves(self) -> list[np.ndarray]:
        """All the rows as one batch, padded with zeros. Ask only once the last batch is in."""
        self._hash_waiting()
        by_leaf = [list(parts) for parts in zip(*self._kept, strict=True)]
        self._kept = []
        return [concatenate_padded(parts) for parts in by_leaf]

    @property
    def batch_size(self) -> int:
        return max(self.sizes)

    @property
    def has_one_shape(self) -> bool:
        return len(set(self.shapes)) <= 1


class FirstEpoch(NamedTuple):
    """A stream's rows that the folds split, and the most that its other epochs may add to them."""

    batches: BatchLog
    n_spare: int

    def is_other_part_of(self, other: "FirstEpoch") -> bool:
        """Whether their rows differ, and only as by a dropped remainder or a short epoch."""
        if list(self.batches.dtypes) != list(other.batches.dtypes):
            return False
        is_shared = np.isin(self.batches.hashes, other.batches.hashes)
        is_known = np.isin(other.batches.hashes, self.batches.hashes)
        differ_little = np.sum(~is_shared) <= other.n_spare and np.sum(~is_known) <= self.n_spare
        are_equal = is_shared.all() and is_known.all()
        return bool(is_shared.any() and differ_little and not are_equal)


def _table_dtype(leaf: np.ndarray) -> np.dtype:
    return np.dtype(object) if leaf.dtype.kind in "SUT" else leaf.dtype


def _require_only_lengths_differ(first: Shapes, second: Shapes) -> None:
    if [shape[1:] for shape in first] != [shape[1:] for shape in second]:
        raise NoFoldsError("the batches differ in more than their rows' length. Resize them first")


def row_hashes(leaves: Sequence[np.ndarray]) -> np.ndarray:
    """Equal for equal rows of equal dtypes, however many zeros pad them."""
    hashes = np.zeros(len(leaves[0]), np.uint64)
    for index, leaf in enumerate(leaves):
        flat = flatten([leaf]) if leaf.dtype.kind == "O" else leaf.reshape(len(leaf), -1)
        words = np.ascontiguousarray(flat).view(f"uint{8 * min(flat.itemsize, 4)}")
        multipliers = np.random.PCG64(index).random_raw(words.shape[1]) | np.uint64(1)
        hashes += np.einsum("ij,j->i", words, multipliers)
    return hashes
