"""tf.data.Dataset, PyDataset and DataLoader, sampled into a `Dataset` in one pass."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_dbc.data import randomness
from keras_dbc.data.columns import Column, split_inputs
from keras_dbc.data.dataset import Dataset, scan
from keras_dbc.data.labels import LabelReader
from keras_dbc.data.pool import Pool
from keras_dbc.utils import checks

MAX_ROWS_READ = 2_000_000  # of a stream that does not tell its length
_ENDLESS_POOLS = 4  # pools' worth of rows to read from an endless stream that never repeats
_MIN_REPEATS = 2048


def _inherits(x: Any, library: str, name: str) -> bool:
    return any(c.__name__ == name and c.__module__.startswith(library) for c in type(x).__mro__)


def is_stream(x: Any) -> bool:
    return (
        isinstance(x, keras.utils.PyDataset)
        or _inherits(x, "tensorflow", "DatasetV2")
        or _inherits(x, "torch", "DataLoader")
        or isinstance(x, Iterator)
    )


def _open(stream: Any) -> tuple[Iterable[Any], str]:
    """The batches, and whether their number is "finite", "endless" or "unknown"."""
    if isinstance(stream, keras.utils.PyDataset):
        if stream.num_batches is None:
            return (stream[i] for i in itertools.count()), "endless"
        return (stream[i] for i in range(stream.num_batches)), "finite"
    if _inherits(stream, "tensorflow", "DatasetV2"):
        length = {-1: "endless", -2: "unknown"}.get(int(stream.cardinality()), "finite")
        return (stream if _is_batched(stream) else stream.batch(256)), length
    if _inherits(stream, "torch", "DataLoader"):
        if stream.persistent_workers:  # leave training's workers, and their seeds, unstarted
            stream = copy.copy(stream)
            vars(stream).update(persistent_workers=False, _iterator=None)
        return stream, "finite" if hasattr(stream.dataset, "__len__") else "unknown"
    raise ValueError(
        f"x is a one-shot {type(stream).__name__}: reading it would take its batches away from "
        "training. Pass a sample of the training data as arrays, as in DBCCallback(x, y), or "
        "use a keras.utils.PyDataset or tf.data.Dataset."
    )


def _is_batched(dataset: Any) -> bool:
    """Batches share their first dimension, and single rows mostly do not."""
    shapes = [spec.shape for spec in keras.tree.flatten(dataset.element_spec)]
    if any(shape.rank is None for shape in shapes):
        return True
    if any(shape.rank == 0 for shape in shapes):
        return False
    firsts = {shape[0] for shape in shapes}
    if None in firsts:
        return True
    return len(firsts) == 1 and any(shape.rank > 1 for shape in shapes)


def from_stream(
    stream: Any, output: int | str | None, output_names: Sequence[str], steps: int | None
) -> Dataset:
    batches, length = _open(stream)
    if length == "unknown" and steps:
        length = "endless"
    reader, pool, structure = LabelReader(output, output_names), None, None
    shapes: list[tuple[int, ...]] = []
    n_read = n_read_at_last_new = 0
    with randomness.preserved(stream):
        for step, batch in enumerate(batches, 1):
            if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
                raise ValueError(
                    f"The {type(stream).__name__} yields a {type(batch).__name__} with no labels. "
                    "Have it yield (inputs, labels) or (inputs, labels, sample_weight)."
                )
            x, y, weights = (*batch, None)[:3]
            structure, columns = split_inputs(x)
            leaves = [column.take(slice(None)) for column in columns]
            if not len(leaves[0]):
                continue
            shapes = _same_shapes(shapes, leaves)
            labels, usable = reader.read(y, weights, len(leaves[0]))
            hashes, _ = scan([Column(leaf) for leaf in leaves], labels, usable, n_read)
            pool = pool or Pool(leaves)
            for row in np.flatnonzero(usable).tolist():
                if pool.add(leaves, row, int(labels[row]), int(hashes[row]), n_read + row):
                    n_read_at_last_new = n_read + row
            n_read += len(labels)
            if length == "endless" and step >= (steps or 0):
                repeating = n_read - n_read_at_last_new > max(n_read_at_last_new, _MIN_REPEATS)
                if repeating or n_read >= _ENDLESS_POOLS * pool.capacity:
                    break
            if length == "unknown" and n_read >= MAX_ROWS_READ:
                checks.warn(
                    f"The data set had not ended after {n_read:,} rows, so only those were "
                    "sampled. To choose the rows, pass a finite data set."
                )
                break
    if pool is None:
        raise ValueError(f"The {type(stream).__name__} is empty. Pass data with two classes.")
    reader.finish()
    leaves, labels, filled, source_rows = pool.contents()
    columns = [Column(leaf) for leaf in leaves]
    return Dataset.build(structure, columns, labels, filled, source_rows, reader.width)


def _same_shapes(known: list[tuple[int, ...]], leaves: list[np.ndarray]) -> list[tuple[int, ...]]:
    shapes = [leaf.shape[1:] for leaf in leaves]
    if known and shapes != known:
        raise ValueError(
            f"Rows have shape {known} in one batch and {shapes} in another, so no segment joins "
            "them. Pad or resize every batch to one shape."
        )
    return shapes
