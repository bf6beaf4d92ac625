"""The measurements of one running fit."""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from keras_dbc import backends
from keras_dbc.boundary.local import Boundary, BoundaryMeter
from keras_dbc.callbacks import records, weights
from keras_dbc.callbacks.backup import Backup
from keras_dbc.callbacks.findings import Findings
from keras_dbc.callbacks.keepers import Candidate
from keras_dbc.callbacks.keys import KEYS, RISK
from keras_dbc.callbacks.siblings import Hook
from keras_dbc.callbacks.training_data import GeneratorCopy
from keras_dbc.callbacks.writer import LogWriter
from keras_dbc.classifier.caller import build_if_needed
from keras_dbc.classifier.features import Features
from keras_dbc.data import Dataset
from keras_dbc.measurement.boundary import find_place, prepare_boundary
from keras_dbc.measurement.options import Options
from keras_dbc.measurement.results import LocalDBC, local_result, why_no_score
from keras_dbc.measurement.risk import prepare_risk
from keras_dbc.risk.rule import Curve, Point
from keras_dbc.risk.score import Risk, RiskMeter
from keras_dbc.tensorboard import schema
from keras_dbc.utils import checks
from keras_dbc.utils.errors import DivergedError, describe, warn

_T = TypeVar("_T")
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
    result: LocalDBC | None  # None if risk could not be prepared
    record: schema.EpochRecord | None
    problems: dict[str, Exception | None]  # by what failed


class _Prepared(Generic[_T]):
    """Made when it is needed, and again if the weights that it took for fixed have changed."""

    def __init__(self) -> None:
        self.value: _T | None = None
        self._weights: Sequence[Any] = ()
        self.checksum = 0

    def is_current(self) -> bool:
        return self.value is not None and weights.checksum(self._weights) == self.checksum

    def get(self, make: Callable[[], tuple[_T, Sequence[Any]]]) -> _T:
        if self.value is None or not self.is_current():
            self.value = None  # frees the device, and stays None if `make` fails
            self.value, self._weights = make()
            self.checksum = weights.checksum(self._weights)
        return self.value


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
        self._risk: _Prepared[tuple[Features, RiskMeter, schema.RunRecord]] = _Prepared()
        self._boundary: _Prepared[BoundaryMeter] = _Prepared()
        self._latest: _Latest | None = None
        self._warned: set[str] = set()
        self.findings, self.risk_id = Findings(), ""
        # Hooks to call again if an epoch turns out to be the last only after they have run.
        self.late_listeners: list[Hook] = []
        data = source.first_rows if isinstance(source, GeneratorCopy) else source
        build_if_needed(model, data)
        if isinstance(source, GeneratorCopy):  # raises what can be known before its first epoch
            features = Features(model, data, options.model, options.seed)
            self._name_classes(features)
            find_place(features, options.model)
        else:
            self._risk.get(self._prepare_risk)
            self._boundary.get(self._prepare_boundary)

    def _prepare_risk(self) -> tuple[tuple[Features, RiskMeter, schema.RunRecord], Sequence[Any]]:
        self._boundary = _Prepared()
        if self.findings.curve.points and self._is_first("unfrozen"):
            print(
                f"DBCCallback: frozen weights changed in epoch {self._epoch + 1}, so the features "
                "did too. Values from here on do not compare with earlier ones."
            )
        if isinstance(self._source, GeneratorCopy):
            self._source = self._source.dataset()
        features = Features(self._model, self._source, self._options.model, self._options.seed)
        meter = prepare_risk(features, self._options)
        stand_ins = meter.stand_ins
        self._name_classes(features)
        if stand_ins.warning and self._is_first("blind"):
            warn(stand_ins.warning)
        facts = [meter.learned_error, stand_ins.clear_rise, stand_ins.warning is None]
        learned_error, clear_rise, can_tell = self._runtime.from_chief(np.array(facts)).tolist()
        self.findings.curve = curve = Curve(learned_error, clear_rise, bool(can_tell))
        record = records.run_record(features, meter, curve, self.findings.class_names)
        self.writer.describe(record)
        self.risk_id = meter.risk_id
        return (features, meter, record), features.fixed_weights

    def _prepare_boundary(self) -> tuple[BoundaryMeter, Sequence[Any]]:
        features, _, record = self._risk.get(self._prepare_risk)
        place = find_place(features, self._options.model)
        pictures = self._display.pictures and self.writer.active
        meter = prepare_boundary(place, self._options, pictures)
        is_auto = self._options.model.layer == "auto" and features.backbone is not None
        if is_auto and self._runtime.is_chief and self._is_first("backbone"):
            print(f"DBCCallback: measuring after the frozen layer {features.backbone.name!r}.")
        thumbnails = pictures and place.data is features.inputs and not place.layers
        self.writer.describe(records.with_boundary(record, meter, place.layers, thumbnails))
        return meter, place.classifier.space.fixed_weights or ()

    def _name_classes(self, features: Features) -> None:
        head, given = features.classifier.head, self._display.class_names
        if features.inputs.tags is None:
            self.findings.class_names = checks.names("class_names", given, head.n_classes)
            return
        tags = checks.names("class_names", given, head.n_decisions)
        tags = tags or [f"tag {index}" for index in range(head.n_decisions)]
        self.findings.class_names = [name for tag in tags for name in (f"not {tag}", tag)]

    def _is_first(self, kind: str) -> bool:
        is_first = kind not in self._warned
        self._warned.add(kind)
        return is_first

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
        self._epoch = epoch
        values, risk, problems = dict.fromkeys(KEYS, math.nan), Risk(), dict[str, Any]()
        result = record = None

        @contextlib.contextmanager
        def attempt(part: str) -> Iterator[None]:
            try:
                yield
            except Exception as error:
                problems[part] = error

        with attempt("set-up"):
            features, meter, _ = self._risk.get(self._prepare_risk)
            with attempt("risk"):
                risk = meter.measure()
            boundary = Boundary.of_no_sets(self._options.n_neighbors)
            with attempt("boundary"):
                searcher = self._boundary.get(self._prepare_boundary)
                boundary = searcher.unknown()
                boundary = searcher.measure()
            result = local_result(meter, risk, boundary, epoch)
            known = [RISK] if "boundary" in problems else KEYS
            values |= {key: getattr(result, KEYS[key]) for key in known}
            self.findings.confusions[epoch] = risk.confusions
            if self.writer.active:
                with attempt("tab's detail"):
                    rows = records.suspects(features, meter, risk.margins, self._display.pictures)
                    record = records.epoch_record(boundary, self._boundary.value, risk, rows)
        has_diverged = isinstance(problems.get("risk"), DivergedError)
        point = Point(risk.value, risk.fit, risk.disputed, has_diverged)
        shared = self._runtime.from_chief(np.array([*values.values(), *point], float)).tolist()
        self.findings.curve.points[epoch] = Point.of(shared[len(KEYS) :])
        return _Latest(
            epoch, checksum, dict(zip(KEYS, shared, strict=False)), result, record, problems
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
        if latest.result:
            self.findings.results.append(latest.result)
            disputed = self.findings.curve.points[latest.epoch].disputed
            self.writer.measurement(latest.epoch, latest.result, disputed, latest.record)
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
