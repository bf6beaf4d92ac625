"""Finds the rows of `fit`'s validation data, for a callback that is named "val"."""

import keras

from keras_dbc import backends, data
from keras_dbc.backends import keras_internals
from keras_dbc.backends.base import overrides
from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.callback_list import CallbackListAdapter, find_fit
from keras_dbc.callbacks.training_data import TrainingData
from keras_dbc.data.loading import MAX_ROWS_READ
from keras_dbc.data.sampling import Sampler
from keras_dbc.data.streams import is_stream, name_of
from keras_dbc.data.watch import BatchWatch, Viewer
from keras_dbc.models.model_options import ModelOptions
from keras_dbc.utils.aliases import Nested, Stream
from keras_dbc.utils.errors import LeftOutError


def validation_rows(callback_list: CallbackListAdapter, options: ModelOptions) -> TrainingData:
    model = callback_list.owner.model
    fit = find_fit(model)
    if fit is None or fit.validation_data is None:
        raise ValueError(
            f"DBCCallback(name={callback_list.name!r}) measures on `fit`'s validation data, and "
            "there is none. Pass `fit` validation_data or validation_split, or pass the callback "
            "its own x and y."
        )
    x, y, weights = keras.utils.unpack_x_y_sample_weight(fit.validation_data)
    if is_stream(x) and x is not fit.x:
        return ValidationStream(callback_list, options, x)
    return TrainingData(
        model, options, (x, y) if weights is None else ((x, y, weights), None), None
    )


class ValidationStream(TrainingData):
    """Copies from the batches of Keras's first validation pass. The stream itself is never read.

    The user's options are checked on the first training batch, which comes an epoch earlier.
    """

    def __init__(
        self, callback_list: CallbackListAdapter, options: ModelOptions, stream: Stream
    ) -> None:
        model = callback_list.owner.model
        super().__init__(model, options, (stream, None), None)
        self.is_given = False
        self.is_watched = True
        if self.watch:
            self.watch.peeks = True
        self.has_passed = False
        self._validated_model = model
        self._copies = Sampler(options.label_format(model), name_of(stream))
        self._copier = Viewer(self._copy_validation_batch)
        self._pass_watch: BatchWatch | None = None
        self._rows: data.Dataset | None = None
        callback_list.add_hook("on_test_begin", self._begin_pass)
        callback_list.add_hook("on_test_end", self._end_pass)

    def _begin_pass(self, logs: Logs | None = None) -> None:
        model = self._validated_model
        # A step function of the user's own may need TensorFlow's own iterator.
        is_traced = keras.config.backend() == "tensorflow"
        if self.has_passed or (is_traced and overrides(model, "make_test_function")):
            return
        iterator = keras_internals.validation_iterator(model)
        self._pass_watch = BatchWatch(iterator, backends.runtime_for(model))
        self._pass_watch.viewers.append(self._copier)

    def _copy_validation_batch(self, batch: Nested) -> None:
        if self._copies.n_read < MAX_ROWS_READ:
            self._copies.add(batch)

    def _end_pass(self, logs: Logs | None = None) -> None:
        self.has_passed = True
        if self._pass_watch:
            self._pass_watch.close()

    def dataset(self) -> data.Dataset:
        if self._pass_watch is None:
            raise LeftOutError(
                "the validation batches cannot be seen. Pass a sample of them as arrays: "
                'DBCCallback(x_val, y_val, name="val")'
            )
        if self._rows is None:
            self._copier.check()
            self._rows = self._copies.dataset()
        self._rows.require_two_classes()
        return self._rows
