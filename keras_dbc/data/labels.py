"""Targets in any of Keras's forms, as one integer label for each row, and their `Task`."""

from dataclasses import replace

import numpy as np

from keras_dbc import tasks
from keras_dbc.data.columns import Column, is_nested, split_inputs
from keras_dbc.data.label_format import LabelFormat
from keras_dbc.data.outputs import choose_output
from keras_dbc.data.readers import OpaqueReader, Reader, digests
from keras_dbc.data.recognising import reader_for
from keras_dbc.utils.aliases import Nested, UserArray
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.errors import TargetsError
from keras_dbc.utils.sorting import distinct_values

# A class keeps this weight if the loss ignores it, as it still has a boundary.
_LEAST_WEIGHT = 1e-9


class LabelReader:
    """Reads labels batch by batch. The first batch settles which kind they are, if any.

    Attributes:
        width: The length of a one-hot label, or of the longest row of labels.
    """

    def __init__(self, label_format: LabelFormat) -> None:
        self._format = label_format
        self._reader: Reader | None = None
        self.width = 1

    def read(self, y: Nested, sample_weight: Nested, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's label, and its weight in the loss, which is 0 if it is left out."""
        if self._format.first is not None and _has_several_arrays(y):
            return self._labels(y, np.ones(n_rows, bool)), np.ones(n_rows)
        column = Column(self._choose(y, "y"), "y")
        weights = self._weights(sample_weight, n_rows)
        for name, length in (("y", len(column)), ("sample_weight", len(weights))):
            if length != n_rows:
                raise ValueError(
                    f"Mismatched lengths: x has {n_rows} rows and {name} has {length}. "
                    "Pass one for each row."
                )
        self.width = max(self.width, column.width)
        is_used = weights > 0
        labels = self._labels(column, is_used)
        for label, weight in (self._format.class_weight or {}).items():
            weights[labels == int(label)] *= max(weight, _LEAST_WEIGHT)
        weights[~is_used] = 0
        return labels, weights

    def _labels(self, y: Nested, is_used: np.ndarray) -> np.ndarray:
        """Unless the user has named the task, any batch can show that the targets are opaque."""
        try:
            self._reader = self._reader or self._first_reader(y)
            return self._reader.read(y, is_used)
        except TargetsError as error:
            if self._format.task != "auto":
                raise
            self._reader = OpaqueReader(self._format, str(error))
            return self._reader.read(y, is_used)

    def _first_reader(self, y: Nested) -> Reader:
        if self._format.task == "opaque":
            return OpaqueReader(self._format, 'task="opaque" says so.')
        return (
            reader_for(self._format, y) if isinstance(y, Column) else _SeveralReader(self._format)
        )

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


class _SeveralReader(Reader):
    """Reads the targets of several outputs. Folds are stratified by those of the first."""

    def __init__(self, label_format: LabelFormat) -> None:
        super().__init__(label_format)
        assert label_format.first is not None
        self._first = LabelReader(replace(label_format.first, threshold=None))
        self._first_labels: dict[int, int] = {}

    def read(self, y: Nested, is_used: np.ndarray) -> np.ndarray:
        _, columns = split_inputs(y, "y")
        labels = digests(columns)
        first_labels, _ = self._first.read(y, None, len(is_used))
        self._first_labels.update(zip(labels.tolist(), first_labels.tolist(), strict=True))
        return labels

    def task(self, labels: np.ndarray) -> tasks.Task:
        known = distinct_values(labels)
        first_labels = np.array([self._first_labels[label] for label in known.tolist()])
        strata = self._first.task(first_labels).strata(first_labels)
        return tasks.SeveralOutputs(known, strata)
