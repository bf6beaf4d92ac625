"""The rows that a fit trains on, one by one, with their labels and weights as Keras gets them."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.checksums import checksum
from keras_dbc.data import Dataset
from keras_dbc.data.addresses import addressed
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.hashing import scan, with_labels
from keras_dbc.data.label_format import LabelFormat
from keras_dbc.data.labels import LabelReader
from keras_dbc.data.sampling import as_arrays, unpack
from keras_dbc.data.streams import may_be_one_shot, open_stream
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
        places: (N,) the row of `data` that holds each one's inputs.
        is_used: (N,) False where the loss passes over the row.
        y, sample_weight: As arrays. The weights include any class weights, and may be None.
        groups: (N,) the user's, or None.
        batch_size: That of a stream, or None.
        class_weight: As `fit` was given it.
    """

    data: Dataset
    places: np.ndarray
    is_used: np.ndarray
    y: Nested
    sample_weight: Nested
    groups: np.ndarray | None
    batch_size: int | None = None
    class_weight: Mapping[int, float] | None = None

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

    @property
    def scored_targets(self) -> tuple[Nested, ...]:
        """Keras's validation has no class weights, and `fit` takes them or sample weights."""
        if not self.class_weight:
            return self.targets
        return (self.y,) if self.is_used.all() else (self.y, self.is_used.astype("float32"))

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
    y = as_arrays(y)
    sample_weight = _loss_weights(y, sample_weight, class_weight)
    places = np.arange(len(known.labels))
    return Rows(known, places, known.twins >= 0, y, sample_weight, known.groups)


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


class BatchLog:
    """The rows of some batches, in their order: a hash of each one's inputs, and its targets."""

    def __init__(self) -> None:
        self._hashes: list[np.ndarray] = []
        self._targets: list[list[Nested]] = []
        self._shapes: set[tuple[tuple[int, ...], ...]] = set()
        self.n_rows = 0
        self.n_bytes = 0

    @property
    def hashes(self) -> np.ndarray:
        return np.concatenate(self._hashes)

    @property
    def batch_size(self) -> int:
        return max(map(len, self._hashes))

    def add(self, batch: Nested) -> None:
        x, *targets = unpack(batch, "data set")
        _, columns = split_inputs(x)
        self._shapes.add(tuple(column.shape[1:] for column in columns))
        if len(self._shapes) > 1:
            raise NoFoldsError(
                "each batch is padded to its own length, so the rows cannot be split. Pad them all "
                "to one length"
            )
        self._hashes.append(scan(columns, as_fed=True)[0])
        arrays = [as_arrays(part, as_fed=True) for part in targets if part is not None]
        self._targets.append(keras.tree.map_structure(np.copy, arrays))
        self.n_rows += len(columns[0])
        self.n_bytes += sum(array.nbytes for array in keras.tree.flatten(arrays))

    def rows_among(self, known: Dataset, labels: LabelFormat, why_not: str) -> Rows:
        """They must be those of `known`, in any order, less at most a dropped remainder."""
        y, *given = keras.tree.map_structure(lambda *parts: np.concatenate(parts), *self._targets)
        sample_weight = given[0] if given else None
        own_labels, weights = LabelReader(labels).read(y, sample_weight, self.n_rows)
        is_used = weights > 0
        own = self.hashes
        theirs = scan(known.columns, as_fed=True)[0][known.order]
        if known.task.has_boundary:  # Other labels are digests, which depend on rounding.
            own = with_labels(own, own_labels)
            theirs = with_labels(theirs, known.labels[known.order])
        sorter = np.argsort(theirs)
        found = sorter[np.searchsorted(theirs, own, sorter=sorter).clip(max=len(theirs) - 1)]
        n_missing = len(np.setdiff1d(theirs, own))
        if (theirs[found] != own)[is_used].any() or n_missing >= self.batch_size:
            raise NoFoldsError(why_not)
        places = known.order[np.where(is_used, found, 0)]
        groups = None if known.groups is None else known.groups[places]
        sample_weight = _loss_weights(y, sample_weight, labels.class_weight)
        return Rows(known, places, is_used, y, sample_weight, groups, self.batch_size)


def rows_of_other_arrays(
    known: Dataset, x: FitData, y: FitData, sample_weight: FitData, labels: LabelFormat
) -> Rows:
    """Arrays that must hold the same rows as `known`, in any order."""
    log = BatchLog()
    log.add((x, y, sample_weight))
    rows = log.rows_among(known, labels, OTHER_ROWS_GIVEN)
    if rows.is_used.sum() != known.counts.sum():
        raise NoFoldsError(OTHER_ROWS_GIVEN)
    return replace(rows, batch_size=None)


def rows_of_stream(known: Dataset, stream: Stream, labels: LabelFormat) -> Rows:
    """Read a stream again, outside `fit`. It must give the rows of `known`, in any order."""
    cannot_split = NoFoldsError(
        f"a {type(stream).__name__} that is endless or very long, or can be read only once, cannot "
        "be split by row. Pass arrays"
    )
    if may_be_one_shot(stream):
        raise cannot_split
    batches, length = open_stream(addressed(stream).stream)
    log = BatchLog()
    with contextlib.closing(batches):  # type: ignore[type-var]
        for batch in batches:
            log.add(batch)
            if length == "endless" or log.n_rows > 2 * known.counts.sum():
                raise cannot_split
    return log.rows_among(known, labels, OTHER_ROWS_EACH_PASS)
