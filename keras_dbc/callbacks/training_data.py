"""Finds the data that a fit trains on."""

import math
from dataclasses import replace

import keras
import numpy as np

from keras_dbc import backends, data
from keras_dbc.backends.base import overrides
from keras_dbc.backends.keras_internals import FitCall
from keras_dbc.callbacks.callback_list import find_fit
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.hashing import flatten
from keras_dbc.data.label_format import LabelFormat
from keras_dbc.data.loading import MAX_ROWS_READ
from keras_dbc.data.sampling import Sampler
from keras_dbc.data.streams import is_stream, name_of
from keras_dbc.data.watch import BatchWatch, Viewer
from keras_dbc.models.model_options import ModelOptions
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.errors import LeftOutError

_COMPARED_ROWS = 16


class TrainingData:
    """The rows to measure on: the x and y that the callback was `given`, or else those of `fit`.

    Of a stream that `fit` takes, they are copies from the batches of the first epoch.

    Attributes:
        fit: None if the callback was not started by Keras's `fit`.
        watch: On its batches, if they can be watched.
        is_given: Whether the rows are other than those of `fit`, or have other labels.
        is_stream: Whether they come in batches.
    """

    def __init__(
        self,
        model: keras.Model,
        options: ModelOptions,
        given: tuple[object, object],
        groups: np.ndarray | None,
    ) -> None:
        self._model = model
        self._options = options
        self._groups = groups
        self._dataset: data.Dataset | None = None
        self.fit = find_fit(model)
        self.watch: BatchWatch | None = None
        x, y = given
        if y is None and isinstance(x, tuple) and len(x) == 2:
            x, y = x
        fit = self.fit
        if fit is None and x is None:
            raise ValueError(
                "DBCCallback cannot find the training data, because it was not started by Keras's "
                "own `fit`. Pass the data yourself: DBCCallback(x, y)."
            )
        self._has_fits_inputs = fit is not None and (x is None or x is fit.x or _was_split(x, fit))
        self._given = x, y
        self.is_given = not self._has_fits_inputs or (y is not None and y is not fit.y)  # type: ignore[union-attr]
        self.is_stream = is_stream(fit.x if fit and self._has_fits_inputs else x)

        # A step function of the user's own may need TensorFlow's own iterator.
        is_traced = keras.config.backend() == "tensorflow"
        if fit and not (is_traced and overrides(model, "make_train_function")):
            self.watch = BatchWatch(fit.epoch_iterator, backends.runtime_for(model))
            self.watch.peeks = not model.built
        self.is_watched = self.is_stream and not self.is_given and groups is None
        self._sampler: Sampler | None = None
        self._viewer = Viewer(self._copy)
        if self.is_watched and self.watch:
            self.watch.viewers.append(self._viewer)

    @property
    def has_validation(self) -> bool:
        return self.fit is not None and self.fit.validation_data is not None

    @property
    def has_validation_arrays(self) -> bool:
        data = self.fit.validation_data if self.fit else None
        return data is not None and not is_stream(keras.utils.unpack_x_y_sample_weight(data)[0])

    @property
    def validation_groups(self) -> np.ndarray | None:
        """Those of the rows that `validation_split` has cut off."""
        if self._groups is None or self.fit is None or not self.fit.validation_split:
            return None
        is_split = self._has_fits_inputs and len(self._groups) > _n_rows(self.fit.x)
        return self._groups[_n_rows(self.fit.x) :] if is_split else None

    def validation_rows(self) -> data.Dataset | None:
        """If they are arrays, in order to show some."""
        if self.fit is None or not self.has_validation_arrays:
            return None
        x, y, _ = keras.utils.unpack_x_y_sample_weight(self.fit.validation_data)
        return data.load(x, y, label_format=LabelFormat(task="opaque"))

    def _new_sampler(self) -> Sampler:
        """Keras has put any class weights in the batches."""
        assert self.fit is not None
        return Sampler(self._options.label_format(self._model), name_of(self.fit.x))

    def _copy(self, batch: Nested) -> None:
        self._sampler = self._sampler or self._new_sampler()
        if self._sampler.n_read < MAX_ROWS_READ:
            self._sampler.add(batch)

    def first_rows(self) -> data.Dataset:
        """Just before the first step, the rows on which the user's options can be checked."""
        if not (self.is_watched and self.watch):
            return self.dataset()
        sampler = self._new_sampler()
        sampler.add(self.watch.first_batch())
        return sampler.dataset()

    def dataset(self) -> data.Dataset:
        """If they are watched, ask only once the first epoch has ended."""
        if self._dataset is None:
            self._dataset = self._copied() if self.is_watched else self._read()
        return self._dataset

    def _copied(self) -> data.Dataset:
        if self.watch is None:
            raise LeftOutError(
                "the model's own make_train_function hides its batches. Pass a sample of them as "
                "arrays: DBCCallback(x, y)"
            )
        sampler = self._sampler or self._new_sampler()
        self._sampler = None
        if self._viewer in self.watch.viewers:
            self.watch.viewers.remove(self._viewer)
        self._viewer.check()
        dataset = sampler.dataset()
        dataset.require_two_classes()
        return dataset

    def _read(self) -> data.Dataset:
        x, y = self._given
        fit = self.fit
        if fit is None or not self._has_fits_inputs:
            class_weight = fit.class_weight if fit else None
            return self._options.load(self._model, x, y, class_weight, groups=self._groups)
        if self.is_given:
            fit = replace(fit, y=_first_rows(y, _n_rows(fit.x)) if fit.validation_split else y)
        if fit.y is None and not self.is_stream:
            raise LeftOutError("`fit` has no targets, and each measurement needs them")
        groups = self._groups
        if groups is not None and fit.validation_split:
            # Keras has cut off the last rows, so their groups go too.
            groups = groups[: math.floor(len(groups) * (1 - fit.validation_split))]
        labels = self._options.label_format(self._model, fit.class_weight)
        return data.load(fit.x, fit.y, fit.sample_weight, label_format=labels, groups=groups)

    def close(self) -> None:
        if self.watch:
            self.watch.close()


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
