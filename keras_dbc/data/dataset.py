"""Labelled rows, in an order that depends on their content alone."""

import functools
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_dbc.data.columns import Column

_SCAN_VALUES = 2**17  # per step of a scan: small enough to stay in the CPU's cache


@dataclass(frozen=True)
class Dataset:
    """Inputs and labels. The inputs are read on demand and never copied whole.

    Attributes:
        structure: The nesting of the inputs: a list or dict of zeros, or a bare zero.
        columns: One per input array.
        labels: (N,) class of each row.
        order: The usable rows, by class and then by content. Repeats of a row are left out, so
            any shuffle or repetition of the same data gives the same sequence.
        source_rows: (N,) each row's number in what the user passed.
        label_width: The length of a one-hot label, or 1.
        fingerprint: Equal for equal data.
    """

    structure: Any
    columns: Sequence[Column]
    labels: np.ndarray
    order: np.ndarray
    source_rows: np.ndarray
    label_width: int
    fingerprint: str

    @classmethod
    def build(
        cls,
        structure: Any,
        columns: Sequence[Column],
        labels: np.ndarray,
        usable: np.ndarray,
        source_rows: np.ndarray,
        label_width: int,
    ) -> "Dataset":
        hashes, positions = scan(columns, labels, usable)
        rows = np.flatnonzero(usable)
        distinct, first = np.unique(hashes[rows], return_index=True)
        rows = rows[first]
        order = rows[np.lexsort((positions[rows], labels[rows]))]
        classes = np.unique(labels[order])
        if len(classes) < 2:
            found = f"only one class ({classes[0]})" if len(classes) else "no usable rows"
            raise ValueError(
                f"The data has {found}. A decision boundary lies between classes. "
                "Pass data with at least two classes."
            )
        fingerprint = hashlib.sha256(distinct.tobytes()).hexdigest()[:16]
        return cls(structure, columns, labels, order, source_rows, label_width, fingerprint)

    @functools.cached_property
    def members(self) -> dict[int, np.ndarray]:
        """The usable rows of each class."""
        classes, starts = np.unique(self.labels[self.order], return_index=True)
        return dict(zip(classes.tolist(), np.split(self.order, starts[1:]), strict=True))

    @property
    def n_features(self) -> int:
        return sum(math.prod(column.shape[1:]) for column in self.columns)

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """(height, width, channels) if the one input looks like a channels-last image."""
        shape = self.columns[0].shape[1:]
        if len(self.columns) > 1:
            return None
        if len(shape) == 2 and shape[0] == shape[1]:
            shape = (*shape, 1)
        if len(shape) == 3 and shape[2] in (1, 3, 4) and min(shape[:2]) >= 8:
            return shape[0], shape[1], shape[2]
        return None

    def take(self, rows: np.ndarray) -> list[np.ndarray]:
        return [column.take(rows) for column in self.columns]

    def flat(self, rows: np.ndarray) -> np.ndarray:
        return flatten(self.take(rows))

    def pack(self, leaves: Sequence[Any]) -> Any:
        return keras.tree.pack_sequence_as(self.structure, list(leaves))


def flatten(leaves: Sequence[np.ndarray]) -> np.ndarray:
    """All inputs of each row side by side, as a new float64 matrix."""
    flat = [leaf.reshape(len(leaf), math.prod(leaf.shape[1:])) for leaf in leaves]
    return np.concatenate(flat, axis=1, dtype=np.float64)


@functools.lru_cache(maxsize=2)
def _coefficients(n_features: int) -> tuple[np.ndarray, np.ndarray]:
    bits = np.random.PCG64(0).random_raw(3 * n_features)
    return bits[n_features:] | np.uint64(1), bits[:n_features] / 2.0**64 - 0.5


def scan(
    columns: Sequence[Column], labels: np.ndarray, usable: np.ndarray, first_row: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Check that usable rows are finite, and return each row's hash and position.

    The position is a fixed projection of the row. Sorting by it, unlike by the hash, gives the
    same order when the features are rescaled or stored in another precision.
    """
    n_features = sum(math.prod(column.shape[1:]) for column in columns)
    multipliers, direction = _coefficients(n_features)
    hashes, positions = np.empty(len(labels), np.uint64), np.empty(len(labels))
    step = max(1, _SCAN_VALUES // max(1, n_features))
    for start in range(0, len(labels), step):
        rows = slice(start, start + step)
        flat = np.ascontiguousarray(flatten([column.take(rows) for column in columns]))
        hashes[rows] = np.einsum("ij,j->i", flat.view(np.uint32), multipliers)
        positions[rows] = np.einsum("ij,j->i", flat, direction)
    bad = np.flatnonzero(usable & ~np.isfinite(positions))
    if len(bad):
        raise ValueError(
            f"Row {first_row + bad[0]} of x holds a NaN or infinite value, so no segment can be "
            "drawn to it. Impute or drop such values."
        )
    hashes += labels.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # spread the bits evenly
        hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(multiplier)
    return hashes, positions
