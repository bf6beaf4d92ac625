"""Reads any container of batches that `fit` takes, without disturbing training."""

import itertools
import sys
from collections.abc import Generator, Iterable, Iterator
from typing import Literal

import keras

from keras_dbc.backends import keras_internals, pipelines
from keras_dbc.utils import randomness
from keras_dbc.utils.aliases import FitData, Nested, Stream
from keras_dbc.utils.convert import library_of

Length = Literal["finite", "endless", "unknown"]
Batches = Generator[Nested, None, None]
"""Close it after use, which puts the random generators back."""

_BATCH_SIZE = 256  # A tf.data.Dataset of single rows is read in batches of this size.
_TF_CARDINALITIES: dict[int, Length] = {-1: "endless", -2: "unknown"}


def is_stream(x: FitData) -> bool:
    """Whether it gives batches, as opposed to holding all its rows in arrays."""
    if isinstance(x, keras.utils.PyDataset):
        return True
    return not (_is_array(x) or isinstance(x, list | tuple | dict))


def _is_array(x: object) -> bool:
    if hasattr(x, "__array__") or hasattr(x, "nnz") or keras.ops.is_tensor(x):
        return True
    return hasattr(x, "dtype") and hasattr(x, "shape")


def name_of(x: FitData) -> str:
    """Its type as the user knows it. Each step of a tf.data pipeline has a private class."""
    return "tf.data.Dataset" if _is_tf_dataset(x) else type(x).__name__


def _is_tf_dataset(x: object) -> bool:
    return callable(getattr(x, "cardinality", None))


def may_be_one_shot(stream: Stream) -> bool:
    """Whether it draws from an iterator of the user's, which a second pass may find used up."""
    torch = sys.modules.get("torch")
    if torch and isinstance(stream, torch.utils.data.DataLoader):
        return isinstance(stream.dataset, torch.utils.data.IterableDataset)
    return isinstance(stream, Iterator) or pipelines.has_generator(stream)


def open_stream(stream: Stream) -> tuple[Batches, Length]:
    """The batches, and whether they end. Reading them leaves training's random numbers alone."""
    with randomness.preserved(stream):
        batches, length = batches_of(stream)

    def read() -> Batches:
        with randomness.preserved(stream):
            for batch in batches:
                yield from replica_shares(batch)

    return read(), length


def batches_of(stream: Stream) -> tuple[Iterable[Nested], Length]:
    """The batches, and whether they end. Reading them may move the random generators."""
    if isinstance(stream, Iterator):
        raise ValueError(
            f"x is a one-shot {type(stream).__name__}: reading it would take its batches away from "
            "training. Pass a sample of the training data as arrays, as in DBCCallback(x, y), or "
            "use a keras.utils.PyDataset or tf.data.Dataset."
        )
    if isinstance(stream, keras.utils.PyDataset):
        # Reading it by index leaves its workers unstarted.
        if stream.num_batches is None:
            return map(stream.__getitem__, itertools.count()), "endless"
        return map(stream.__getitem__, range(stream.num_batches)), "finite"
    if _is_tf_dataset(stream):
        length = _TF_CARDINALITIES.get(int(stream.cardinality()), "finite")
        if not _is_batched(stream):
            stream = stream.batch(_BATCH_SIZE)
        return stream, length
    if getattr(stream, "persistent_workers", False):
        stream = keras_internals.without_persistent_workers(stream)
    try:
        adapter = keras_internals.data_adapter(stream)
    except ValueError as error:
        raise ValueError(
            f"x is of type {type(stream).__name__}, which `fit` does not take. Pass arrays, as in "
            "DBCCallback(x, y), or a data set of (inputs, labels) batches."
        ) from error
    batches = stream if isinstance(stream, Iterable) else adapter.get_numpy_iterator()
    length = "finite" if adapter.num_batches else "unknown"
    return batches, length


def _is_batched(dataset: Stream) -> bool:
    """Batches share their first dimension, and single rows mostly do not."""
    shapes = [spec.shape for spec in keras.tree.flatten(dataset.element_spec)]
    if any(shape.rank is None for shape in shapes):
        return True
    if any(shape.rank == 0 for shape in shapes):
        return False
    first_sizes = {shape[0] for shape in shapes}
    if None in first_sizes:
        return True
    return len(first_sizes) == 1 and any(shape.rank > 1 for shape in shapes)


def replica_shares(batch: Nested) -> list[Nested]:
    """Each replica's share of a distributed batch. Any other batch is its own only share."""
    first = batch
    while isinstance(first, tuple | list | dict) and len(first):
        first = next(iter(first.values() if isinstance(first, dict) else first))
    if library_of(first) != "tensorflow" or type(first).__name__ != "PerReplica":
        return [batch]
    return [_share_of(batch, replica) for replica in range(len(first.values))]


def _share_of(batch: Nested, replica: int) -> Nested:
    return keras.tree.map_structure(lambda leaf: leaf.values[replica], batch)
