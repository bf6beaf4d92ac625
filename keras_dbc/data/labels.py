"""Targets in any of Keras's forms, as one integer label for each row, and their `Task`."""

import enum
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_dbc import tasks
from keras_dbc.data.columns import Column, is_nested, split_inputs
from keras_dbc.data.hashing import scan, with_labels
from keras_dbc.data.outputs import choose_output
from keras_dbc.utils.aliases import Nested, UserArray
from keras_dbc.utils.budget import in_steps
from keras_dbc.utils.convert import to_numpy

_SUM_TOLERANCE = 0.02  # In half precision, a one-hot label's sum may be this far from 1.
_CHECKED_ROWS = 4096
_LARGEST_CLASS = 2**31  # Labels above this are digests of targets.
_LEAST_WEIGHT = (
    1e-9  # A class keeps this weight if the loss ignores it, as it still has a boundary.
)


class Targets(enum.Enum):
    """What a loss, and the layer before it, say of the targets."""

    CLASSES = enum.auto()
    NUMBERS = enum.auto()
    NUMBERS_UNLESS_BINARY = enum.auto()  # An example is the squared error of a sigmoid.
    NUMBERS_UNLESS_PROBABILITIES = enum.auto()  # An example is a custom loss of linear outputs.


@dataclass(frozen=True)
class LabelFormat:
    """What the model says about its labels.

    Attributes:
        output: Which of several targets to use.
        output_names: The names of the model's outputs, in order, where it has them.
        output_width: The units of its last layer, if that is known.
        takes_logits, ignore_class: As its loss has them.
        is_sparse: Whether the loss takes class numbers, and not one-hot labels.
        picks_one_class: Whether it is a categorical one.
        threshold: The user's.
        class_weight: As `fit` was given it.
        first: Where there are several outputs and the user names none, the format of the first.
    """

    targets: Targets = Targets.CLASSES
    output: int | str | None = None
    output_names: Sequence[str] = ()
    output_width: int | None = None
    takes_logits: bool | None = None
    ignore_class: int | None = None
    is_sparse: bool = False
    picks_one_class: bool = False
    threshold: float | None = None
    class_weight: Mapping[int, float] | None = None
    first: "LabelFormat | None" = None


