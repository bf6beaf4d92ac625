"""The rows that a fit trains on, one by one, with their labels and weights as Keras gets them."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.checksums import checksum
from keras_dbc.data import Dataset
from keras_dbc.data.addresses import addressed
from keras_dbc.data.columns import Column, split_inputs
from keras_dbc.data.hashing import scan, with_labels
from keras_dbc.data.label_format import LabelFormat
from keras_dbc.data.labels import LabelReader
from keras_dbc.data.sampling import as_arrays, unpack
from keras_dbc.data.streams import may_be_one_shot, open_stream
from keras_dbc.folds.batches import BatchLog
from keras_dbc.utils.aliases import FitData, Nested, Stream
from keras_dbc.utils.errors import NoFoldsError

DEFAULT_BATCH_SIZE = 32
OTHER_ROWS_GIVEN = (
    "the callback was given other rows than `fit` trains on. Leave out its `x` and `y`"
)
OTHER_ROWS_EACH_PASS = (
    "the data set gives other rows in each epoch, so it cannot be split by row. Use validation "
    "data, or pass the same rows each time, with any augmentation as layers"
)


@dataclass(frozen=True)
class Rows:
    """N rows, in the user's order.

    Attributes:
        data: Their distinct inputs and labels.
        indices: (N,) the row of `data` that holds each one's inputs.
        is_used: (N,) False where the loss passes over the row.
        fed: Their inputs, as `fit` gets them.
        y, sample_weight: As arrays. The weights include any class weights, and may be None.
        groups: (N,) the user's, or None.
        class_weight: As `fit` was given it.
    """

    data: Dataset
    indices: np.ndarray
    is_used: np.ndarray
    fed: Sequence[Column]
    y: Nested
    sample_weight: Nested
    groups: np.ndarray | None
    class_weight: Mapping[int, float] | None = None

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def originals(self) -> np.ndarray:
        """(N,) the first of the rows of `data` that equal each row."""
        return np.where(self.is_used, self.data.originals[self.indices], self.indices)

    @property
    def labels(self) -> np.ndarray:
        return self.data.labels[self.indices]

    @property
    def targets(self) -> tuple[Nested, ...]:
        return (self.y,) if self.sample_weight is None else (self.y, self.sample_weight)

    @functools.cached_property
    def inputs(self) -> np.ndarray:
        """(N,) numbers from 0, which are equal for rows with equal inputs."""
        return np.unique(scan(self.fed)[0], return_inverse=True)[1]

    @property
    def identity(self) -> str:
        """Equal for the same rows in any order."""
        data = self.data
        counts = np.bincount(self.originals[self.is_used], minlength=len(data.labels))
        return f"{data.fingerprint}-{checksum([counts[data.order]])}-{len(self)}"

    @property
    def by_content(self) -> np.ndarray:
        """All N, in an order that is the same however the user's are sorted."""
        ranks = np.full(len(self.data.labels), len(self.data.order))
        ranks[self.data.order] = np.arange(len(self.data.order))
        return np.argsort(ranks[self.originals], kind="stable")


def rows_of_arrays(
    known: Dataset, y: FitData, sample_weight: FitData, class_weight: Mapping[int, float] | None
) -> Rows:
    """`known` was loaded from these very rows."""
    y = as_arrays(y)
    sample_weight = _loss_weights(y, sample_weight, class_weight)
    indices = np.arange(len(known.labels))
    return Rows(known, indices, known.originals >= 0, known.columns, y, sample_weight, known.groups)


def _loss_weights(
    y: Nested, sample_weight: FitData, class_weight: Mapping[int, float] | None
) -> Nested:
    """As Keras passes them to the loss."""
    if class_weight is not None:
        sample_weight = keras_internals.weights_by_class(y, class_weight)
    if sample_weight is None:
        return None
    sample_weight = as_arrays(sample_weight)
    if keras.tree.is_nested(y) and not keras.tree.is_nested(sample_weight):
        return keras.tree.map_structure(lambda _: sample_weight, y)
    return sample_weight


def rows_among(
    known: Dataset, data: tuple[FitData, ...], labels: LabelFormat, n_missing: int, why_not: str
) -> Rows:
    """`(x, y)` or `(x, y, sample_weight)`: the rows of `known` in any order, less `n_missing`."""
    x, y, sample_weight = unpack(data, "data set")
    _, columns = split_inputs(x)
    as_fed = as_arrays(y, as_fed=True)
    own_labels, weights = LabelReader(labels).read(as_fed, sample_weight, len(columns[0]))
    is_used = weights > 0
    own = scan(columns, as_fed=True)[0]
    theirs = scan(known.columns, as_fed=True)[0][known.order]
    if known.task.has_boundary:  # Other labels are digests, which depend on rounding.
        own = with_labels(own, own_labels)
        theirs = with_labels(theirs, known.labels[known.order])
    sorter = np.argsort(theirs)
    found = sorter[np.searchsorted(theirs, own, sorter=sorter).clip(max=len(theirs) - 1)]
    if (theirs[found] != own)[is_used].any() or len(np.setdiff1d(theirs, own)) > n_missing:
        raise NoFoldsError(why_not)
    indices = known.order[np.where(is_used, found, 0)]
    groups = None if known.groups is None else known.groups[indices]
    y = as_arrays(y)
    sample_weight = _loss_weights(y, sample_weight, labels.class_weight)
    return Rows(known, indices, is_used, columns, y, sample_weight, groups)


def rows_of_other_arrays(known: Dataset, data: tuple[FitData, ...], labels: LabelFormat) -> Rows:
    """Arrays that must hold the same rows as `known`, in any order."""
    rows = rows_among(known, data, labels, 0, OTHER_ROWS_GIVEN)
    if rows.is_used.sum() != known.counts.sum():
        raise NoFoldsError(OTHER_ROWS_GIVEN)
    return rows


def rows_of_stream(known: Dataset, stream: Stream, labels: LabelFormat) -> Rows:
    """Read a stream again, outside `fit`. It must give the rows of `known`, in any order."""
    cannot_split = NoFoldsError(
        f"a {type(stream).__name__} that is endless or very long, or can be read only once, cannot "
        "be split by row. Pass arrays"
    )
    if may_be_one_shot(stream):
        raise cannot_split
    batches, length = open_stream(addressed(stream).stream)
    log = BatchLog(keeps_rows=True)
    with contextlib.closing(batches):  # type: ignore[type-var]
        for batch in batches:
            log.add(unpack(batch, "data set"))
            if length == "endless" or log.n_rows > 2 * known.counts.sum():
                raise cannot_split
    data = keras.tree.pack_sequence_as(log.nesting, log.leaves)
    return rows_among(known, data, labels, log.batch_size - 1, OTHER_ROWS_EACH_PASS)
