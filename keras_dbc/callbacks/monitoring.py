"""The measurements of one running fit."""

import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_dbc import backends
from keras_dbc.callbacks import records, weights
from keras_dbc.callbacks.backup import Backup
from keras_dbc.callbacks.findings import Findings
from keras_dbc.callbacks.keepers import Candidate
from keras_dbc.callbacks.keys import KEYS, RISK
from keras_dbc.callbacks.siblings import Hook
from keras_dbc.callbacks.training_data import GeneratorCopy
from keras_dbc.callbacks.writer import LogWriter
from keras_dbc.classifier.caller import build_if_needed
from keras_dbc.data import Dataset
from keras_dbc.measurement.options import Options
from keras_dbc.measurement.prepare import Measurement, Outcome, prepare, why_no_score
from keras_dbc.measurement.views import Views
from keras_dbc.risk.rule import Curve, Point
from keras_dbc.tensorboard import schema
from keras_dbc.utils import checks
from keras_dbc.utils.errors import DivergedError, describe, warn

_EARLY_MEASUREMENTS = 3

RUNNING: "weakref.WeakValueDictionary[int, Monitoring]" = weakref.WeakValueDictionary()
"""By the id of its `DBCCallback`. This is how `DBCEarlyStopping` finds it."""


class Display(NamedTuple):
    """The callback's options that change what is shown, and no value."""

    class_names: Any
    pictures: bool


class _Latest(NamedTuple):
    epoch: int
    checksum: int | None  # of the weights, if a later callback may yet change them
    values: dict[str, float]
    outcome: Outcome | None  # None if the measurement could not be prepared
    record: schema.EpochRecord | None
    problems: dict[str, Exception | None]  # by what failed


