"""The predictions on a running fit's validation data."""

import math
from dataclasses import replace

from keras_dbc.backends import keras_internals
from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.callbacks.measurements.base import Epoch, Measurement
from keras_dbc.held_out.error import ErrorMeter
from keras_dbc.models.held_out import HeldOutReader
from keras_dbc.models.signature import Signature
from keras_dbc.stopping.curves import N_BLOCKS, VALIDATION, HeldOutError
from keras_dbc.utils.errors import NotWantedError
from keras_dbc.utils.failures import Failure
from keras_dbc.validation.listener import Listener
from keras_dbc.validation.memory import (
    ValidatedEpoch,
    ValidationRecord,
    last_validation,
    remember_validation,
)

_NOT_AVERAGED = (
    "Keras validates the weights without their moving average, unless `SwapEMAWeights()` is among "
    "the callbacks."
)


class ValidationMeasurement(Measurement):
    """It logs nothing of its own, since Keras logs the `val_` keys."""

    name = "validation figures"

    def __init__(self, fit: MeasuredFit) -> None:
        super().__init__(fit)
        self._listener = Listener(fit.model, is_fixed=fit.data.has_validation_arrays)
        self._reader = HeldOutReader(fit.model, fit.options.model)
        self._meter = ErrorMeter()
        self._record: ValidationRecord | None = None
        self._error = HeldOutError()
        self._not_averaged: Signature | None = None  # of validated weights that EMA will replace
        if fit.data.has_validation:
            fit.callback_list.add_hook("on_test_begin", self._begin_pass)
            fit.callback_list.add_hook("on_test_batch_begin", self._listener.on_test_batch_begin)
            fit.callback_list.add_hook("on_test_end", self._listener.on_test_end)

    def _begin_pass(self, logs: Logs | None = None) -> None:
        callbacks = self.fit.callback_list.callbacks
        self._not_averaged = None
        with Failure():
            if keras_internals.moving_averages(self.fit.model, callbacks):
                self._not_averaged = Signature.of(self.fit.model)
        self.fit.validated_epoch = self.fit.run.epoch
        self._listener.on_test_begin()

    def begin(self) -> None:
        if not self.fit.data.has_validation:
            raise NotWantedError("`fit` has no validation data")

    def prepare(self) -> None:
        self.fit.run.findings.has_validation = True

    def begin_epoch(self) -> None:
        if self._record:
            self._record.epochs = self.fit.still_wanted(self._record.epochs)

    def is_due(self, epoch: Epoch) -> bool:
        """A callback that changes the weights afterwards does not change what the pass showed."""
        return self._listener.has_pass

    def measure(self, epoch: Epoch) -> None:
        fit = self.fit
        self._error = HeldOutError()
        recorded = self._listener.take(fit.data.validation_groups)
        assert fit.data.fit is not None
        recorded = replace(
            recorded,
            class_weight=fit.data.fit.class_weight,
            task=fit.features.inputs.task if fit.features else None,
            notes=(*recorded.notes, _NOT_AVERAGED) if self._not_averaged else recorded.notes,
        )
        record = self._record or self._begin_record(recorded.identity)
        signature = self._not_averaged or Signature.of(fit.model)
        record.epochs[epoch.number] = ValidatedEpoch(signature, recorded)
        self._error = self._meter(self._reader(recorded))

    def _begin_record(self, identity: str) -> ValidationRecord:
        """A fit that goes on from an earlier one may go back to its epochs."""
        fit = self.fit
        self._record = ValidationRecord(identity)
        earlier = last_validation(fit.model)
        if earlier and earlier.identity == identity:
            first = fit.run.first_epoch or 0
            self._record.epochs = {at: each for at, each in earlier.epochs.items() if at < first}
        remember_validation(fit.model, self._record)
        fit.run.findings.validation = self._record
        return self._record

    def note(self, epoch: Epoch, failure: Failure) -> Logs:
        own = self._error
        padding = [math.nan] * (N_BLOCKS - len(own.blocks))
        values = failure.has_diverged, own.skill, own.n_rows, own.is_loss, len(own.blocks)
        chiefs = self.fit.from_chief([*values, *own.blocks, *padding])
        has_diverged, skill, n_rows, is_loss, n_blocks, *blocks = chiefs
        self.fit.has_diverged = bool(has_diverged)
        rows = self._record.identity if self._record else ""
        error = HeldOutError(
            tuple(blocks[: int(n_blocks)]), skill, int(n_rows), bool(is_loss), rows
        )
        self.fit.run.note_held_out(VALIDATION, error)
        return {}
