"""Finds the data that a fit trains on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_dbc import data
from keras_dbc.backends.keras_internals import FitCall, find_fit
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.hashing import flatten
from keras_dbc.data.sampling import Sampler
from keras_dbc.data.streams import is_stream, is_used_up, may_be_one_shot
from keras_dbc.models.model_options import ModelOptions

_COMPARED_ROWS = 16


@dataclass(frozen=True)
class TrainingData:
    """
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
        """Or 0 if there are none, or they come in a stream."""
        held = self.fit and self.fit.validation_data
        return _n_rows(held[0]) if isinstance(held, tuple | list) else 0


def read_training_data(
    model: keras.Model, options: ModelOptions, given: tuple[Any, Any], groups: np.ndarray | None
) -> TrainingData:
    """The callback's `given` x and y come before fit's."""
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
    measured = fit
    if y is not None and y is not fit.y:
        measured = replace(fit, y=_first_rows(y, _n_rows(fit.x)) if fit.validation_split else y)
    is_fits_own = measured is fit and not is_stream(fit.x)
    return TrainingData(
        _read_from_fit(model, options, measured, groups), is_stream(fit.x), fit, is_fits_own
    )


def _n_rows(arrays: Any) -> int:
    _, columns = split_inputs(arrays)
    return len(columns[0])


def _first_rows(arrays: Any, n_rows: int) -> Any:
    structure, columns = split_inputs(arrays)
    return keras.tree.pack_sequence_as(structure, [c.take(slice(n_rows)) for c in columns])


def _was_split(x: Any, fit: FitCall) -> bool:
    """Whether `validation_split` cut fit's rows from `x`. The rest must not be measured."""
    if not fit.validation_split or is_stream(x):
        return False
    n_trained = _n_rows(fit.x)
    if math.floor(_n_rows(x) * (1 - fit.validation_split)) != n_trained:
        return False
    rows = np.linspace(0, n_trained - 1, _COMPARED_ROWS).astype(int)
    given, trained = (flatten([c.take(rows) for c in split_inputs(each)[1]]) for each in (x, fit.x))
    return given.shape == trained.shape and np.allclose(given, trained, equal_nan=True)


def _read_from_fit(
    model: Any, options: ModelOptions, fit: FitCall, groups: np.ndarray | None
) -> "data.Dataset | FirstEpochCopy":
    if may_be_one_shot(fit.x) and groups is None and fit.y is None:
        labels = options.label_format(model)  # Keras has put any class weights in the batches
        return FirstEpochCopy(fit, lambda: Sampler(labels, type(fit.x).__name__))
    x = list(fit.x) if fit.y is None and isinstance(fit.x, tuple) else fit.x  # inputs, not labels
    if groups is not None and fit.validation_split:  # which has cut off the last rows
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
        first_rows: Those of the first batch, to check the model against early.
    """

    def __init__(self, fit: FitCall, new_sampler: Callable[[], Sampler]) -> None:
        self._sampler = new_sampler()
        self._batches_left = fit.steps_per_epoch or math.inf
        self._error: Exception | None = None
        first = new_sampler()
        for batch in fit.watch_first_pass(self._copy):
            first.add(batch)
        self.first_rows = first.dataset()

    def _copy(self, batch: Any) -> None:
        if self._batches_left > 0:
            self._batches_left -= 1
            try:
                self._sampler.add(batch)
            except Exception as error:  # it must not reach training
                self._error = error
                self._batches_left = 0

    def dataset(self) -> data.Dataset:
        """Call it once, after the first epoch."""
        self._batches_left = 0
        if self._error:
            raise self._error
        dataset = self._sampler.dataset()
        dataset.require_two_classes()
        return dataset
