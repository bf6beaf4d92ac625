"""Any container of batches that `fit` takes, read once."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import keras

from keras_dbc.backends import keras_internals, pipelines
from keras_dbc.utils import randomness
from keras_dbc.utils.convert import library_of

Length = Literal["finite", "endless", "unknown"]
_BATCH_SIZE = 256  # for a tf.data.Dataset of single rows
_TF_CARDINALITIES: dict[int, Length] = {-1: "endless", -2: "unknown"}


def is_stream(x: Any) -> bool:
    is_array = hasattr(x, "__array__") or hasattr(x, "nnz") or keras.ops.is_tensor(x)
    is_array = is_array or (hasattr(x, "dtype") and hasattr(x, "shape"))
    is_whole = is_array or isinstance(x, list | tuple | dict)
    return isinstance(x, keras.utils.PyDataset) or not is_whole


def may_be_one_shot(stream: Any) -> bool:
    """Whether it draws from an iterator of the user's, which a second pass may find used up."""
    torch = sys.modules.get("torch")
    if torch and isinstance(stream, torch.utils.data.DataLoader):
        return isinstance(stream.dataset, torch.utils.data.IterableDataset)
    return isinstance(stream, Iterator) or pipelines.has_generator(stream)


def is_used_up(stream: Any) -> bool:
    """Whether a stream that does not know its length, and has been read, now gives nothing."""
    with randomness.preserved(stream):
        batches, length = batches_of(stream)
        return length == "unknown" and next(iter(batches), None) is None


def open_stream(stream: Any) -> tuple[Iterator[Any], Length]:
    """The batches, and whether they end. Reading them leaves training's random numbers alone."""
    with randomness.preserved(stream):
        batches, length = batches_of(stream)

    def read() -> Iterator[Any]:
        with randomness.preserved(stream):
            for batch in batches:
                yield from _replicas(batch)

    return read(), length


def batches_of(stream: Any) -> tuple[Iterable[Any], Length]:
    if isinstance(stream, Iterator):
        raise ValueError(
            f"x is a one-shot {type(stream).__name__}: reading it would take its batches away from "
            "training. Pass a sample of the training data as arrays, as in DBCCallback(x, y), or "
            "use a keras.utils.PyDataset or tf.data.Dataset."
        )
    if isinstance(stream, keras.utils.PyDataset):  # by index, to leave its workers unstarted
        if stream.num_batches is None:
            return map(stream.__getitem__, itertools.count()), "endless"
        return map(stream.__getitem__, range(stream.num_batches)), "finite"
    if callable(getattr(stream, "cardinality", None)):  # tf.data
        length = _TF_CARDINALITIES.get(int(stream.cardinality()), "finite")
        return (stream if _is_batched(stream) else stream.batch(_BATCH_SIZE)), length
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
    return batches, "finite" if adapter.num_batches else "unknown"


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


def _replicas(batch: Any) -> list[Any]:
    """Each replica's share of a distributed batch. Any other batch is its own only share."""
    first = batch
    while isinstance(first, tuple | list | dict) and len(first):
        first = next(iter(first.values() if isinstance(first, dict) else first))
    if library_of(first) != "tensorflow" or type(first).__name__ != "PerReplica":
        return [batch]
    shares = range(len(first.values))
    return [keras.tree.map_structure(lambda leaf, i=i: leaf.values[i], batch) for i in shares]