class LabelReader:
    """Reads labels batch by batch. The first batch settles which kind they are.

    Attributes:
        width: The length of a one-hot label.
    """

    def __init__(self, label_format: LabelFormat) -> None:
        self._format = label_format
        self._reader: _Reader | None = None
        self.width = 1

    def read(self, y: Nested, sample_weight: Nested, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's label, and its weight in the loss, which is 0 if it is left out."""
        if self._format.first is not None and _has_several_arrays(y):
            if self._reader is None:
                self._reader = _SeveralReader(self._format)
            labels = self._reader.read(y, np.ones(n_rows, bool))
            return labels, np.ones(n_rows)
        column = Column(self._choose(y, "y"), "y")
        if column.is_text and len(column):
            raise ValueError(
                f"y holds text, such as {column.take(slice(0, 1)).flat[0]!r}. Pass class numbers, "
                "for example np.unique(y, return_inverse=True)[1]."
            )
        weights = self._weights(sample_weight, n_rows)
        for name, length in (("y", len(column)), ("sample_weight", len(weights))):
            if length != n_rows:
                raise ValueError(
                    f"Mismatched lengths: x has {n_rows} rows and {name} has {length}. "
                    "Pass one for each row."
                )
        if self._reader is None:
            self._reader = _reader_for(self._format, column)
        self.width = column.width
        is_used = weights > 0
        labels = self._reader.read(column, is_used)
        for label, weight in (self._format.class_weight or {}).items():
            weights[labels == int(label)] *= max(weight, _LEAST_WEIGHT)
        weights[~is_used] = 0
        return labels, weights

    def task(self, labels: np.ndarray) -> tasks.Task:
        """The task of the rows that are kept, which have these labels."""
        return self._reader.task(labels) if self._reader else tasks.Classes()

    def _weights(self, sample_weight: Nested, n_rows: int) -> np.ndarray:
        if sample_weight is None:
            return np.ones(n_rows)
        given = np.abs(to_numpy(self._choose(sample_weight, "sample_weight")), dtype=float)
        if not np.isfinite(given).all():
            raise ValueError(
                "sample_weight holds NaN or infinite values. Pass 0 to leave a row out."
            )
        return given.mean(axis=tuple(range(1, given.ndim)))

    def _choose(self, values: Nested, what: str) -> UserArray:
        if not is_nested(values):
            return values
        return choose_output(values, self._format.output, self._format.output_names, what)


def _has_several_arrays(y: Nested) -> bool:
    if not is_nested(y):
        return False
    _, columns = split_inputs(y, "y")
    return len(columns) > 1


class _Reader:
    """Reads one kind of target. By default, a label is a digest of its row of `y`."""

    def __init__(self, label_format: LabelFormat) -> None:
        self._format = label_format

    def read(self, y: Column, is_used: np.ndarray) -> np.ndarray:
        """Return each row's label. It may mark further rows as unused, in `is_used` itself."""
        return _digests([y], is_used)

    def task(self, labels: np.ndarray) -> tasks.Task:
        raise NotImplementedError


def _reader_for(label_format: LabelFormat, y: Column) -> _Reader:
    if _are_numbers(label_format, y):
        return _NumberReader(label_format) if y.width == 1 else _NumbersReader(label_format)
    n_axes = sum(size > 1 for size in y.shape[1:])
    if n_axes > 1 or (n_axes == 1 and label_format.is_sparse and not _is_one_hot(label_format, y)):
        return _PositionsReader(label_format)
    return _ClassReader(label_format)


def _is_one_hot(label_format: LabelFormat, y: Column) -> bool:
    """A user may measure with one-hot labels a model that trains on class numbers."""
    sums = y.take(slice(_CHECKED_ROWS)).reshape(-1, y.width).sum(axis=1)
    return label_format.output_width in (None, y.width) and np.allclose(sums, 1)


def _are_numbers(label_format: LabelFormat, y: Column) -> bool:
    if label_format.targets in (Targets.CLASSES, Targets.NUMBERS):
        return label_format.targets is Targets.NUMBERS
    last_axis = y.shape[-1] if len(y.shape) > 1 else 1
    if label_format.output_width not in (None, last_axis):
        return False
    values = np.unique(y.take(slice(_CHECKED_ROWS)))
    if label_format.targets is Targets.NUMBERS_UNLESS_BINARY:
        return len(values) > 2
    if set(values.tolist()) <= {-1, 1}:
        return False
    are_probabilities = values[0] >= 0 and values[-1] <= 1
    return not are_probabilities


def _digests(columns: Sequence[Column], is_used: np.ndarray) -> np.ndarray:
    """A label for each row that is equal for equal targets, and above every class number."""
    hashes, positions = scan(columns)
    unknown = np.flatnonzero(is_used & ~np.isfinite(positions))
    if len(unknown):
        raise ValueError(
            f"y holds NaN or infinite values, as in row {unknown[0]}, and the loss would be NaN. "
            "Drop the rows that have no target."
        )
    return _LARGEST_CLASS + (with_labels(hashes, 0) >> np.uint64(8)).astype(np.int64)


class _NumbersReader(_Reader):
    """Reads regression targets with several numbers in each row."""

    def task(self, labels: np.ndarray) -> tasks.Task:
        return tasks.Numbers()


class _NumberReader(_Reader):
    """Reads regression targets with one number in each row."""

    def __init__(self, label_format: LabelFormat) -> None:
        super().__init__(label_format)
        self._value_by_label: dict[int, float] = {}

    def read(self, y: Column, is_used: np.ndarray) -> np.ndarray:
        values = y.take(slice(None)).ravel().astype(np.float32)  # `fit` rounds them so too.
        labels = _digests([Column(values)], is_used)
        self._value_by_label.update(zip(labels.tolist(), values.tolist(), strict=True))
        return labels

    def task(self, labels: np.ndarray) -> tasks.Task:
        known, places = np.unique(labels, return_inverse=True)
        values = np.array([self._value_by_label[label] for label in known.tolist()])
        threshold = self._format.threshold
        if threshold is None:
            threshold = float(np.nanmedian(values[places]))
            lower = values[values < threshold]
            # No row would lie above a median that is the largest value.
            if threshold == np.nanmax(values) and len(lower):
                threshold = float(threshold + lower.max()) / 2
        return tasks.Number(known, values, threshold)


class _PositionsReader(_Reader):
    """Reads targets with a class for each position, such as a pixel or a step."""

    def task(self, labels: np.ndarray) -> tasks.Task:
        is_binary = not self._format.picks_one_class
        return tasks.Positions(self._format.takes_logits, self._format.ignore_class, is_binary)


class _SeveralReader(_Reader):
    """Reads the targets of several outputs. Folds are stratified by those of the first."""

    def __init__(self, label_format: LabelFormat) -> None:
        super().__init__(label_format)
        assert label_format.first is not None
        self._first = LabelReader(replace(label_format.first, threshold=None))
        self._first_labels: dict[int, int] = {}

    def read(self, y: Nested, is_used: np.ndarray) -> np.ndarray:
        _, columns = split_inputs(y, "y")
        labels = _digests(columns, is_used)
        first_labels, _ = self._first.read(y, None, len(is_used))
        self._first_labels.update(zip(labels.tolist(), first_labels.tolist(), strict=True))
        return labels

    def task(self, labels: np.ndarray) -> tasks.Task:
        known = np.unique(labels)
        first_labels = np.array([self._first_labels[label] for label in known.tolist()])
        strata = self._first.task(first_labels).strata(first_labels)
        return tasks.SeveralOutputs(known, strata)


class _ClassReader(_Reader):
    """A row's label is its class, or a large number that stands for no tag or for several."""

    def __init__(self, label_format: LabelFormat) -> None:
        super().__init__(label_format)
        self._width = 1
        self._extremes: np.ndarray = np.empty(0)  # These few values tell the kind of all so far.
        self._combinations: dict[int, np.ndarray] = {}

    def read(self, y: Column, is_used: np.ndarray) -> np.ndarray:
        width = y.width
        self._width = width

        def read_rows(rows: slice) -> np.ndarray:
            values = y.take(rows).reshape(-1, width).astype(np.float64)
            if width == 1 and self._format.ignore_class is not None:
                is_used[rows] &= values[:, 0] != self._format.ignore_class
            if width > 1 and self._format.picks_one_class:
                is_used[rows] &= values.any(axis=1)
            return self._labels(values[is_used[rows]])

        found = list(in_steps(read_rows, len(y), 4 * width))
        labels = np.zeros(len(y), np.int64)
        labels[is_used] = np.concatenate(found) if found else 0
        return labels

    def task(self, labels: np.ndarray) -> tasks.Task:
        if not self._combinations:
            return tasks.Classes(self._format.takes_logits)
        known = np.unique(labels)
        tags = np.arange(self._width)
        table = [self._combinations.get(label, tags == label) for label in known.tolist()]
        return tasks.Tags(known, np.array(table), self._format.takes_logits)

    def _labels(self, y: np.ndarray) -> np.ndarray:
        if not np.isfinite(y).all():
            raise ValueError("y holds NaN or infinite values. Drop the rows that have no label.")
        if self._width == 1:
            self._check_classes(y[:, 0])
            return np.rint(np.clip(y[:, 0], 0, _LARGEST_CLASS))
        outside = ((y < 0) | (y > 1 + _SUM_TOLERANCE)).any(axis=1)
        if outside.any():
            raise ValueError(
                f"A row of y is {np.array2string(y[outside][0], threshold=10)}, with values "
                "outside 0 to 1. Pass one-hot labels, or a 0 or 1 for each tag. For a class at "
                'each position use a sparse categorical loss, and for numbers one such as "mse".'
            )
        labels = y.argmax(axis=1)
        for row in np.flatnonzero(np.abs(y.sum(axis=1) - 1) > _SUM_TOLERANCE):
            present = y[row] > 0.5
            digest = hashlib.blake2b(present.tobytes(), digest_size=7).digest()
            label = _LARGEST_CLASS + int.from_bytes(digest)
            labels[row] = label
            self._combinations[label] = present
        return labels

    def _check_classes(self, y: np.ndarray) -> None:
        """Accept class numbers, ±1, and probabilities of class 1."""
        values = np.union1d(self._extremes, y)
        fractions = values[values != np.rint(values)]
        self._extremes = np.r_[values[:3], values[-1:], fractions[:3]]
        if not len(values):
            return
        are_class_numbers = values[0] >= 0 and not len(fractions)
        are_probabilities = values[0] >= 0 and values[-1] <= 1
        if are_class_numbers or are_probabilities or set(values) <= {-1, 1}:
            return
        if not len(fractions):
            raise ValueError(
                f"y holds the negative label {values[0]:g}. Pass class numbers from 0. If it marks "
                f"rows without a label, drop them or give the loss ignore_class={values[0]:g}."
            )
        example = fractions[np.abs(fractions - np.rint(fractions)).argmax()]
        raise ValueError(
            f"y holds values from {values[0]:.4g} to {values[-1]:.4g}, such as {example:.8g}, "
            "which look like regression targets, and the loss is for classes. Pass class numbers "
            'from 0, one-hot labels or probabilities, or compile a loss such as "mse".'
        )
