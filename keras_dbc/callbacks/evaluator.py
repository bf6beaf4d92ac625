"""Measures risk and the boundary in one running fit.

Either can be left out, or fail, without the other. Both need the model's features, so if those
cannot be set up, both are NaN.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.analysis.results import LocalDBC, local_result, why_no_score
from keras_dbc.backends.checksums import Checksum
from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.boundary.preparing import (
    FeatureSpace,
    find_feature_space,
    plan_sets,
    prepare_boundary,
)
from keras_dbc.callbacks import records
from keras_dbc.callbacks.final_weights import holding, state_of
from keras_dbc.callbacks.keys import BOUNDARY_KEYS, KEYS
from keras_dbc.callbacks.state import Weights
from keras_dbc.callbacks.training_data import FirstEpochCopy, TrainingData
from keras_dbc.callbacks.trials import Trial
from keras_dbc.data import Dataset
from keras_dbc.models.caller import build_if_needed
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.models.space import NoSpaceError
from keras_dbc.risk.error import Risk
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.risk.preparing import prepare_risk
from keras_dbc.risk.stand_ins.augmented import VariantStore
from keras_dbc.stopping.curves import RISK, Confusions, EpochMetrics, MeasurementConfig
from keras_dbc.tensorboard import schema
from keras_dbc.utils.errors import is_out_of_memory, warn
from keras_dbc.utils.failures import Failure, tolerating
from keras_dbc.utils.statistics import mean_of


class Display(NamedTuple):
    """The callback's options that change what is shown, and no value."""

    class_names: Sequence[object] | None
    pictures: bool
    log_rows: bool

    @property
    def shows_rows(self) -> bool:
        return self.log_rows and self.pictures


@dataclass(frozen=True)
class EpochResult:
    """One epoch's measurement. What failed is NaN or None.

    Attributes:
        checksum: Of the weights, if a later callback may yet change them.
        values: To log, of the keys that were measured.
        problems: By the part that failed.
    """

    epoch: int
    checksum: int | None
    values: dict[str, float]
    point: EpochMetrics
    basis: MeasurementConfig | None
    risk: Risk
    boundary: Boundary
    result: LocalDBC | None
    problems: dict[str, str]

    @property
    def has_boundary(self) -> bool:
        """Whether that was tried."""
        return BOUNDARY_KEYS[0] in self.values


class _FixedWeights:
    """Those that something was prepared with."""

    def __init__(self, runtime: backends.Runtime, weights: Sequence[keras.Variable]) -> None:
        self._present = Checksum(runtime, weights)
        self.checksum = self._present()

    @property
    def have_changed(self) -> bool:
        return self._present() != self.checksum


