"""The measurements of one running fit."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keras_dbc import backends
from keras_dbc.analysis.results import LocalDBC, local_result, why_no_score
from keras_dbc.backends.checksums import Checksum
from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.boundary.preparing import find_place, plan_sets, prepare_boundary
from keras_dbc.callbacks import exhibits, records
from keras_dbc.callbacks.final_weights import holding, state_of
from keras_dbc.callbacks.keys import BOUNDARY_KEYS, KEYS
from keras_dbc.callbacks.state import Weights
from keras_dbc.callbacks.training_data import FirstEpochCopy, read_training_data
from keras_dbc.callbacks.trials import Trial
from keras_dbc.callbacks.writer import LogWriter
from keras_dbc.data import Dataset
from keras_dbc.models.caller import build_if_needed
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.models.space import NoSpaceError
from keras_dbc.risk.accuracy import Yardstick
from keras_dbc.risk.contest import Contest
from keras_dbc.risk.error import Risk
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.risk.preparing import prepare_risk
from keras_dbc.risk.stand_ins.augmented import VariantStore
from keras_dbc.stopping.curves import RISK, Confusions, EpochMetrics, MeasurementConfig
from keras_dbc.stopping.standing import Standing
from keras_dbc.tensorboard import schema
from keras_dbc.utils import checks
from keras_dbc.utils.errors import DivergedError, describe, is_out_of_memory, warn
from keras_dbc.utils.statistics import mean_of


class Display(NamedTuple):
    """The callback's options that change what is shown, and no value."""

    class_names: Any
    pictures: bool
    log_rows: bool

    @property
    def shows_rows(self) -> bool:
        return self.log_rows and self.pictures


class EpochResult(NamedTuple):
    """One epoch's measurement. What failed is NaN or None."""

    epoch: int
    checksum: int | None  # of the weights, if a later callback may yet change them
    values: dict[str, float]  # to log, of the keys that were measured
    point: EpochMetrics
    basis: MeasurementConfig | None
    risk: Risk
    boundary: Boundary
    result: LocalDBC | None
    problems: dict[str, str]  # by what failed. An exception would keep its tensors on the device.

    @property
    def has_boundary(self) -> bool:
        """Whether that was tried."""
        return BOUNDARY_KEYS[0] in self.values


class _Risk(NamedTuple):
    features: Features
    meter: RiskMeter
    contest: Contest
    record: schema.RunRecord


