"""Each row's identity, and its place in an order that depends on content alone."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
from scipy import sparse

from keras_dbc.data.columns import Column
from keras_dbc.utils.aliases import Matrix
from keras_dbc.utils.budget import BUDGET, in_steps
from keras_dbc.utils.caches import Cache
from keras_dbc.utils.sorting import distinct_values

# The constants of the SplitMix64 generator, which spread a number's bits evenly.
_LABEL_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MIXING_MULTIPLIERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))
_SKETCH_ROWS = 32

# A stream is scanned batch by batch, so the coefficients are kept: for its inputs and its targets.
_COEFFICIENTS = Cache(limit=2)


class Identity(NamedTuple):
    """Identifies a set of rows.

    Attributes:
        fingerprint: It is equal for equal sets.
        sketch: The rows' smallest hashes. Sets that overlap share most of them.
    """

    fingerprint: str
    sketch: list[str]

    @classmethod
    def of(cls, hashes: np.ndarray) -> "Identity":
        distinct = distinct_values(hashes)
        sketch = [f"{hash_:016x}"[:12] for hash_ in distinct[:_SKETCH_ROWS].tolist()]
        fingerprint = hashlib.sha256(distinct.tobytes()).hexdigest()[:16]
        return cls(fingerprint, sketch)


def _text_code(text: str | bytes) -> int:
    encoded = text.encode(errors="replace") if isinstance(text, str) else text
    return int.from_bytes(hashlib.blake2b(encoded, digest_size=6).digest())


def flatten(leaves: Sequence[np.ndarray]) -> np.ndarray:
    """All inputs of each row side by side, as a new float64 matrix. Text becomes a hash."""
    codes = np.vectorize(_text_code, otypes=[float])
    leaves = [codes(leaf) if leaf.dtype.kind == "O" else leaf for leaf in leaves]
    flat = [leaf.reshape(len(leaf), math.prod(leaf.shape[1:])) for leaf in leaves]
    return np.concatenate(flat, axis=1, dtype=np.float64)


def _coefficients(n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """An odd multiplier for each half of each float64, and a direction to project rows on."""
    bits = np.random.PCG64(0).random_raw(3 * n_features)
    multipliers = bits[n_features:] | np.uint64(1)
    direction = bits[:n_features] / 2.0**64 - 0.5
    return multipliers, direction


def rounded(leaf: Matrix) -> Matrix:
    """As Keras feeds it to a model, which is in float32 unless `floatx` is float64."""
    is_rounded = leaf.dtype == np.float64 and keras.config.floatx() != "float64"
    return leaf.astype(np.float32) if is_rounded else leaf


def scan(columns: Sequence[Column], as_fed: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each row's hash, and its position, which is NaN or infinite if one of its values is.

    The position is a fixed projection of the row. Sorting by it, unlike by the hash, gives the
    same order when the features are rescaled or stored in another precision. With `as_fed`, the
    rows are `rounded` first.
    """
    n_features = sum(column.width for column in columns)
    multipliers, direction = _COEFFICIENTS.get(n_features, lambda: _coefficients(n_features))
    if len(columns) == 1 and columns[0].matrix is not None:
        matrix = rounded(columns[0].matrix) if as_fed else columns[0].matrix
        return _sparse_hashes(matrix, multipliers), matrix @ direction

    def read(rows: slice) -> tuple[slice, np.ndarray, np.ndarray]:
        leaves = [column.take(rows) for column in columns]
        flat = np.ascontiguousarray(flatten(list(map(rounded, leaves)) if as_fed else leaves))
        hashes = np.einsum("ij,j->i", flat.view(np.uint32), multipliers)
        return rows, hashes, np.einsum("ij,j->i", flat, direction)

    n_rows = len(columns[0])
    hashes = np.empty(n_rows, np.uint64)
    positions = np.empty(n_rows)
    for rows, step_hashes, step_positions in in_steps(read, n_rows, n_features, BUDGET.cache):
        hashes[rows] = step_hashes
        positions[rows] = step_positions
    return hashes, positions


def with_labels(hashes: np.ndarray, labels: np.ndarray | int) -> np.ndarray:
    """Hashes of the rows and their labels together, evenly spread."""
    hashes = hashes + np.asarray(labels).astype(np.uint64) * _LABEL_MULTIPLIER
    for multiplier in _MIXING_MULTIPLIERS:
        hashes = (hashes ^ (hashes >> np.uint64(31))) * multiplier
    return hashes


def _sparse_hashes(matrix: sparse.csr_array, multipliers: np.ndarray) -> np.ndarray:
    """The hashes of the dense rows, to which zeros add nothing."""
    halves = matrix.data.astype(np.float64).view(np.uint32).reshape(-1, 2)
    terms = np.einsum("ij,ij->i", halves, multipliers.reshape(-1, 2)[matrix.indices])
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
    return np.diff(running[matrix.indptr])
