"""The rows that a fit trains on, one by one, with their labels and weights as Keras gets them."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass

import keras
import numpy as np

from keras_dbc import data
from keras_dbc.backends import keras_internals
from keras_dbc.backends.checksums import checksum
from keras_dbc.data import Dataset
from keras_dbc.data.addresses import addressed
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.hashing import scan
from keras_dbc.data.labels import LabelFormat
from keras_dbc.data.sampling import unpack
from keras_dbc.data.streams import is_stream, may_be_one_shot, open_stream
from keras_dbc.utils.aliases import FitData, Nested, Stream
from keras_dbc.utils.errors import NoFoldsError

DEFAULT_BATCH_SIZE = 32


@dataclass(frozen=True)
class Rows:
    """N rows, in the user's order.

    Attributes:
        data: Their distinct inputs and labels.
        places: (N,) the row of `data` that holds each one's inputs.
        is_used: (N,) False where the loss passes over the row.
        y, sample_weight: As arrays. The weights include any class weights, and may be None.
        groups: (N,) the user's, or None.
        batch_size: That of a stream, or None.
    """

    data: Dataset
    places: np.ndarray
    is_used: np.ndarray
    y: Nested
    sample_weight: Nested
    groups: np.ndarray | None
    batch_size: int | None = None

    def __len__(self) -> int:
        return len(self.places)

    @property
    def twins(self) -> np.ndarray:
        """(N,) the first of the rows of `data` that equal each row."""
        return np.where(self.is_used, self.data.twins[self.places], self.places)

    @property
    def labels(self) -> np.ndarray:
        return self.data.labels[self.places]

    @property
    def targets(self) -> tuple[Nested, ...]:
        return (self.y,) if self.sample_weight is None else (self.y, self.sample_weight)

    @functools.cached_property
    def inputs(self) -> np.ndarray:
        """(N,) numbers from 0, which are equal for rows with equal inputs."""
        return np.unique(scan(self.data.columns)[0][self.places], return_inverse=True)[1]

    @property
    def identity(self) -> str:
        """Equal for the same rows in any order."""
        data = self.data
        return f"{data.fingerprint}-{checksum([data.counts[data.order]])}-{len(self)}"

    @property
    def by_content(self) -> np.ndarray:
        """All N, in an order that is the same however the user's are sorted."""
        ranks = np.full(len(self.data.labels), len(self.data.order))
        ranks[self.data.order] = np.arange(len(self.data.order))
        return np.argsort(ranks[self.twins], kind="stable")


def rows_of_arrays(
    known: Dataset, y: FitData, sample_weight: FitData, class_weight: Mapping[int, float] | None
) -> Rows:
    """`known` was loaded from these very rows."""
    y = _as_arrays(y)
    if class_weight is not None:
        sample_weight = keras_internals.weights_by_class(y, class_weight)
    if sample_weight is not None:
        sample_weight = _as_arrays(sample_weight)
        if keras.tree.is_nested(y) and not keras.tree.is_nested(sample_weight):
            sample_weight = keras.tree.map_structure(lambda _: sample_weight, y)
    places = np.arange(len(known.labels))
    return Rows(known, places, known.twins >= 0, y, sample_weight, known.groups)


def rows_like(
    known: Dataset, x: FitData, y: FitData, sample_weight: FitData, labels: LabelFormat
) -> Rows:
    """Read arrays or a stream that must hold the same rows as `known`, in any order."""
    batch_size = None
    if is_stream(x):
        x, y, sample_weight, batch_size = _read_whole(x, known)
    own = data.load(x, y, sample_weight, label_format=labels)
    if own.fingerprint != known.fingerprint or own.counts.sum() != known.counts.sum():
        if batch_size:
            raise NoFoldsError(
                "the data set gives other rows on each pass, or than the callback was given, so "
                "it cannot be split by row. Pass arrays to `fit`, with any augmentation as layers"
            )
        raise NoFoldsError(
            "the callback was given other rows than `fit` trains on. Leave out its `x` and `y`"
        )
    rows = rows_of_arrays(own, y, sample_weight, labels.class_weight)
    in_known = np.full(len(own.labels), known.order[0])
    in_known[own.order] = known.order
    places = np.where(rows.is_used, in_known[own.twins], known.order[0])
    groups = None if known.groups is None else known.groups[places]
    return Rows(known, places, rows.is_used, rows.y, rows.sample_weight, groups, batch_size)


def _as_arrays(values: FitData) -> Nested:
    structure, columns = split_inputs(values, "y")
    leaves = [column.take(slice(None)) for column in columns]
    return keras.tree.pack_sequence_as(structure, leaves)


def _read_whole(stream: Stream, known: Dataset) -> tuple[Nested, Nested, Nested, int]:
    """Its inputs, labels and weights, and the size of its batches."""
    cannot_split = NoFoldsError(
        f"a {type(stream).__name__} that is endless, can be read only once, or pads each batch to "
        "its own length cannot be split by row. Pass arrays to `fit`"
    )
    if may_be_one_shot(stream):
        raise cannot_split
    batches, length = open_stream(addressed(stream).stream)
    most_rows = 2 * known.counts.sum()
    parts = []
    sizes = []
    n_rows = 0
    with contextlib.closing(batches):  # type: ignore[type-var]
        for batch in batches:
            given = [part for part in unpack(batch, "data set") if part is not None]
            parts.append([_as_arrays(part) for part in given])
            sizes.append(len(keras.tree.flatten(parts[-1])[0]))
            n_rows += sizes[-1]
            if length == "endless" or n_rows > most_rows:
                raise cannot_split
    shapes = {tuple(leaf.shape[1:] for leaf in keras.tree.flatten(part)) for part in parts}
    if len(shapes) != 1:
        raise cannot_split
    x, y, *weights = keras.tree.map_structure(lambda *leaves: np.concatenate(leaves), *parts)
    return x, y, weights[0] if weights else None, max(sizes)
