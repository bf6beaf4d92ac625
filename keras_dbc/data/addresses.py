"""How a user can find a row of a stream again: by its number or path in the data set itself."""

import itertools
import math
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.backends import pipelines
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.hashing import flatten
from keras_dbc.data.streams import batches_of
from keras_dbc.utils import randomness
from keras_dbc.utils.aliases import Stream
from keras_dbc.utils.convert import library_of

_PROBED_BATCHES = 3


class Addressed(NamedTuple):
    """A stream, and what identifies its rows.

    Attributes:
        stream: It has the same rows as the user's.
        numbers: The number of each row as it comes, if those are not 0, 1, 2 and so on.
        paths: The file of each row, by its number.
        may_reorder: Whether the stream may give its rows in another order each time.
    """

    stream: Stream
    numbers: np.ndarray | None = None
    paths: list[str] | None = None
    may_reorder: bool = False

    def is_numbered(self) -> bool:
        """Ask once the rows have been read, as this draws from a stream that may not start anew."""
        return not self.may_reorder or _keeps_its_order(self.stream)


def addressed(stream: Stream) -> Addressed:
    """The stream without its shuffling, where that can be taken out."""
    if _is_indexed_loader(stream):
        return _ordered_loader(stream)
    ordered = pipelines.unshuffled(stream)
    if ordered is not None:
        return Addressed(ordered, paths=getattr(stream, "file_paths", None))
    return Addressed(stream, may_reorder=True)


def folder_names(stream: Stream, n_classes: int) -> list[str] | None:
    """The classes of a stream that reads a folder for each, as Keras's and torchvision's do."""
    names = getattr(stream, "class_names", None)
    if _is_indexed_loader(stream) and _file_paths(stream.dataset):
        names = getattr(stream.dataset, "classes", None)
    return names if isinstance(names, list) and len(names) == n_classes else None


def _is_indexed_loader(stream: Stream) -> bool:
    """Whether it is a torch DataLoader that fetches its rows by number."""
    if library_of(stream) != "torch" or getattr(stream, "batch_sampler", None) is None:
        return False
    import torch

    return not isinstance(stream.dataset, torch.utils.data.IterableDataset)


def _ordered_loader(loader: Stream) -> Addressed:
    import torch

    with randomness.preserved(loader):
        batches = [list(map(int, batch)) for batch in loader.batch_sampler]
    # What a sampler draws at random, with or without replacement, may leave rows out.
    available = getattr(loader.sampler, "indices", range(len(loader.dataset)))
    numbers = np.union1d(np.concatenate(batches), np.asarray(available, int))
    n_batches = math.ceil(len(numbers) / len(batches[0]))
    ordered = torch.utils.data.DataLoader(
        loader.dataset,
        batch_sampler=[batch.tolist() for batch in np.array_split(numbers, n_batches)],
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
    )
    return Addressed(ordered, numbers, _file_paths(loader.dataset))


def _file_paths(dataset: object) -> list[str] | None:
    """Torchvision's folders list their files in `samples`, as (path, class) pairs."""
    samples = getattr(dataset, "samples", None)
    if not (isinstance(samples, list) and isinstance(samples[0], tuple)):
        return None
    if not isinstance(samples[0][0], str):
        return None
    return [str(path) for path, *_ in samples]


def _keeps_its_order(stream: Stream) -> bool:
    if _has_epoch_hook(stream):
        return False
    with randomness.preserved(stream):
        return np.array_equal(_first_inputs(stream), _first_inputs(stream), equal_nan=True)


def _has_epoch_hook(stream: Stream) -> bool:
    """Whether it is a `PyDataset` that overrides a hook, which is where it would shuffle."""
    base = keras.utils.PyDataset
    if not isinstance(stream, base):
        return False
    hooks = ("on_epoch_begin", "on_epoch_end")
    return any(getattr(type(stream), hook) is not getattr(base, hook) for hook in hooks)


def _first_inputs(stream: Stream) -> np.ndarray:
    """All the input values of the first few batches, in one vector."""
    batches, _ = batches_of(stream)
    values = [np.empty(0)]
    for batch in itertools.islice(batches, _PROBED_BATCHES):
        inputs = batch[0] if isinstance(batch, tuple | list) else batch
        _, columns = split_inputs(inputs)
        for column in columns:
            values.append(flatten([column.take(slice(None))]).ravel())
    return np.concatenate(values)
