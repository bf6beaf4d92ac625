"""The rows that a fit's folds train on, and the batches in which it takes them."""

from dataclasses import replace

import keras
import numpy as np

from keras_dbc import data
from keras_dbc.backends import keras_internals
from keras_dbc.backends.keras_internals import FitCall
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.loading import MAX_ROWS_READ
from keras_dbc.data.sampling import unpack
from keras_dbc.data.streams import is_stream, name_of
from keras_dbc.data.watch import Viewer
from keras_dbc.folds import choice, memory
from keras_dbc.folds.batches import BatchLog, FirstEpoch
from keras_dbc.folds.rows import (
    DEFAULT_BATCH_SIZE,
    OTHER_ROWS_GIVEN,
    Rows,
    rows_among,
    rows_of_arrays,
    rows_of_other_arrays,
)
from keras_dbc.models.copied_part import bytes_per_row
from keras_dbc.models.features import Features
from keras_dbc.models.fixed_part import has_learned_weights
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.errors import NoFoldsError

_TOO_LONG = "the data set has more rows than are kept of a stream. Pass arrays, or validation data"


class FoldRows:
    """Of a stream, they are those of the first epoch.

    Args:
        is_auto: Whether the folds run only if they are cheap.

    Attributes:
        is_stream: Whether `fit` takes one.
    """

    def __init__(self, fit: MeasuredFit, is_auto: bool) -> None:
        self._fit = fit
        self._is_auto = is_auto
        self.is_stream = fit.data.fit is not None and is_stream(fit.data.fit.x)
        self._log = BatchLog(keeps_rows=self.is_stream)
        self._viewer = Viewer(self._add)
        self._must_be_small = False

    @property
    def _call(self) -> FitCall:
        assert self._fit.data.fit is not None
        return self._fit.data.fit

    def require_readable(self) -> None:
        if self._fit.data.fit is None:
            raise NoFoldsError("the model is not trained by Keras's own `fit`")
        if self._fit.data.watch is None:
            raise NoFoldsError("the model has its own make_train_function")

    def watch(self) -> None:
        """From the next step on."""
        if self._fit.data.watch:
            self._fit.data.watch.viewers.append(self._viewer)

    def require_affordable(self) -> None:
        """Before the first step. Only a frozen backbone makes large rows cheap for the folds."""
        layers = keras_internals.all_layers(self._fit.model)
        frozen = [layer for layer in layers if not layer.trainable_weights]
        self._must_be_small = self._is_auto and not any(map(has_learned_weights, frozen))
        if self._must_be_small and not self.is_stream:
            _, columns = split_inputs(self._call.x)
            row_bytes = bytes_per_row([column.take(slice(1)) for column in columns])
            if len(columns[0]) * row_bytes > BUDGET.sample:
                raise choice.TooCostlyError

    def _add(self, batch: Nested) -> None:
        log = self._log
        log.add(unpack(batch, name_of(self._call.x)))
        if not self.is_stream:
            return
        if log.n_bytes > (BUDGET.sample if self._must_be_small else BUDGET.limit):
            self._log = BatchLog(keeps_rows=False)
            raise choice.TooCostlyError if self._must_be_small else NoFoldsError(_TOO_LONG)
        if log.n_rows > MAX_ROWS_READ:
            raise NoFoldsError(_TOO_LONG)

    def take_batches(self) -> BatchLog:
        """Those of the epoch that has just ended."""
        self._viewer.check()
        log = self._log
        self._log = BatchLog(self.is_stream, log.dtypes)
        return log

    def of_arrays(self, features: Features) -> Rows:
        call = self._call
        fit = self._fit
        known = features.inputs
        if fit.data.is_given:
            labels = fit.options.model.label_format(fit.model, call.class_weight)
            rows = rows_of_other_arrays(known, (call.x, call.y, call.sample_weight), labels)
        else:
            rows = rows_of_arrays(known, call.y, call.sample_weight, call.class_weight)
        return replace(rows, class_weight=call.class_weight)

    def of_epoch(self, features: Features, first: BatchLog) -> tuple[Features, Rows]:
        """Where the `features` are of a sample of the stream, others come back."""
        if not self.is_stream:
            return features, self.of_arrays(features)
        fit = self._fit
        n_rows = self._one_pass_in(first)
        batch = keras.tree.pack_sequence_as(first.nesting, [leaf[:n_rows] for leaf in first.leaves])
        labels = fit.options.model.label_format(fit.model)  # Any class weights are in the batches.
        known = features.inputs
        n_missing = first.batch_size - 1 + self._rest_of_pass(first)
        try:
            rows = rows_among(known, batch, labels, n_missing, OTHER_ROWS_GIVEN)
        except NoFoldsError:
            if fit.data.is_given or known.groups is not None:
                raise
            features = fit.features_of(data.load(*batch, label_format=labels))
            rows = rows_among(features.inputs, batch, labels, 0, _TOO_LONG)
        return features, replace(rows, class_weight=self._call.class_weight)

    def _one_pass_in(self, first: BatchLog) -> int:
        """The last batch of an endless stream may be filled up with rows of its second pass."""
        if self._call.n_batches or not self._call.steps_per_epoch:
            return first.n_rows
        _, first_indices = np.unique(first.hashes, return_index=True)
        return max(first_indices.max(), first.n_rows - first.sizes[-1]) + 1

    def _rest_of_pass(self, first: BatchLog) -> int:
        """The most rows that a short first epoch has not reached."""
        if not self.is_stream or not self._call.steps_per_epoch:
            return 0
        return max(0, (self._call.n_batches or 0) - len(first.sizes)) * first.batch_size

    def is_partial(self, first: BatchLog) -> bool:
        return self._rest_of_pass(first) > 0

    def to_split(self, first: BatchLog) -> FirstEpoch:
        """The rows of `first`, unless an earlier fit's folds have split this stream already."""
        if not self.is_stream:
            return FirstEpoch(first, 0)
        # A dropped remainder is under a batch.
        own = FirstEpoch(first, self._rest_of_pass(first) + first.batch_size - 1)
        record = memory.last_record(self._fit.model)
        earlier = record.first_epoch if record else None
        if record and earlier and earlier.is_other_part_of(own):
            return own if record.epoch_of(self._fit.model) is None else earlier
        return own

    def may_begin_otherwise(self, first: BatchLog) -> bool:
        """Whether another fit on this stream may have other rows in its first epoch."""
        return self.is_stream and (self.is_partial(first) or len(set(first.sizes)) == 1)

    def test_batch_size(self, first: BatchLog) -> int:
        """That of `fit`'s validation. A validation stream is taken to be batched as `x` is."""
        is_batched = self.is_stream and not self._fit.data.has_validation_arrays
        usual = first.batch_size if is_batched else DEFAULT_BATCH_SIZE
        return self._call.validation_batch_size or self._call.batch_size or usual

    def close(self) -> None:
        self._log = BatchLog(keeps_rows=False)
        watch = self._fit.data.watch
        if watch and self._viewer in watch.viewers:
            watch.viewers.remove(self._viewer)