class Evaluator:
    """Measures the model with the weights that it has.

    What it prepares, it prepares again once weights that it took for fixed have changed.

    Attributes:
        features, risk_meter, boundary_meter: None until they have been prepared.
        task: What the model predicts.
        keys: Those that it logs.
        basis: That of the latest measurement, or None if risk has never been prepared.
        class_names: As they are printed.
        boundary_every: The boundary is to be added to one in so many measurements.
        run_record: For the tab, if it has changed since it was last taken.
    """

    def __init__(
        self,
        model: keras.Model,
        data: TrainingData,
        options: Options,
        display: Display,
        trial: Trial | None,
    ) -> None:
        self.data = data
        self.display = display
        self.runtime = backends.runtime_for(model)
        self._model = model
        self._options = options
        self._trial = trial
        self._source = data.source
        self._variants = VariantStore()
        self._with_referee = True
        self._fixed: dict[str, _FixedWeights] = {}  # behind the features, and behind the boundary
        self._space: FeatureSpace | None = None
        self._said: set[str] = set()
        self.features: Features | None = None
        self.risk_meter: RiskMeter | None = None
        self.boundary_meter: BoundaryMeter | None = None
        self.basis: MeasurementConfig | None = None
        self.class_names: list[str] | None = None
        self.boundary_every = 1
        self.run_record: schema.RunRecord | None = None

        first_rows = self._source if isinstance(self._source, Dataset) else self._source.first_rows
        self.task = first_rows.task
        self.keys = list(BOUNDARY_KEYS) if options.n_pairs and self.task.has_boundary else []
        if self.task.has_risk:
            self.keys.append(RISK)
        with tolerating(_is_met_again):
            build_if_needed(model, first_rows)
            if isinstance(self._source, Dataset):
                self._current_features()
            else:
                self._check(Features(model, first_rows, options.model, options.seed))

    def _check(self, features: Features) -> None:
        """A stream that can be read only once is prepared after the first epoch."""
        self._name_classes(features)
        if self._has_boundary:
            find_feature_space(features, self._options.model)

    def prepare(self, variants: VariantStore, with_referee: bool) -> None:
        """Raises whatever can be known before the first epoch, unless no option would help."""
        self._variants = variants
        self._with_referee = with_referee
        self.risk_meter = None
        if self.features:
            with tolerating(_is_met_again):
                self._current_risk(self.features)
            with tolerating(_is_met_again):
                self._current_boundary(self.features)

    @property
    def _has_boundary(self) -> bool:
        return BOUNDARY_KEYS[0] in self.keys

    def _current_features(self, epoch: int = 0) -> Features:
        if self.features and not self._fixed["features"].have_changed:
            return self.features
        if self.features and "measured" in self._said and self._is_first("unfrozen"):
            print(
                f"DBCCallback: frozen weights changed in epoch {epoch + 1}, so the features did "
                "too. Values from here on do not compare with earlier ones."
            )
        # This frees the device, and they stay None if the rest fails.
        self.features = None
        self.risk_meter = None
        self.boundary_meter = None
        self._space = None
        if isinstance(self._source, FirstEpochCopy):
            self._source = self._source.dataset()
        features = Features(self._model, self._source, self._options.model, self._options.seed)
        self._name_classes(features)
        self._fixed["features"] = _FixedWeights(self.runtime, features.fixed_weights)
        self.features = features
        if not self.task.has_risk:
            self.basis = MeasurementConfig(features.inputs.fingerprint, has_risk=False)
        self._describe(features)
        return features

    def _is_shared(self, features: Features) -> bool:
        """A backbone's features make better stand-ins than the inputs do."""
        if self._trial and self._options.shared is None:
            return features.backbone is None
        return bool(self._options.shared)

    def _behind_stand_ins(self, features: Features) -> int:
        return 0 if self._is_shared(features) else self._fixed["features"].checksum

    def _current_risk(self, features: Features) -> RiskMeter | None:
        if self.risk_meter or not self.task.has_risk:
            return self.risk_meter
        options = replace(self._options, shared=self._is_shared(features))
        must_compare = bool(self._trial or options.shared)  # with models of any cost
        meter = prepare_risk(
            features,
            options,
            self._variants,
            is_budgeted=not must_compare,
            with_referee=self._with_referee or must_compare,
        )
        if self._trial and self._with_referee:
            self._trial.note(meter.risk_id, self._behind_stand_ins(features))
        own = self._fixed["features"].checksum, meter.basis.learned_error, meter.basis.can_tell
        fixed, learned, can_tell, *name = self._from_chief([*own, *bytes.fromhex(meter.risk_id)])
        risk_id = bytes(map(int, name)).hex()
        self.basis = MeasurementConfig(risk_id, int(fixed), learned, can_tell=bool(can_tell))
        self.risk_meter = meter
        self._describe(features)
        return meter

    def _current_boundary(self, features: Features) -> None:
        is_current = self.boundary_meter and not self._fixed["boundary"].have_changed
        if is_current or not self._has_boundary:
            return
        self.boundary_meter = None
        self._space = find_feature_space(features, self._options.model)
        meter = prepare_boundary(self._space, self._options)
        self.boundary_every = plan_sets(self._space, self._options).every
        self._fixed["boundary"] = _FixedWeights(self.runtime, meter.fixed_weights)
        self.boundary_meter = meter
        backbone = features.backbone if self._options.model.layer == "auto" else None
        if backbone is not None and self.runtime.is_chief and self._is_first("backbone"):
            print(f"DBCCallback: measuring after the frozen layer {backbone.name!r}.")
        self._describe(features)

    def _describe(self, features: Features) -> None:
        record = records.run_record(features, self.class_names, self.display.log_rows)
        if self.risk_meter:
            blind = self.risk_meter.stand_ins.warning if self._with_referee else None
            record |= records.of_risk(self.risk_meter, self._behind_stand_ins(features), blind)
        space = self._space
        if self.boundary_meter and space:
            is_at_inputs = space.data is features.inputs and not space.layers
            thumbnails = self.display.shows_rows and is_at_inputs
            record |= records.of_boundary(self.boundary_meter, space.layers, thumbnails)
        self.run_record = record

    def _name_classes(self, features: Features) -> None:
        n_classes = features.classifier.head.n_classes
        self.class_names = self.task.class_names(self.display.class_names, n_classes)

    def _is_first(self, kind: str) -> bool:
        is_first = kind not in self._said
        self._said.add(kind)
        return is_first

    def _from_chief(self, values: Iterable[float]) -> list[float]:
        return self.runtime.from_chief(np.array([*values], float)).tolist()

    def measure_weights(self, other: Weights) -> tuple[EpochMetrics, Confusions | None] | None:
        """The risk of earlier weights.

        None if it fails, or the fixed part has other weights there. They then cannot be kept.
        """
        risk = Risk()
        with holding(zip(state_of(self._model), other, strict=False)), Failure() as failure:
            if self.risk_meter and not self._fixed["features"].have_changed:
                risk = self.risk_meter.measure()
        # Weights that have diverged are no loss.
        if failure and not failure.has_diverged and self._is_first("earlier weights"):
            warn(
                f"Weights from before this fit could not be measured ({failure.description}). "
                "Training goes on, and cannot go back to them."
            )
        point = EpochMetrics.of(self._from_chief(risk.point))
        return None if math.isnan(point.risk) else (point, risk.confusions)

    def measure(self, epoch: int, checksum: int | None) -> EpochResult:
        """Measure risk, and prepare the boundary, which `with_boundary` then measures."""
        risk = Risk()
        boundary = Boundary.of_no_sets(self._options.n_neighbors)
        result = None
        failures = {"set-up": Failure(), "risk": Failure(), "boundary": Failure()}
        with failures["set-up"]:
            features = self._current_features(epoch)
            self._said.add("measured")
            with failures["risk"]:
                meter = self._current_risk(features)
                risk = meter.measure() if meter else risk
            result = local_result(features, boundary, self.risk_meter, risk, epoch)
            with failures["boundary"]:
                self._current_boundary(features)
        own_point = risk.point._replace(has_diverged=failures["risk"].has_diverged)
        *point, reported, every = self._from_chief([*own_point, risk.reported, self.boundary_every])
        self.boundary_every = int(every)
        return EpochResult(
            epoch=epoch,
            checksum=checksum,
            values={RISK: reported} if self.task.has_risk else {},
            point=EpochMetrics.of(point),
            basis=self.basis,
            risk=risk,
            boundary=boundary,
            result=result,
            problems={part: failure.description for part, failure in failures.items() if failure},
        )

    def with_boundary(self, measured: EpochResult) -> EpochResult:
        """The model must still have the weights that were measured."""
        boundary = measured.boundary
        result = measured.result
        values = dict.fromkeys(BOUNDARY_KEYS, math.nan)
        failure = Failure()
        if self.features and self.boundary_meter:
            boundary = self.boundary_meter.unknown()
            with failure:
                boundary = self.boundary_meter.measure()
            result = local_result(
                self.features, boundary, self.risk_meter, measured.risk, measured.epoch
            )
            if not failure:
                values = {key: getattr(result, KEYS[key]) for key in BOUNDARY_KEYS}
        values = dict(zip(values, self._from_chief(values.values()), strict=True))
        return replace(
            measured,
            values=values | measured.values,
            boundary=boundary,
            result=result,
            problems=measured.problems | ({"boundary": failure.description} if failure else {}),
        )

    def change_in_dbc(self, before: np.ndarray | None, now: np.ndarray) -> float:
        """The mean change in the scores of the sets that are valid both times, or else zero."""
        change = math.nan
        if before is not None and before.shape == now.shape:
            change = mean_of(now - before)
        return self._from_chief([np.nan_to_num(change)])[0]

    def warn_if_blind(self) -> None:
        warning = self.risk_meter.stand_ins.warning if self.risk_meter else None
        if warning and self._is_first("blind"):
            warn(warning)

    def warn_of_problems(self, measured: EpochResult) -> None:
        failed = measured.problems
        new_parts = [part for part in failed if self._is_first(part)]
        if new_parts:
            warn(
                f"The DBC measurement failed in epoch {measured.epoch + 1}, in the "
                f"{' and the '.join(new_parts)} ({failed[new_parts[0]]}). Training "
                "goes on. What fails is logged as NaN, in every epoch in which it does."
            )

    def warn_of_no_score(self, results: list[LocalDBC], has_learned: bool) -> None:
        """In a model's first epochs it is normal that DBC has no value."""
        results = [result for result in results if len(result.scores)]
        is_blank = bool(results) and all(math.isnan(result.mean) for result in results)
        if is_blank and (has_learned or len(results) >= 3) and "boundary" not in self._said:
            warn(f"In every measured epoch, {why_no_score(results[-1])}")


def _is_met_again(error: Exception) -> bool:
    """No option would help with these, so each measurement meets them, and the first warns."""
    return isinstance(error, NoSpaceError) or is_out_of_memory(error)
