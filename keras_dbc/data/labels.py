"""Labels in any of Keras's forms, as class numbers or as tags."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_dbc.data.columns import Column, is_nested
from keras_dbc.utils.budget import in_steps
from keras_dbc.utils.convert import to_numpy

_SUM_TOLERANCE = 0.02  # how far from 1 a one-hot label's sum may be, as in half precision
_LARGEST_CLASS = 2**31
_LEAST_WEIGHT = 1e-9  # of a class: one that the loss ignores still has a boundary


def choose_output(values: Any, output: int | str | None, names: Sequence[str], what: str) -> Any:
    """Pick one of several outputs, targets or losses, by name or by position."""
    if not isinstance(values, dict | list | tuple):
        return values
    keys: list[Any] = list(values) if isinstance(values, dict) else list(range(len(values)))
    if output is None and len(keys) == 1:
        return values[keys[0]]
    if isinstance(values, dict) and isinstance(output, int):
        order = list(names) if set(names) == set(keys) else sorted(keys)
        output = order[output] if output < len(order) else output
    elif not isinstance(values, dict) and isinstance(output, str) and output in names:
        output = list(names).index(output)
    if output not in keys:
        options = keys if isinstance(values, dict) else list(names) or keys
        raise ValueError(
            f"{what} has {len(keys)} parts, and output={output!r} picks none of them. "
            f"Name the classifier with `output=`, one of {options}."
        )
    return values[output]  # type: ignore[index]


@dataclass(frozen=True)
class LabelFormat:
    """What the model says about its labels.

    Attributes:
        output: Which of several targets to use.
        output_names: The names of the model's outputs, in order, where it has them.
        ignore_class: The label that the loss passes over.
        ignores_zeros: Whether it passes over a one-hot label that is all zeros.
        takes_fractions: False if the loss makes many values between 0 and 1 a regression.
        class_weight: As `fit` was given it.
    """

    output: int | str | None = None
    output_names: Sequence[str] = ()
    ignore_class: int | None = None
    ignores_zeros: bool = False
    takes_fractions: bool = True
    class_weight: Mapping[int, float] | None = None


class LabelReader:
    """Reads labels batch by batch.

    A row's label is its class. For a row with no tag or several, it is a large number that
    stands for that combination.
    """

    def __init__(self, label_format: LabelFormat) -> None:
        self._format = label_format
        self._extremes: np.ndarray = np.empty(0)  # enough of the values to tell their kind
        self._combinations: dict[int, np.ndarray] = {}
        self.width = 1

    def read(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's label, and its weight in the loss, which is 0 if it is left out."""
        column = Column(self._choose(y, "y"), "y")
        if column.is_text and len(column):
            raise ValueError(
                f"y holds text, such as {column.take(slice(0, 1)).flat[0]!r}. Pass class numbers, "
                "for example np.unique(y, return_inverse=True)[1]."
            )
        weights = np.ones(n_rows)
        if sample_weight is not None:
            given = np.abs(to_numpy(self._choose(sample_weight, "sample_weight")), dtype=float)
            weights = given.mean(axis=tuple(range(1, given.ndim)))
        if not np.isfinite(weights).all():
            raise ValueError(
                "sample_weight holds NaN or infinite values. Pass 0 to leave a row out."
            )
        usable = weights > 0
        for name, length in (("y", len(column)), ("sample_weight", len(usable))):
            if length != n_rows:
                raise ValueError(
                    f"Mismatched lengths: x has {n_rows} rows and {name} has {length}. "
                    "Pass one for each row."
                )
        if sum(size > 1 for size in column.shape[1:]) > 1:
            raise ValueError(
                f"y has shape {column.shape}, which means per-pixel or per-step labels. "
                "DBC needs one prediction per row: pass y of shape (N,) or (N, classes)."
            )
        self.width = column.width

        def read_rows(rows: slice) -> np.ndarray:
            values = column.take(rows).reshape(-1, self.width).astype(np.float64)
            if self.width == 1 and self._format.ignore_class is not None:
                usable[rows] &= values[:, 0] != self._format.ignore_class
            if self.width > 1 and self._format.ignores_zeros:
                usable[rows] &= values.any(axis=1)
            return self._labels(values[usable[rows]])

        labels, found = np.zeros(n_rows, np.int64), [*in_steps(read_rows, n_rows, 4 * self.width)]
        labels[usable] = np.concatenate(found) if found else 0
        for label, weight in (self._format.class_weight or {}).items():
            weights[labels == int(label)] *= max(weight, _LEAST_WEIGHT)
        return labels, weights * usable

    def tags(self, labels: np.ndarray) -> np.ndarray | None:
        """(N, tags) which tags each label stands for, or None if every row has one class."""
        if not self._combinations:
            return None
        distinct, inverse = np.unique(labels, return_inverse=True)
        single = np.arange(self.width)
        table = [self._combinations.get(label, single == label) for label in distinct.tolist()]
        return np.array(table)[inverse]

    def _choose(self, values: Any, what: str) -> Any:
        if not is_nested(values):
            return values
        return choose_output(values, self._format.output, self._format.output_names, what)

    def _labels(self, y: np.ndarray) -> np.ndarray:
        if not np.isfinite(y).all():
            raise ValueError("y holds NaN or infinite values. Drop the rows that have no label.")
        if self.width == 1:
            self._check_classes(y[:, 0])
            return np.rint(np.clip(y[:, 0], 0, _LARGEST_CLASS))
        if (outside := ((y < 0) | (y > 1 + _SUM_TOLERANCE)).any(axis=1)).any():
            raise ValueError(
                f"A row of y is {np.array2string(y[outside][0], threshold=10)}, with values "
                "outside 0 to 1: these are per-step or regression targets. Pass class numbers of "
                "shape (N,), one-hot labels, or a 0 or 1 for each tag."
            )
        labels = y.argmax(axis=1)
        for row in np.flatnonzero(np.abs(y.sum(axis=1) - 1) > _SUM_TOLERANCE):
            present = y[row] > 0.5
            digest = hashlib.blake2b(present.tobytes(), digest_size=7).digest()
            labels[row] = label = _LARGEST_CLASS + int.from_bytes(digest)
            self._combinations[label] = present
        return labels

    def _check_classes(self, y: np.ndarray) -> None:
        """Accept class numbers, ±1, and probabilities of class 1."""
        values = np.union1d(self._extremes, y)
        fractions = values[values != np.rint(values)]
        self._extremes = np.r_[values[:3], values[-1:], fractions[:3]]
        if not len(values) or (values[0] >= 0 and not len(fractions)) or set(values) <= {-1, 1}:
            return
        if values[0] >= 0 and values[-1] <= 1 and (self._format.takes_fractions or len(values) < 3):
            return
        if not len(fractions):
            raise ValueError(
                f"y holds the negative label {values[0]:g}. Pass class numbers from 0. If it marks "
                f"rows without a label, drop them or give the loss ignore_class={values[0]:g}."
            )
        example = fractions[np.abs(fractions - np.rint(fractions)).argmax()]
        raise ValueError(
            f"y holds values from {values[0]:.4g} to {values[-1]:.4g}, such as {example:.8g}, "
            "which look like regression targets. DBC measures classifiers: pass class "
            "numbers from 0, one-hot labels, or probabilities with a cross-entropy loss."
        )
