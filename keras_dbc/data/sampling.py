"""Batches, as they come, sampled into a `Dataset`."""

from typing import Any

import numpy as np
from scipy import sparse

from keras_dbc.data.columns import Column, split_inputs
from keras_dbc.data.dataset import Dataset, RowFacts
from keras_dbc.data.hashing import scan, with_labels
from keras_dbc.data.labels import LabelFormat, LabelReader
from keras_dbc.data.pool import Pool, Row
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.convert import concatenate_padded

_ENDLESS_POOLS = 4  # pools' worth of rows to read from an endless stream that never repeats
_MIN_REPEATS = 2048  # rows with nothing new among them, before a stream counts as repeating


class Sampler:
    """Copies rows from the batches that it is given. `source` names their container."""

    def __init__(self, label_format: LabelFormat, source: str) -> None:
        self._reader, self._source = LabelReader(label_format), source
        self._pool: Pool | None = None
        self._structure: Any = None
        self._first: list[Column] = []
        self.n_read = self._last_new_row = 0

    def add(self, batch: Any) -> None:
        x, y, weights = unpack(batch, self._source)
        structure, columns = split_inputs(x)
        if not len(columns[0]):
            return
        leaves = [c.take(slice(None)) if c.matrix is None else c.matrix for c in columns]
        if self._pool is None:
            self._structure, self._first = structure, columns
            self._pool = Pool(sum(map(_bytes_per_row, leaves)))
        self._check_shapes(columns)
        labels, weights = self._reader.read(y, weights, len(columns[0]))
        peers = self._reader.task(labels).peers(labels)
        hashes = with_labels(scan(columns)[0], labels).tolist()
        for i in np.flatnonzero(weights).tolist():
            if self._pool.wants(int(peers[i]), hashes[i], weights[i]):
                self._last_new_row = self.n_read + i
                copies = [leaf[i : i + 1].copy() for leaf in leaves]
                self._pool.add(
                    Row(copies, int(labels[i]), self._last_new_row, weights[i]),
                    int(peers[i]),
                    hashes[i],
                )
        self.n_read += len(labels)

    def _check_shapes(self, columns: list[Column]) -> None:
        """Sequences may differ in length, and are padded. Nothing else may differ."""
        known, shapes = ([c.shape[1:] for c in side] for side in (self._first, columns))
        if [(len(s), s[1:]) for s in known] != [(len(s), s[1:]) for s in shapes]:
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
        rows, self._pool = _within_the_limit(self._pool.rows), None
        labels, counts, places = np.array([(r.label, r.count, r.source_row) for r in rows]).T
        weights = np.array([row.weight / row.count for row in rows])
        if several_passes:  # the rarest row tells how many there were
            counts = np.rint(counts / counts.min()).astype(np.int64)
        columns = [_joined([row.leaves.pop(0) for row in rows], first) for first in self._first]
        facts = RowFacts(
            labels, counts, weights * counts, places, self._reader.task(labels), self._reader.width
        )
        return Dataset.build(self._structure, columns, facts)


def unpack(batch: Any, source: str) -> tuple[Any, Any, Any]:
    """A batch's inputs, labels and weights."""
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError(
            f"The {source} yields a {type(batch).__name__} with no labels. "
            "Have it yield (inputs, labels) or (inputs, labels, sample_weight)."
        )
    return batch[0], batch[1], batch[2] if len(batch) == 3 else None


def _within_the_limit(by_hash: dict[int, Row]) -> list[Row]:
    """Rows are padded to the longest, so the longest are left out until the rest fit."""
    rows = [by_hash[key] for key in sorted(by_hash)]
    sizes = np.array([sum(x.nbytes for x in row.leaves if not sparse.issparse(x)) for row in rows])
    by_size = np.argsort(sizes, kind="stable")
    n_fitting = np.count_nonzero(sizes[by_size] * np.arange(1, len(rows) + 1) <= BUDGET.limit)
    kept = {id(rows[i]) for i in by_size[: max(n_fitting, BUDGET.pool_rows(sizes.max()))]}
    return [row for row in by_hash.values() if id(row) in kept]


def _bytes_per_row(leaf: Any) -> int:
    total = leaf.data.nbytes + leaf.indices.nbytes if sparse.issparse(leaf) else leaf.nbytes
    return total // leaf.shape[0]


def _joined(parts: list[Any], like: Column) -> Column:
    if like.matrix is None:
        return Column(concatenate_padded(parts), like.name, ragged=like.is_ragged)
    column = Column(sparse.vstack(parts), like.name)
    column.shape = (len(column), *like.shape[1:])
    return column
