"""How a user can find a row of a stream again: by its number or path in the data set itself."""

import itertools
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_dbc.backends import pipelines
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.hashing import flatten
from keras_dbc.data.streams import batches_of
from keras_dbc.utils import randomness
from keras_dbc.utils.convert import library_of

_PROBED_BATCHES = 3


class Addressed(NamedTuple):
    stream: Any  # with the same rows as the user's
    numbers: np.ndarray | None = None  # of the rows as they come, if those are not 0, 1, 2...
    paths: list[str] | None = None  # by number
    may_reorder: bool = False

    def is_numbered(self) -> bool:
        """Ask once the rows have been read, as this draws from a stream that may not start anew."""
        return not self.may_reorder or _keeps_its_order(self.stream)


def addressed(stream: Any) -> Addressed:
    if library_of(stream) == "torch" and getattr(stream, "batch_sampler", None) is not None:
        import torch

        if not isinstance(stream.dataset, torch.utils.data.IterableDataset):
            return _of_loader(stream, torch.utils.data.DataLoader)
    if (ordered := pipelines.unshuffled(stream)) is not None:
        return Addressed(ordered, paths=getattr(stream, "file_paths", None))
    return Addressed(stream, may_reorder=True)


def _of_loader(loader: Any, kind: Any) -> Addressed:
    with randomness.preserved(loader):
        batches = [list(map(int, batch)) for batch in loader.batch_sampler]
    # What a sampler draws at random, with or without replacement, may leave rows out.
    drawn = getattr(loader.sampler, "indices", range(len(loader.dataset)))
    numbers = np.union1d(np.concatenate(batches), np.asarray(drawn, int))
    ordered = [
        part.tolist() for part in np.array_split(numbers, -(-len(numbers) // len(batches[0])))
    ]
    more = {"collate_fn": loader.collate_fn, "num_workers": loader.num_workers}
    samples = getattr(loader.dataset, "samples", None)  # as torchvision's folders have them
    is_files = isinstance(samples, list) and isinstance(samples[0], tuple)
    paths = (
        [str(path) for path, *_ in samples]
        if is_files and samples and isinstance(samples[0][0], str)
        else None
    )
    return Addressed(kind(loader.dataset, batch_sampler=ordered, **more), numbers, paths)


def _keeps_its_order(stream: Any) -> bool:
    base = keras.utils.PyDataset
    hooks = ("on_epoch_begin", "on_epoch_end") if isinstance(stream, base) else ()
    if any(getattr(type(stream), hook) is not getattr(base, hook) for hook in hooks):
        return False  # which is where it shuffles

    def first_rows() -> np.ndarray:
        batches = itertools.islice(batches_of(stream)[0], _PROBED_BATCHES)
        columns = (
            column
            for batch in batches
            for column in split_inputs(batch[0] if isinstance(batch, tuple | list) else batch)[1]
        )
        return np.concatenate([[], *(flatten([c.take(slice(None))]).ravel() for c in columns)])

    with randomness.preserved(stream):
        return np.array_equal(first_rows(), first_rows(), equal_nan=True)
