"""Samples batches, as they come, into a `Dataset`."""

import keras
import numpy as np
from scipy import sparse

from keras_dbc.data.columns import Column, split_inputs
from keras_dbc.data.dataset import Dataset, RowLabels
from keras_dbc.data.hashing import rounded, scan, with_labels
from keras_dbc.data.label_format import LabelFormat
from keras_dbc.data.labels import LabelReader
from keras_dbc.data.pool import Pool, Row
from keras_dbc.utils.aliases import Matrix, Nested
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.convert import concatenate_padded

_ENDLESS_POOLS = 4  # An endless stream that never repeats is read for this many pools' worth.
_MIN_REPEATS = 2048  # A stream counts as repeating after this many rows with nothing new.


class Sampler:
    """Copies rows from the batches that it is given. `source` names their container.

    Floats are rounded as Keras rounds them, so a stream has the same rows inside `fit` and outside.
    """

    def __init__(self, label_format: LabelFormat, source: str) -> None:
        self._reader = LabelReader(label_format)
        self._source = source
        self._pool: Pool | None = None
        self._structure: Nested = None
        self._first: list[Column] = []
        self._last_new_row = 0
        self.n_read = 0

    def add(self, batch: Nested) -> None:
        x, y, weights = unpack(batch, self._source)
        structure, columns = split_inputs(x)
        if not len(columns[0]):
            return
        leaves = [rounded(_all_rows(column)) for column in columns]
        if self._pool is None:
            self._structure = structure
            self._first = columns
            self._pool = Pool(sum(map(_bytes_per_row, leaves)))
        self._check_shapes(columns)
        labels, weights = self._reader.read(as_arrays(y, as_fed=True), weights, len(columns[0]))
        label_groups = self._reader.task(labels).label_groups(labels)
        input_hashes, _ = scan(columns, as_fed=True)
        hashes = with_labels(input_hashes, labels).tolist()
        for i in np.flatnonzero(weights).tolist():
            pool_label = int(label_groups[i])
            if self._pool.wants(pool_label, hashes[i], weights[i]):
                self._last_new_row = self.n_read + i
                copies = [leaf[i : i + 1].copy() for leaf in leaves]
                row = Row(copies, int(labels[i]), self._last_new_row, weights[i])
                self._pool.add(row, pool_label, hashes[i])
        self.n_read += len(labels)

    def _check_shapes(self, columns: list[Column]) -> None:
        """Sequences may differ in length, and are padded. Nothing else may differ."""
        known = [column.shape[1:] for column in self._first]
        shapes = [column.shape[1:] for column in columns]
        if _without_lengths(known) != _without_lengths(shapes):
            raise ValueError(
                f"Rows have shape {known} in one batch and {shapes} in another, so no segment "
                "joins them. Pad or resize every batch to one shape."
            )

    @property
    def has_seen_enough(self) -> bool:
        """Whether an endless stream only repeats itself now, or has filled the pool many times."""
        repeating = self.n_read - self._last_new_row > max(self._last_new_row, _MIN_REPEATS)
        full = self._pool is not None and self.n_read >= _ENDLESS_POOLS * self._pool.capacity
        return repeating or full

    def dataset(self, several_passes: bool = False) -> Dataset:
        """The sample. This uses the sampler up."""
        if self._pool is None or not self._pool.rows:
            raise ValueError(
                f"The {self._source} is empty, or has no usable rows. Pass data with two classes."
            )
        rows = _within_the_limit(self._pool.rows)
        self._pool = None
        labels = np.array([row.label for row in rows])
        counts = np.array([row.count for row in rows])
        mean_weights = np.array([row.weight / row.count for row in rows])
        if several_passes:
            # The count of the rarest row tells how many passes there were.
            counts = np.rint(counts / counts.min()).astype(np.int64)
        columns = []
        for first in self._first:
            # The rows let go of their arrays, so that each is freed once it has been copied.
            parts = [row.leaves.pop(0) for row in rows]
            columns.append(_joined(parts, first))
        facts = RowLabels(
            labels=labels,
            counts=counts,
            weights=mean_weights * counts,
            ids=np.array([row.id for row in rows]),
            task=self._reader.task(labels),
            label_width=self._reader.width,
        )
        return Dataset.build(self._structure, columns, facts)


def unpack(batch: Nested, source: str) -> tuple[Nested, Nested, Nested]:
    """A batch's inputs, labels and weights."""
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError(
            f"The batches of the {source} have no labels. "
            "Have it yield (inputs, labels) or (inputs, labels, sample_weight)."
        )
    weights = batch[2] if len(batch) == 3 else None
    return batch[0], batch[1], weights


def as_arrays(values: Nested, as_fed: bool = False) -> Nested:
    """Targets or weights in NumPy, nested as they came."""
    structure, columns = split_inputs(values, "y")
    leaves = [column.take(slice(None)) for column in columns]
    return keras.tree.pack_sequence_as(structure, list(map(rounded, leaves)) if as_fed else leaves)


def _all_rows(column: Column) -> Matrix:
    return column.take(slice(None)) if column.matrix is None else column.matrix


def _without_lengths(row_shapes: list[tuple[int, ...]]) -> list[tuple[int, tuple[int, ...]]]:
    """Each shape's rank, and its sizes after the first."""
    return [(len(shape), shape[1:]) for shape in row_shapes]


def _dense_bytes(row: Row) -> int:
    return sum(leaf.nbytes for leaf in row.leaves if not sparse.issparse(leaf))


def _within_the_limit(by_hash: dict[int, Row]) -> list[Row]:
    """Rows are padded to the longest, so the longest are left out until the rest fit."""
    rows = [by_hash[key] for key in sorted(by_hash)]
    sizes = np.array([_dense_bytes(row) for row in rows])
    by_size = np.argsort(sizes, kind="stable")
    padded_totals = sizes[by_size] * np.arange(1, len(rows) + 1)
    n_fitting = np.count_nonzero(padded_totals <= BUDGET.limit)
    n_kept = max(n_fitting, BUDGET.pool_rows(sizes.max()))
    kept = {id(rows[i]) for i in by_size[:n_kept]}
    return [row for row in by_hash.values() if id(row) in kept]


def _bytes_per_row(leaf: Matrix) -> int:
    total = leaf.data.nbytes + leaf.indices.nbytes if sparse.issparse(leaf) else leaf.nbytes
    return total // leaf.shape[0]


def _joined(parts: list[Matrix], like: Column) -> Column:
    if like.matrix is None:
        return Column(concatenate_padded(parts), like.name, ragged=like.is_ragged)
    column = Column(sparse.vstack(parts), like.name)
    column.shape = (len(column), *like.shape[1:])
    return column
