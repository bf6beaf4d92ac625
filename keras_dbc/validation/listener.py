"""Records each of Keras's passes over validation data, in `fit` or in `evaluate`."""

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.backends.base import overrides
from keras_dbc.held_out import Scores
from keras_dbc.models.examples import note_example
from keras_dbc.models.held_out import Recorded
from keras_dbc.utils import randomness
from keras_dbc.utils.aliases import FitData, Nested
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.errors import LeftOutError
from keras_dbc.utils.failures import Failure
from keras_dbc.validation.log import RowHashes, ValidationLog
from keras_dbc.validation.step import ShowingStep


class Listener(keras.callbacks.Callback):
    """It raises nothing in a hook. `is_fixed` says whether every pass has the same batches."""

    def __init__(self, model: keras.Model, is_fixed: bool) -> None:
        super().__init__()
        self._own_model = model  # On JAX, `self.model` would wait for the device.
        self._is_fixed = is_fixed
        self._known: list[RowHashes] = []
        self._step: ShowingStep | None = None
        self._log: ValidationLog | None = None
        self._scores: Scores | None = None
        self._failure = Failure()
        self.is_on = True

    @property
    def has_pass(self) -> bool:
        """Whether one has ended since the last was taken."""
        return self._scores is not None

    def on_test_begin(self, logs: Scores | None = None) -> None:
        model = self._own_model
        self._step = None
        self._scores = None
        if not self.is_on:
            return
        with Failure() as self._failure:
            if overrides(model, "make_test_function"):
                raise LeftOutError("the model's own make_test_function hides its predictions")
            self._log = ValidationLog(backends.runtime_for(model), self._known)
            self._step = ShowingStep.of(model)

    def on_test_batch_begin(self, batch: int, logs: Scores | None = None) -> None:
        if self._step:
            self._step.take_next_call(self._add)

    def _add(self, batch: Nested, logs: Scores, shown: Nested) -> None:
        if self._log and not self._failure:
            if not self._log.hashes:
                note_example(
                    self._own_model, lambda: keras.utils.unpack_x_y_sample_weight(batch)[0]
                )
            with self._failure:
                self._log.add(batch, logs, shown)

    def on_test_end(self, logs: Scores | None = None) -> None:
        if self.is_on:
            self._scores = dict(logs or {})

    def take(self, groups: np.ndarray | None = None) -> Recorded:
        """The last pass."""
        log = self._log
        logged = self._scores or {}
        self._log = None
        self._scores = None
        if self._failure or log is None:
            raise LeftOutError(self._failure.reason or "the validation data gave no rows")
        if self._is_fixed:
            self._known = log.hashes
        arrays = {key: to_numpy(value) for key, value in logged.items()}
        scores = {key: array if array.ndim else float(array) for key, array in arrays.items()}
        return log.recorded(scores, self._own_model.loss is not None, groups)


def evaluate(model: keras.Model, validation_data: FitData) -> Recorded:
    """One pass of `model.evaluate`, over data in any form that `fit` takes for validation."""
    if not model.compiled:
        raise ValueError(
            f"The model {model.name!r} is not compiled, so it has no loss to score. Compile it."
        )
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(validation_data)
    listener = Listener(model, is_fixed=False)
    with randomness.preserved(x):
        model.evaluate(x, y, sample_weight=sample_weight, callbacks=[listener], verbose=0)
    return listener.take()
