"""Finds the data that a fit trains on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import keras
import numpy as np

from keras_dbc import data
from keras_dbc.backends.keras_internals import FitCall
from keras_dbc.callbacks.callback_list import find_fit
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.hashing import flatten
from keras_dbc.data.sampling import Sampler
from keras_dbc.data.streams import is_stream, is_used_up, may_be_one_shot
from keras_dbc.models.model_options import ModelOptions
from keras_dbc.utils.failures import tolerating

_COMPARED_ROWS = 16


@dataclass(frozen=True)
class TrainingData:
    """The rows to measure on, and where they came from.

    Attributes:
        source: What is measured.
        is_stream: Whether it came in batches.
        fit: None if the callback was not started by Keras's `fit`.
        is_fits_own: Whether `source` was read from the arrays that `fit` trains on.
    """

    source: "data.Dataset | FirstEpochCopy"
    is_stream: bool
    fit: FitCall | None = None
    is_fits_own: bool = False

    @property
    def n_validation_rows(self) -> int:
        """It is 0 if there are none, or if they come in a stream."""
        validation_data = self.fit.validation_data if self.fit else None
        return _n_rows(validation_data[0]) if isinstance(validation_data, tuple | list) else 0


def read_training_data(
    model: keras.Model,
    options: ModelOptions,
    given: tuple[object, object],
    groups: np.ndarray | None,
) -> TrainingData:
    """Read the x and y that the callback was `given` or, if there are none, those of `fit`."""
    x, y = given
    fit = find_fit(model)
    if fit is None:
        if x is None:
            raise ValueError(
                "DBCCallback cannot find the training data, because it was not started by Keras's "
                "own `fit`. Pass the data yourself: DBCCallback(x, y)."
            )
        return TrainingData(options.load(model, x, y, groups=groups), is_stream(x))
    if y is None and isinstance(x, tuple) and len(x) == 2:
        x, y = x
    if x is not None and x is not fit.x and not _was_split(x, fit):
        source = options.load(model, x, y, fit.class_weight, groups=groups)
        return TrainingData(source, is_stream(x), fit)

    # The inputs are fit's, though the callback may have been given other labels for them.
    measured = fit
    if y is not None and y is not fit.y:
        if fit.validation_split:
            y = _first_rows(y, _n_rows(fit.x))
        measured = replace(fit, y=y)
    return TrainingData(
        source=_read_from_fit(model, options, measured, groups),
        is_stream=is_stream(fit.x),
        fit=fit,
        is_fits_own=measured is fit and not is_stream(fit.x),
    )


def _n_rows(arrays: object) -> int:
    _, columns = split_inputs(arrays)
    return len(columns[0])


def _first_rows(arrays: object, n_rows: int) -> object:
    structure, columns = split_inputs(arrays)
    leaves = [column.take(slice(n_rows)) for column in columns]
    return keras.tree.pack_sequence_as(structure, leaves)


def _flat_rows(arrays: object, rows: np.ndarray) -> np.ndarray:
    _, columns = split_inputs(arrays)
    return flatten([column.take(rows) for column in columns])


def _was_split(x: object, fit: FitCall) -> bool:
    """Whether `validation_split` cut fit's rows from `x`. The rest must not be measured."""
    if not fit.validation_split or is_stream(x):
        return False
    n_trained = _n_rows(fit.x)
    if math.floor(_n_rows(x) * (1 - fit.validation_split)) != n_trained:
        return False
    rows = np.linspace(0, n_trained - 1, _COMPARED_ROWS).astype(int)
    given = _flat_rows(x, rows)
    trained = _flat_rows(fit.x, rows)
    return given.shape == trained.shape and np.allclose(given, trained, equal_nan=True)


def _read_from_fit(
    model: keras.Model, options: ModelOptions, fit: FitCall, groups: np.ndarray | None
) -> "data.Dataset | FirstEpochCopy":
    if may_be_one_shot(fit.x) and groups is None and fit.y is None:
        labels = options.label_format(model)  # Keras has put any class weights in the batches.
        return FirstEpochCopy(fit, lambda: Sampler(labels, type(fit.x).__name__))
    x = fit.x
    if fit.y is None and isinstance(x, tuple):
        x = list(x)  # To `fit` this is several inputs, and `load` would take it for (x, y).
    if groups is not None and fit.validation_split:
        # Keras has cut off the last rows, so their groups go too.
        groups = groups[: math.floor(len(groups) * (1 - fit.validation_split))]
    dataset = data.load(
        x,
        fit.y,
        fit.sample_weight,
        label_format=options.label_format(model, fit.class_weight),
        steps=fit.steps_per_epoch,
        groups=groups,
    )
    if is_stream(x) and is_used_up(x):
        raise ValueError(
            f"The {type(x).__name__} could be read only once, and DBCCallback has read it, so "
            "nothing is left to train on. Make it anew, and pass a sample of it as arrays: "
            "DBCCallback(x, y)."
        )
    return dataset


class FirstEpochCopy:
    """Copies the batches that the first epoch draws from a stream, and takes none away from it.

    Attributes:
        first_rows: The rows of the first batch, against which the model can be checked early.
    """

    def __init__(self, fit: FitCall, new_sampler: Callable[[], Sampler]) -> None:
        self._sampler = new_sampler()
        self._batches_left = fit.steps_per_epoch or math.inf
        self._error: Exception | None = None
        first = new_sampler()
        for batch in fit.watch_first_pass(self._copy):
            first.add(batch)
        self.first_rows = first.dataset()

    def _copy(self, batch: object) -> None:
        if self._batches_left > 0:
            self._batches_left -= 1
            with tolerating(self._postpone):
                self._sampler.add(batch)

    def _postpone(self, error: Exception) -> bool:
        """No error may reach training, so any is tolerated here, and raised by `dataset`."""
        self._error = error
        self._batches_left = 0
        return True

    def dataset(self) -> data.Dataset:
        """The rows that were copied. Call it once, after the first epoch."""
        self._batches_left = 0
        if self._error:
            raise self._error
        dataset = self._sampler.dataset()
        dataset.require_two_classes()
        return dataset
