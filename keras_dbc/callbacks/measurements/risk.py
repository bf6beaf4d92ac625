"""The error on stand-ins, in a running fit."""

import math

from keras_dbc.callbacks.backup import Backup
from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.final_weights import holding, state_of
from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.callbacks.measurements.base import Epoch, Measurement
from keras_dbc.callbacks.state import Weights
from keras_dbc.models.features import Features
from keras_dbc.models.profiling import profile_of
from keras_dbc.risk.error import Risk
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.risk.preparing import prepare_risk
from keras_dbc.risk.stand_ins.augmented import VariantStore
from keras_dbc.risk.stand_ins.augmenter import variants_of
from keras_dbc.stopping.curves import (
    RISK,
    Confusions,
    EpochMetrics,
    MeasurementConfig,
    MetricHistory,
)
from keras_dbc.tensorboard.writing import records
from keras_dbc.utils.errors import NotWantedError, warn
from keras_dbc.utils.failures import Failure

_ID_BYTES = 8


class RiskMeasurement(Measurement):
    """Where risk is the only signal, the referee checks and labels the stand-ins.

    Attributes:
        meter: None unless it is prepared.
        latest: The last measurement, which is NaN if it failed.
    """

    name = "risk"
    keys = (RISK,)

    def __init__(self, fit: MeasuredFit) -> None:
        super().__init__(fit)
        self.meter: RiskMeter | None = None
        self.latest = Risk()
        self._features: Features | None = None  # behind the meter
        self._with_referee = False
        self._own_basis = MeasurementConfig("00" * _ID_BYTES, fixed_weights=0)
        self._backup = Backup(fit.callback_list, "dbc_stand_ins")
        stored = self._backup.load()
        fit.run.variants = VariantStore(stored.arrays) if stored else fit.continuation.variants

    @property
    def is_asked_for(self) -> bool:
        options = self.fit.options
        has_options = options.augment is not None or options.stand_ins is not None
        return has_options or RISK in self.fit.callback_list.demanded_keys

    def check(self, features: Features) -> None:
        options = self.fit.options
        task = features.inputs.task
        if RISK in self.fit.callback_list.demanded_keys and not task.has_risk:
            task.require_known()
            raise ValueError(
                f"A callback monitors {RISK!r}, which is not logged for every kind of target, but "
                'only for classes and tags. Monitor "held_out_error".'
            )
        if task.has_risk and options.augment is not None:
            variants_of(features, options.augment, features.data.order[:32])
        elif task.has_risk:
            profile_of(features, options.seed, options.stand_ins)

    def prepare(self) -> None:
        task = self.fit.current_features().inputs.task
        task.require_known()
        if not task.has_risk:
            raise NotWantedError("only classes and tags have one")
        self._current_meter()

    def _current_meter(self) -> RiskMeter:
        fit = self.fit
        features = fit.current_features()
        is_monitored = RISK in fit.callback_list.demanded_keys
        with_referee = is_monitored or not fit.run.findings.has_held_out_rows
        if self.meter and features is self._features and with_referee == self._with_referee:
            return self.meter
        self.close("it is out of date")
        meter = prepare_risk(
            features, fit.options, fit.run.variants, is_budgeted=True, with_referee=with_referee
        )
        assert fit.fixed_weights is not None
        blind = meter.stand_ins.warning if with_referee else None
        fit.run_record |= records.of_risk(meter, fit.fixed_weights.checksum, blind)
        fit.run.findings.stand_ins = meter.stand_ins.names
        self._own_basis = meter.basis._replace(fixed_weights=fit.fixed_weights.checksum)
        self._features = features
        self._with_referee = with_referee
        self.meter = meter
        return meter

    def measure(self, epoch: Epoch) -> None:
        self.latest = Risk()
        self.latest = self._current_meter().measure()

    def note(self, epoch: Epoch, failure: Failure) -> Logs:
        fit = self.fit
        own_point = self.latest.point._replace(has_diverged=failure.has_diverged)
        *point, reported = fit.from_chief([*own_point, self.latest.reported])
        fit.continuation.join(self._chiefs_basis(), self._measure_other)
        history = fit.run.history
        fit.run.history = history.with_point(
            epoch.number, EpochMetrics.of(point), self.latest.confusions
        )
        warning = self.meter.stand_ins.warning if self.meter and self._with_referee else None
        if warning and fit.is_first("blind"):
            warn(warning)
        return {RISK: reported}

    def _chiefs_basis(self) -> MeasurementConfig:
        own = self._own_basis
        values = (
            own.fixed_weights or 0,
            own.learned_error,
            own.can_tell,
            *bytes.fromhex(own.risk_id),
        )
        fixed, learned, can_tell, *name = self.fit.from_chief(values)
        risk_id = bytes(map(int, name)).hex()
        return MeasurementConfig(risk_id, int(fixed), learned, can_tell=bool(can_tell))

    def _measure_other(self, weights: Weights) -> tuple[EpochMetrics, Confusions | None] | None:
        """The risk of earlier weights.

        None if it fails, or the fixed part has other weights there. They then cannot be kept.
        """
        fit = self.fit
        risk = Risk()
        with Failure() as failure, holding(zip(state_of(fit.model), weights, strict=False)):
            if self.meter and fit.fixed_weights and not fit.fixed_weights.have_changed:
                risk = self.meter.measure()
        # Weights that have diverged are no loss.
        if failure and not failure.has_diverged and fit.is_first("earlier weights"):
            warn(
                f"Weights from before this fit could not be measured ({failure.description}). "
                "Training goes on, and cannot go back to them."
            )
        point = EpochMetrics.of(fit.from_chief(risk.point))
        return None if math.isnan(point.risk) else (point, risk.confusions)

    def back_up(self) -> None:
        """What `augment` made is saved without any epoch, and so only when the stand-ins change."""
        store = self.fit.run.variants
        basis_alone = MetricHistory(self.fit.run.history.basis)
        if store.variants and self._backup.lacks(basis_alone) and self.fit.runtime.is_chief:
            self._backup.save(basis_alone, store.for_backup())

    def close(self, reason: str) -> None:
        self.meter = None
        self._features = None
