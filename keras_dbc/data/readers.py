"""A reader for each kind of target. It raises `TargetsError` for targets of another kind."""

import hashlib
from collections.abc import Sequence

import numpy as np

from keras_dbc import tasks
from keras_dbc.data.columns import Column, split_inputs
from keras_dbc.data.hashing import scan, with_labels
from keras_dbc.data.label_format import LabelFormat
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import in_steps
from keras_dbc.utils.errors import TargetsError
from keras_dbc.utils.sorting import distinct_values

_SUM_TOLERANCE = 0.02  # In half precision, a one-hot label's sum may be this far from 1.
_LARGEST_CLASS = 2**31  # Labels above this are digests of targets.
_EDGE_SHARE = 0.05  # of a mask's values, which resizing may have blurred
_CHECKED_VALUES = 2**20


class Reader:
    """Reads one kind of target. By default, a label is a digest of its row of `y`."""

    def __init__(self, label_format: LabelFormat) -> None:
        self._format = label_format

    def read(self, y: Column, is_used: np.ndarray) -> np.ndarray:
        """Return each row's label. It may mark further rows as unused, in `is_used` itself."""
        return digests([y], is_used)

    def task(self, labels: np.ndarray) -> tasks.Task:
        raise NotImplementedError


def digests(columns: Sequence[Column], is_used: np.ndarray | None = None) -> np.ndarray:
    """A label for each row that is equal for equal targets, and above every class number.

    The targets of the rows that are marked as used must be finite.
    """
    hashes, positions = scan(columns)
    if is_used is not None and not np.isfinite(positions[is_used]).all():
        row = np.flatnonzero(is_used & ~np.isfinite(positions))[0]
        raise TargetsError(
            f"y holds NaN or infinite values, as in row {row}. Drop the rows that have no target."
        )
    return _LARGEST_CLASS + (with_labels(hashes, 0) >> np.uint64(8)).astype(np.int64)


def _require_yes_or_no(y: np.ndarray) -> None:
    """Smoothing and mixup leave one fraction, and its complement, in each row. Pixels have more."""
    flat = y.reshape(len(y), -1).astype(float)
    doubts = np.minimum(flat, 1 - flat)
    is_fraction = np.abs(doubts) > _SUM_TOLERANCE
    is_odd = is_fraction & (np.abs(doubts - doubts.max(axis=1, keepdims=True)) > _SUM_TOLERANCE)
    is_shaded = len(np.unique(flat)) > 2 and is_odd.mean() > _EDGE_SHARE
    if is_shaded:
        raise TargetsError(
            "y holds shades between 0 and 1, as an autoencoder's pixels do. If they are soft "
            'labels, pass task="tags" or task="positions".'
        )


class OpaqueReader(Reader):
    """Reads any targets, in one array or several. `why` says why they were not recognised."""

    def __init__(self, label_format: LabelFormat, why: str) -> None:
        super().__init__(label_format)
        self._why = why

    def read(self, y: Nested, is_used: np.ndarray) -> np.ndarray:
        return digests([y] if isinstance(y, Column) else split_inputs(y, "y")[1])

    def task(self, labels: np.ndarray) -> tasks.Task:
        return tasks.Opaque(self._why)


class NumbersReader(Reader):
    """Reads regression targets with several numbers in each row."""

    def task(self, labels: np.ndarray) -> tasks.Task:
        return tasks.Numbers()