class Monitoring:
    """Measures the model with the weights that it would end with, and passes the values on."""

    def __init__(
        self,
        model: Any,
        source: Dataset | GeneratorCopy,
        options: Options,
        display: Display,
        writer: LogWriter,
        siblings: Sequence[Any],
    ) -> None:
        self._model, self._source, self._options = model, source, options
        self._display, self._siblings, self.writer = display, siblings, writer
        self._runtime = backends.runtime_for(model)
        self._measurement: Measurement | None = None
        self._latest: _Latest | None = None
        self._warned: set[str] = set()
        self._frozen_checksum = 0
        self.findings, self.risk_id = Findings(), ""
        # Hooks to call again if an epoch turns out to be the last only after they have run.
        self.late_listeners: list[Hook] = []
        data = source.first_rows if isinstance(source, GeneratorCopy) else source
        build_if_needed(model, data)
        if isinstance(source, GeneratorCopy):  # raises what can be known before its first epoch
            self._name_classes(Views(model, data, options.model, options.seed))
        else:
            self._prepare()

    def _prepare(self) -> Measurement:
        self._measurement = None  # frees the device, and stays None if this fails
        if isinstance(self._source, GeneratorCopy):
            self._source = self._source.dataset()
        pictures = self._display.pictures and self.writer.active
        measurement = prepare(self._model, self._source, self._options, pictures)
        views, stand_ins = measurement.views, measurement.risk.stand_ins
        self._name_classes(views)
        if views.backbone is not None and self._runtime.is_chief and self._is_first("backbone"):
            print(f"DBCCallback: measuring after the frozen layer {views.backbone.name!r}.")
        if stand_ins.warning and self._is_first("blind"):
            warn(stand_ins.warning)
        facts = [measurement.risk.learned_error, stand_ins.clear_rise, stand_ins.warning is None]
        learned_error, clear_rise, can_tell = self._runtime.from_chief(np.array(facts)).tolist()
        self.findings.curve = curve = Curve(learned_error, clear_rise, bool(can_tell))
        self.writer.describe(
            records.run_record(measurement, curve, self.findings.class_names, pictures)
        )
        self._measurement, self.risk_id = measurement, measurement.risk_id
        self._frozen_checksum = weights.checksum(views.frozen_weights)
        return measurement

    def _name_classes(self, views: Views) -> None:
        head, given = views.features.classifier.head, self._display.class_names
        if views.data.tags is None:
            self.findings.class_names = checks.names("class_names", given, head.n_classes)
            return
        tags = checks.names("class_names", given, head.n_decisions)
        tags = tags or [f"tag {index}" for index in range(head.n_decisions)]
        self.findings.class_names = [name for tag in tags for name in (f"not {tag}", tag)]

    def _is_first(self, kind: str) -> bool:
        is_first = kind not in self._warned
        self._warned.add(kind)
        return is_first

    def _current_measurement(self, epoch: int) -> Measurement:
        """Prepared afresh if training has reached weights that were taken for frozen."""
        if (measurement := self._measurement) is None:
            return self._prepare()
        if weights.checksum(measurement.views.frozen_weights) == self._frozen_checksum:
            return measurement
        if self.findings.curve.points and self._is_first("unfrozen"):
            print(
                f"DBCCallback: frozen weights changed in epoch {epoch + 1}, so the features did "
                "too. Values from here on do not compare with earlier ones."
            )
        del measurement
        return self._prepare()

    def has_measured(self, epoch: int) -> bool:
        return self._latest is not None and self._latest.epoch == epoch

    def measure(self, epoch: int, may_change: bool = False) -> dict[str, float]:
        """The logged values. With `may_change`, a later call checks if the weights are the same."""
        with weights.as_if_ended(self._model, self._siblings):
            latest = self._latest if self.has_measured(epoch) else None
            checksum = weights.checksum(self._model.weights) if may_change or latest else None
            if latest is None or latest.checksum != checksum:
                self._latest = latest = self._measure(epoch, checksum)
        return latest.values

    def _measure(self, epoch: int, checksum: int | None) -> _Latest:
        values, point = dict.fromkeys(KEYS, math.nan), Point()
        outcome = record = None
        problems: dict[str, Exception | None] = {}
        try:
            measurement = self._current_measurement(epoch)
            outcome = measurement.measure(epoch)
            problems = {"boundary": outcome.boundary_error, "risk": outcome.risk_error}
            values, point = _logged_values(outcome), _point(outcome)
            self.findings.confusions[epoch] = outcome.risk.confusions
            if self.writer.active:
                record = records.epoch_record(measurement, outcome, self._display.pictures)
        except Exception as error:
            problems["set-up" if outcome is None else "tab's detail"] = error
        shared = self._runtime.from_chief(np.array([*values.values(), *point], float)).tolist()
        self.findings.curve.points[epoch] = Point.of(shared[len(KEYS) :])
        return _Latest(
            epoch, checksum, dict(zip(KEYS, shared, strict=False)), outcome, record, problems
        )

    def resume(self, stored: Backup, epoch: int) -> Candidate | None:
        """Put an interrupted fit's epochs on the risk curve, and give its candidate's risk."""
        points, candidate = self.findings.curve.points, stored.candidate
        if stored.risk_id == self.risk_id:
            points.update({at: point for at, point in stored.points.items() if at < epoch})
            return candidate
        if candidate.weights is None:
            return None
        # Its value is from another formula or other stand-ins, so measure its weights again.
        with weights.holding(zip(self._model.weights, candidate.weights, strict=True)):
            return candidate._replace(value=self._measure(candidate.epoch, None).values[RISK])

    def publish(self) -> None:
        """Keep and write the latest measurement, now that it is final, and warn if it failed."""
        if (latest := self._latest) is None:
            return
        if latest.outcome:
            self.findings.results.append(latest.outcome.result)
            self.writer.measurement(latest.epoch, latest.outcome, latest.record)
        failed = {part: error for part, error in latest.problems.items() if error}
        if any([self._is_first(part) for part in failed]):  # noqa: C419 (each must be noted)
            warn(
                f"The DBC measurement failed in epoch {latest.epoch + 1}, in the "
                f"{' and the '.join(failed)} ({describe(next(iter(failed.values())))}). Training "
                "goes on. What fails is logged as NaN, in every epoch in which it does."
            )

    def finish(self) -> None:
        """Warn if DBC never had a value. In a model's first epochs that is normal."""
        results, curve = self.findings.results, self.findings.curve
        had_time = len(results) >= _EARLY_MEASUREMENTS or any(map(curve.has_learned, curve.points))
        is_blank = bool(results) and all(math.isnan(result.mean) for result in results)
        if had_time and is_blank and "boundary" not in self._warned:
            warn(f"In every measured epoch, {why_no_score(results[-1])}")


def _logged_values(outcome: Outcome) -> dict[str, float]:
    known = [RISK] if outcome.boundary_error else KEYS
    return {key: getattr(outcome.result, KEYS[key]) if key in known else math.nan for key in KEYS}


def _point(outcome: Outcome) -> Point:
    risk = outcome.risk
    return Point(risk.value, risk.fit, risk.disputed, isinstance(outcome.risk_error, DivergedError))
