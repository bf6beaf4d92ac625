"""Runs a fit's measurements, so that one which fails costs neither the others nor the fit."""

import collections
import math
from collections.abc import Callable
from typing import TypeVar

from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.callbacks.measurements.base import Epoch, Measurement
from keras_dbc.models.features import Features
from keras_dbc.utils.errors import is_out_of_memory, warn
from keras_dbc.utils.failures import Failure, tolerating

_M = TypeVar("_M", bound=Measurement)


class Measurements:
    """They run in the order of the list.

    Attributes:
        values: What has been measured with the present weights, by key.
    """

    def __init__(self, fit: MeasuredFit, measurements: list[Measurement]) -> None:
        self._fit = fit
        self._active = list(measurements)
        self._left_out: dict[Measurement, Failure] = {}
        self._measured: dict[Measurement, Failure] = {}  # with the present weights
        self._warned_of: set[Measurement] = set()
        self.values: Logs = {}

    def find(self, kind: type[_M]) -> _M | None:
        """The active one of this class."""
        return next((each for each in self._active if isinstance(each, kind)), None)

    @property
    def keys(self) -> list[str]:
        return [key for measurement in self._active for key in measurement.keys]

    @property
    def are_asked_for(self) -> bool:
        return any(measurement.is_asked_for for measurement in self._active)

    def check(self, features: Features) -> None:
        """A lack of memory is no fault of an argument."""
        for measurement in self._active:
            if measurement.is_asked_for:
                with tolerating(is_out_of_memory):
                    measurement.check(features)

    def begin(self) -> None:
        self._for_each(lambda measurement: measurement.begin())

    def prepare(self) -> None:
        self._for_each(lambda measurement: measurement.prepare())
        self._say_what_is_left_out()

    def _for_each(self, step: Callable[[Measurement], None]) -> None:
        """Leave out those that fail. Of several workers, the chief decides for all."""
        for measurement in list(self._active):
            with Failure() as failure:
                step(measurement)
            (has_failed,) = self._fit.from_chief([bool(failure)])
            if has_failed:
                self._active.remove(measurement)
                self._left_out[measurement] = failure
                measurement.close(failure.reason)

    def why_left_out(self, name: str) -> str | None:
        """None if the measurement of this name takes part, or was not wanted."""
        for measurement, failure in self._left_out.items():
            if measurement.name == name and not failure.is_expected:
                return failure.reason
        return None

    def _say_what_is_left_out(self) -> None:
        names_by_reason = collections.defaultdict(list)
        has_cause = not all(failure.is_expected for failure in self._left_out.values())
        for measurement, failure in self._left_out.items():
            if measurement.is_asked_for and self._fit.runtime.is_chief:
                warn(f"DBCCallback: no {measurement.name}, because {failure.reason}.")
            elif not (failure.is_expected and (self._active or has_cause)):
                names_by_reason[failure.reason].append(measurement.name)
        for reason, names in names_by_reason.items():
            self._fit.say(f"no {' and no '.join(names)}, because {reason}.")

    def begin_epoch(self) -> None:
        self._tolerantly(lambda measurement: measurement.begin_epoch())

    def note_new_weights(self) -> None:
        self._fit.note_new_weights()
        self._measured = {}
        self.values = {}

    def update(self, epoch: Epoch) -> Logs:
        """Measure what is due and still lacking. Returns all the keys, with NaN for the rest."""
        for measurement in self._active:
            if measurement in self._measured or not measurement.is_due(epoch):
                continue
            with Failure() as failure:
                measurement.measure(epoch)
            with Failure() as in_noting:
                self.values |= measurement.note(epoch, failure)
            self._measured[measurement] = failure or in_noting
            if failure.is_out_of_memory:
                measurement.close(failure.reason)
        return dict.fromkeys(self.keys, math.nan) | self.values

    def warn_of_failures(self, epoch: Epoch) -> None:
        """Once for each. Call it when the epoch's values are final."""
        failed = {
            measurement: failure
            for measurement, failure in self._measured.items()
            if failure and measurement.recovers and measurement not in self._warned_of
        }
        if failed:
            self._warned_of.update(failed)
            names = " and the ".join(measurement.name for measurement in failed)
            warn(
                f"The DBC measurement failed in epoch {epoch.number + 1}, in the {names} "
                f"({next(iter(failed.values())).description}). Training goes on. What fails is "
                "logged as NaN, in every epoch in which it does."
            )

    def back_up(self) -> None:
        self._tolerantly(lambda measurement: measurement.back_up())

    def end(self) -> None:
        self._tolerantly(lambda measurement: measurement.end())

    def _tolerantly(self, step: Callable[[Measurement], None]) -> None:
        for measurement in self._active:
            with Failure() as failure:
                step(measurement)
            if failure and self._fit.is_first(f"between epochs, {measurement.name}"):
                warn(
                    f"The DBC measurement failed between epochs, in the {measurement.name} "
                    f"({failure.description}). Training goes on."
                )