class NumberReader(Reader):
    """Reads regression targets with one number in each row."""

    def __init__(self, label_format: LabelFormat) -> None:
        super().__init__(label_format)
        self._value_by_label: dict[int, float] = {}

    def read(self, y: Column, is_used: np.ndarray) -> np.ndarray:
        values = y.take(slice(None)).ravel().astype(np.float32)  # `fit` rounds them so too.
        labels = digests([Column(values)], is_used)
        self._value_by_label.update(zip(labels.tolist(), values.tolist(), strict=True))
        return labels

    def task(self, labels: np.ndarray) -> tasks.Task:
        known, indices = np.unique(labels, return_inverse=True)
        values = np.array([self._value_by_label[label] for label in known.tolist()])
        threshold = self._format.threshold
        if threshold is None:
            threshold = float(np.nanmedian(values[indices]))
            lower = values[values < threshold]
            # No row would lie above a median that is the largest value.
            if threshold == np.nanmax(values) and len(lower):
                threshold = float(threshold + lower.max()) / 2
        return tasks.Number(known, values, threshold)


class PositionsReader(Reader):
    """Reads targets with a class for each position, such as a pixel or a step.

    With `is_binary`, each value of the output is a decision of its own.
    """

    def __init__(self, label_format: LabelFormat, is_binary: bool) -> None:
        super().__init__(label_format)
        self._is_binary = is_binary

    def read(self, y: Column, is_used: np.ndarray) -> np.ndarray:
        labels = super().read(y, is_used)
        sample = y.take(slice(max(1, _CHECKED_VALUES // y.width)))
        known = sample[sample != self._format.ignore_class]
        if (known < 0).any() or (self._is_binary and (known > 1).any()):
            raise TargetsError(
                f"y holds values from {known.min():g} to {known.max():g}, which are not classes. "
                "If one of them marks positions without a label, give the loss `ignore_class`."
            )
        if self._is_binary and self._format.task == "auto":
            _require_yes_or_no(sample)
        return labels

    def task(self, labels: np.ndarray) -> tasks.Task:
        label_format = self._format
        return tasks.Positions(
            label_format.takes_logits, label_format.ignore_class, self._is_binary
        )


class ClassReader(Reader):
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
        has_tags = self._combinations or (self._format.task == "tags" and self._width > 1)
        if not has_tags:
            return tasks.Classes(self._format.takes_logits)
        known = distinct_values(labels)
        tags = np.arange(self._width)
        table = [self._combinations.get(label, tags == label) for label in known.tolist()]
        return tasks.Tags(known, np.array(table), self._format.takes_logits)

    def _labels(self, y: np.ndarray) -> np.ndarray:
        if not np.isfinite(y).all():
            raise TargetsError("y holds NaN or infinite values. Drop the rows that have no label.")
        if self._width == 1:
            self._check_classes(y[:, 0])
            return np.rint(np.clip(y[:, 0], 0, _LARGEST_CLASS))
        outside = ((y < 0) | (y > 1 + _SUM_TOLERANCE)).any(axis=1)
        if outside.any():
            raise TargetsError(
                f"A row of y is {np.array2string(y[outside][0], threshold=10)}, with values "
                "outside 0 to 1. Pass one-hot labels, or a 0 or 1 for each tag. For a class at "
                'each position use a sparse categorical loss, and for numbers one such as "mse".'
            )
        labels = y.argmax(axis=1)
        is_tagged = np.abs(y.sum(axis=1) - 1) > _SUM_TOLERANCE
        if is_tagged.any() and self._format.task == "classes":
            raise TargetsError(
                'task="classes" needs one class for each row, and a row of y does not sum to 1. '
                'Pass one-hot labels, or task="tags".'
            )
        if is_tagged.any() and self._format.task == "auto":
            _require_yes_or_no(y)
        for row in np.flatnonzero(is_tagged):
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
            raise TargetsError(
                f"y holds the negative label {values[0]:g}. Pass class numbers from 0. If it marks "
                f"rows without a label, drop them or give the loss ignore_class={values[0]:g}."
            )
        example = fractions[np.abs(fractions - np.rint(fractions)).argmax()]
        raise TargetsError(
            f"y holds values from {values[0]:.4g} to {values[-1]:.4g}, such as {example:.8g}, "
            "which look like regression targets, and the loss is for classes. Pass class numbers "
            'from 0, one-hot labels or probabilities, or compile a loss such as "mse".'
        )
