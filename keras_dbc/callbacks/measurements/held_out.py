"""Logs what the stopping rule reads of the folds and the validation data."""

import math

from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.measurements.base import Epoch, Measurement
from keras_dbc.stopping.curves import HELD_OUT_ERROR, EpochMetrics
from keras_dbc.stopping.sources import held_out_curve
from keras_dbc.utils.errors import NotWantedError
from keras_dbc.utils.failures import Failure


class HeldOutMeasurement(Measurement):
    """It follows both in the list."""

    name = HELD_OUT_ERROR
    keys = (HELD_OUT_ERROR,)

    def prepare(self) -> None:
        if not self.fit.run.findings.has_held_out_rows:
            raise NotWantedError("there are neither folds nor validation data")

    def is_due(self, epoch: Epoch) -> bool:
        return any(epoch.number in errors for errors in self.fit.run.history.held_out.values())

    def measure(self, epoch: Epoch) -> None:
        """The sources have done that."""

    def note(self, epoch: Epoch, failure: Failure) -> Logs:
        run = self.fit.run
        curve = held_out_curve(run.history)
        value = curve.value(epoch.number) if curve and epoch.number in curve.epochs else math.nan
        if epoch.is_due and not run.has_risk:
            # It takes the place of risk in the history.
            point = EpochMetrics(risk=value, error=0.0, has_diverged=self.fit.has_diverged)
            run.history = run.history.with_point(epoch.number, point)
        return {HELD_OUT_ERROR: value}