class _Failures:
    """What went wrong in one measurement, by the part that failed."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self.diverged: set[str] = set()

    @contextlib.contextmanager
    def noting(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.problems[part] = describe(error)
            if isinstance(error, DivergedError):
                self.diverged.add(part)


class Evaluator:
    """Measures the model with the weights that it has, on `given` data or else on fit's.

    What it prepares, it prepares again once weights that it took for fixed have changed.

    Attributes:
        keys: Those that it logs.
        basis: That of the latest reading, or None if risk has never been prepared.
        class_names: As they are printed.
        yardstick: For an assessment of the latest reading.
        boundary_every: The boundary is to be added to one in so many readings.
    """

    def __init__(
        self,
        model: Any,
        given: tuple,
        options: Options,
        display: Display,
        writer: LogWriter,
        trial: Trial | None,
    ) -> None:
        self._trial, self.yardstick = trial, Yardstick()
        self._model, self._options, self._display, self.writer = model, options, display, writer
        self.data = read_training_data(model, options.model, given, options.groups)
        self._source = self.data.source
        self._is_stream = self.data.is_stream
        self._runtime = runtime = backends.runtime_for(model)
        self.keys, self.is_chief = list(KEYS) if options.n_pairs else [RISK], runtime.is_chief
        self._risk: _Risk | None = None
        self._boundary: BoundaryMeter | None = None
        self._checksums: dict[str, int] = {}  # of the fixed weights behind each of those two
        self._present_checksums: dict[str, Checksum] = {}
        self._said: set[str] = set()
        self.basis: MeasurementConfig | None = None
        self.class_names: list[str] | None = None
        self.boundary_every = 1

    @property
    def features(self) -> Features | None:
        return self._risk.features if self._risk else None

    def prepare(self, variants: VariantStore) -> None:
        """Raises whatever can be known before the first epoch, except a lack of memory."""
        try:
            self._prepare(variants)
        except Exception as error:
            if not is_out_of_memory(error):  # which each measurement meets again, and warns of
                raise

    def _prepare(self, variants: VariantStore) -> None:
        source, options, self._variants = self._source, self._options, variants
        build_if_needed(self._model, source if isinstance(source, Dataset) else source.first_rows)
        if isinstance(source, Dataset):
            with contextlib.suppress(NoSpaceError):  # no option would help, so it only warns later
                self._current_boundary(self._current_risk())
        else:
            features = Features(self._model, source.first_rows, options.model, options.seed)
            self._name_classes(features)
            if options.n_pairs:
                with contextlib.suppress(NoSpaceError):
                    find_place(features, options.model)

    def _watch(self, part: str, fixed_weights: Sequence[Any]) -> None:
        self._present_checksums[part] = Checksum(self._runtime, fixed_weights)
        self._checksums[part] = self._present_checksums[part]()

    def _has_changed(self, part: str) -> bool:
        return self._present_checksums[part]() != self._checksums[part]

    def _current_risk(self, epoch: int = 0) -> _Risk:
        if self._risk and not self._has_changed("risk"):
            return self._risk
        if self._risk and "measured" in self._said and self._is_first("unfrozen"):
            print(
                f"DBCCallback: frozen weights changed in epoch {epoch + 1}, so the features did "
                "too. Values from here on do not compare with earlier ones."
            )
        self._risk = self._boundary = None  # frees the device, and stays None if this fails
        if isinstance(self._source, FirstEpochCopy):
            self._source = self._source.dataset()
        features = Features(self._model, self._source, self._options.model, self._options.seed)
        options = self._options
        if self._trial and options.shared is None:  # a backbone's features make better stand-ins
            options = replace(options, shared=features.backbone is None)
        must_compare = self._trial or options.shared  # with models of any cost
        meter = prepare_risk(features, options, self._variants, is_budgeted=not must_compare)
        self.yardstick = meter.yardstick(features)
        self._name_classes(features)
        self._watch("risk", features.fixed_weights)
        behind_stand_ins = 0 if options.shared else self._checksums["risk"]
        if self._trial:
            self._trial.note(meter.risk_id, behind_stand_ins)
        own = self._checksums["risk"], meter.basis.learned_error, meter.basis.can_tell
        fixed, learned, can_tell, *name = self._from_chief([*own, *bytes.fromhex(meter.risk_id)])
        risk_id = bytes(map(int, name)).hex()
        self.basis = MeasurementConfig(risk_id, int(fixed), learned, can_tell=bool(can_tell))
        record = records.run_record(features, meter, self.class_names, behind_stand_ins)
        self.writer.describe(record, self._is_stream)
        self._risk = _Risk(features, meter, Contest(meter, features.reads_layout), record)
        return self._risk

    def _current_boundary(self, risk: _Risk) -> BoundaryMeter | None:
        old, features = self._boundary, risk.features
        is_current = old and not self._has_changed("boundary")
        if is_current or not self._options.n_pairs:
            return old
        self._boundary = None
        place = find_place(features, self._options.model)
        self._boundary = meter = prepare_boundary(place, self._options)
        self.boundary_every = plan_sets(place, self._options).every
        self._watch("boundary", meter.fixed_weights)
        is_auto = self._options.model.layer == "auto" and features.backbone is not None
        if is_auto and self.is_chief and self._is_first("backbone"):
            print(f"DBCCallback: measuring after the frozen layer {features.backbone.name!r}.")
        thumbnails = self._display.shows_rows and place.data is features.inputs and not place.layers
        record = records.with_boundary(risk.record, meter, place.layers, thumbnails)
        self.writer.describe(record, self._is_stream)
        return meter

    def _name_classes(self, features: Features) -> None:
        head, given = features.classifier.head, self._display.class_names
        if features.inputs.tags is None:
            self.class_names = checks.names("class_names", given, head.n_classes)
            return
        tags = checks.names("class_names", given, head.n_decisions)
        tags = tags or [f"tag {index}" for index in range(head.n_decisions)]
        self.class_names = [name for tag in tags for name in (f"not {tag}", tag)]

    def _is_first(self, kind: str) -> bool:
        is_first = kind not in self._said
        self._said.add(kind)
        return is_first

    def _from_chief(self, values: Iterable[Any]) -> list[float]:
        return self._runtime.from_chief(np.array([*values], float)).tolist()

    def measure_weights(self, other: Weights) -> tuple[EpochMetrics, Confusions | None] | None:
        """Risk alone. None if it fails, or the fixed part has other weights there."""
        risk, held = Risk(), holding(zip(state_of(self._model), other, strict=False))
        with held, contextlib.suppress(Exception):
            if self._risk and not self._has_changed("risk"):
                risk = self._risk.meter.measure()
        point = EpochMetrics.of(self._from_chief(risk.point))
        return None if math.isnan(point.risk) else (point, risk.confusions)

    def measure(self, epoch: int, checksum: int | None) -> EpochResult:
        """Risk alone."""
        risk = Risk()
        boundary = Boundary.of_no_sets(self._options.n_neighbors)
        result = None
        failures = _Failures()
        with failures.noting("set-up"):
            prepared = self._current_risk(epoch)
            self._said.add("measured")
            with failures.noting("risk"):
                risk = prepared.meter.measure()
            result = local_result(prepared.meter, risk, boundary, epoch)
            with failures.noting("boundary"):
                self._current_boundary(prepared)
        has_diverged = "risk" in failures.diverged
        point = EpochMetrics.of(self._from_chief(risk.point._replace(has_diverged=has_diverged)))
        self.boundary_every = int(self._from_chief([self.boundary_every])[0])
        return EpochResult(
            epoch=epoch,
            checksum=checksum,
            values={RISK: point.risk},
            point=point,
            basis=self.basis,
            risk=risk,
            boundary=boundary,
            result=result,
            problems=failures.problems,
        )

    def with_boundary(self, reading: EpochResult) -> EpochResult:
        """The model must still have the weights of `reading`."""
        boundary = reading.boundary
        result = reading.result
        values = dict.fromkeys(BOUNDARY_KEYS, math.nan)
        failures = _Failures()
        if self._risk and self._boundary:
            boundary = self._boundary.unknown()
            with failures.noting("boundary"):
                boundary = self._boundary.measure()
            result = local_result(self._risk.meter, reading.risk, boundary, reading.epoch)
            if not failures.problems:
                values = {key: getattr(result, KEYS[key]) for key in BOUNDARY_KEYS}
        values = dict(zip(values, self._from_chief(values.values()), strict=True))
        return reading._replace(
            values=values | reading.values,
            boundary=boundary,
            result=result,
            problems=reading.problems | failures.problems,
        )

    def change_in_dbc(self, before: np.ndarray | None, now: np.ndarray) -> float:
        """The mean change in the scores of the sets that are valid both times, or else zero."""
        change = math.nan
        if before is not None and before.shape == now.shape:
            change = mean_of(now - before)
        return self._from_chief([np.nan_to_num(change)])[0]

    def standing(self, reading: EpochResult) -> Standing | None:
        if self._risk is None or not reading.risk.answers.size:
            return None
        return self._risk.contest.standing(reading.risk)

    def exhibits(self, reading: EpochResult, weights_of: int) -> schema.Exhibits:
        """The pictures are drawn with the model's present weights, which are of this epoch."""
        if self._risk is None:
            return {}
        shown, risk = self._display.pictures, reading.risk
        data, meter = self._risk.features.inputs, self._risk.meter
        found = exhibits.suspects(data, meter, risk, self._display.shows_rows, not self._is_stream)
        painter = self._boundary if shown and self._runtime.runs_alone else None
        found |= {"plane": None, "confusions": [], "drawn_at": weights_of if painter else None}
        with contextlib.suppress(Exception):  # the measurement has warned of the same fault
            found["confusions"] = exhibits.confusions(risk, None)
            if painter:
                is_own = weights_of == reading.epoch and reading.has_boundary
                own = reading.boundary if is_own else None
                found["plane"] = exhibits.plane(painter, own)
                found["confusions"] = exhibits.confusions(risk, painter)
        return found

    def warn_if_blind(self) -> None:
        warning = self._risk and self._risk.meter.stand_ins.warning
        if warning and self._is_first("blind"):
            warn(warning)

    def warn_of_problems(self, reading: EpochResult) -> None:
        failed = reading.problems
        if any([self._is_first(part) for part in failed]):  # noqa: C419 (each must be noted)
            warn(
                f"The DBC measurement failed in epoch {reading.epoch + 1}, in the "
                f"{' and the '.join(failed)} ({next(iter(failed.values()))}). Training "
                "goes on. What fails is logged as NaN, in every epoch in which it does."
            )

    def warn_of_no_score(self, results: list[LocalDBC], has_learned: bool) -> None:
        """In a model's first epochs it is normal that DBC has no value."""
        results = [result for result in results if len(result.scores)]
        is_blank = self._boundary and results and all(math.isnan(result.mean) for result in results)
        if is_blank and (has_learned or len(results) >= 3) and "boundary" not in self._said:
            warn(f"In every measured epoch, {why_no_score(results[-1])}")
