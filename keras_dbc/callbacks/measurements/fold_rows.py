"""The rows that a fit's folds train on, and the steps that it takes through them."""

import math
from dataclasses import replace

import numpy as np

from keras_dbc.backends.keras_internals import FitCall
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.callbacks.watch import Viewer
from keras_dbc.data import Dataset
from keras_dbc.data.loading import MAX_ROWS_READ
from keras_dbc.data.streams import is_stream
from keras_dbc.folds.fold_models import Schedule
from keras_dbc.folds.rows import (
    DEFAULT_BATCH_SIZE,
    OTHER_ROWS_EACH_PASS,
    OTHER_ROWS_GIVEN,
    BatchLog,
    Rows,
    rows_of_arrays,
    rows_of_other_arrays,
)
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.errors import NoFoldsError

_TOO_LONG = "the data set has more rows than are kept of a stream. Pass arrays, or validation data"


class FoldRows:
    """Of a stream, they are those of the first epoch, and each later one must have the same.

    Attributes:
        is_stream: Whether `fit` takes one.
    """

    def __init__(self, fit: MeasuredFit) -> None:
        self._fit = fit
        self.is_stream = fit.data.fit is not None and is_stream(fit.data.fit.x)
        self._log = BatchLog()
        self._viewer = Viewer(self._add)
        self._first_hashes: np.ndarray | None = None
        if self.is_stream and fit.data.watch:
            fit.data.watch.viewers.append(self._viewer)

    @property
    def _call(self) -> FitCall:
        assert self._fit.data.fit is not None
        return self._fit.data.fit

    def require_readable(self) -> None:
        if self._fit.data.fit is None:
            raise NoFoldsError("the model is not trained by Keras's own `fit`")
        if self._fit.data.watch is None:
            raise NoFoldsError("the model has its own make_train_function")

    def _add(self, batch: Nested) -> None:
        self._log.add(batch)
        if self._log.n_bytes > BUDGET.limit or self._log.n_rows > MAX_ROWS_READ:
            raise NoFoldsError(_TOO_LONG)

    def among(self, known: Dataset) -> Rows:
        """If they come in a stream, ask once, at the end of the first epoch."""
        return replace(self._among(known), class_weight=self._call.class_weight)

    def _among(self, known: Dataset) -> Rows:
        call = self._call
        fit = self._fit
        if not self.is_stream:
            if not fit.data.is_given:
                return rows_of_arrays(known, call.y, call.sample_weight, call.class_weight)
            labels = fit.options.model.label_format(fit.model, call.class_weight)
            return rows_of_other_arrays(known, call.x, call.y, call.sample_weight, labels)
        if (call.steps_per_epoch or math.inf) < (call.n_batches or 0):
            raise NoFoldsError(OTHER_ROWS_EACH_PASS)
        log = self._take_log()
        self._first_hashes = log.hashes
        labels = fit.options.model.label_format(fit.model)  # Any class weights are in the batches.
        return log.rows_among(known, labels, OTHER_ROWS_GIVEN if fit.data.is_given else _TOO_LONG)

    def _take_log(self) -> BatchLog:
        self._viewer.check()
        log = self._log
        self._log = BatchLog()
        return log

    def require_same(self) -> None:
        """At the end of each epoch. A dropped remainder brings under a batch of new rows."""
        log = self._take_log()
        if log.n_rows and self._first_hashes is not None:
            n_new = np.count_nonzero(~np.isin(log.hashes, self._first_hashes))
            if n_new >= log.batch_size:
                raise NoFoldsError(OTHER_ROWS_EACH_PASS)

    def schedule(self, rows: Rows) -> Schedule:
        """As `fit` works it out. A stream is taken to shuffle itself."""
        n_steps = self._call.steps_per_epoch
        usual_size = math.ceil(len(rows) / n_steps) if n_steps else DEFAULT_BATCH_SIZE
        batch_size = rows.batch_size or self._call.batch_size or usual_size
        n_steps = n_steps or math.ceil(len(rows) / batch_size)
        return Schedule(n_steps, batch_size, bool(self._call.shuffle or rows.batch_size))

    def close(self) -> None:
        self._log = BatchLog()
        watch = self._fit.data.watch
        if watch and self._viewer in watch.viewers:
            watch.viewers.remove(self._viewer)
