"""DBC and bend, in a running fit."""

import math

import numpy as np

from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.boundary.preparing import find_feature_space, plan_sets, prepare_boundary
from keras_dbc.callbacks import records
from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.keys import BOUNDARY_KEYS, KEYS
from keras_dbc.callbacks.measured_fit import FixedWeights, MeasuredFit
from keras_dbc.callbacks.measurements.base import Epoch, Measurement
from keras_dbc.models.features import Features
from keras_dbc.results.dbc import LocalDBC, local_result, why_no_score
from keras_dbc.risk.error import Risk
from keras_dbc.stopping.curves import DBC, DBC_FLAT, DBC_SAME_SETS, START
from keras_dbc.stopping.decision import decide
from keras_dbc.utils.errors import NotWantedError, warn
from keras_dbc.utils.failures import Failure
from keras_dbc.utils.statistics import mean_of


class BoundaryMeasurement(Measurement):
    """
    Attributes:
        meter: None unless it is prepared.
        latest: The last measurement, with NaN for what failed.
    """

    name = "boundary"

    def __init__(self, fit: MeasuredFit) -> None:
        super().__init__(fit)
        self.keys = list(BOUNDARY_KEYS)
        self.meter: BoundaryMeter | None = None
        self.latest = Boundary.of_no_sets(fit.options.n_neighbors)
        self._features: Features | None = None  # behind the meter
        self._fixed_weights: FixedWeights | None = None
        self._every = 1  # It is part of one in so many measurements.
        self._blank: list[LocalDBC] | None = []  # all the results, for as long as none has a score

    @property
    def is_asked_for(self) -> bool:
        options = self.fit.options
        has_layer = options.model.layer not in ("auto", None) and options.n_pairs != 0
        return has_layer or bool(set(self.keys) & set(self.fit.callback_list.demanded_keys))

    def check(self, features: Features) -> None:
        if self.fit.options.n_pairs == 0:
            key = next(key for key in self.fit.callback_list.demanded_keys if key in self.keys)
            raise ValueError(
                f"A callback monitors {key!r}, which is not logged with n_pairs=0. Leave `n_pairs` "
                "out."
            )
        if features is self.fit.features:
            self._current_meter()
        else:
            find_feature_space(features, self.fit.options.model)

    def begin(self) -> None:
        if self.fit.options.n_pairs == 0:
            raise NotWantedError("n_pairs=0 turns it off")

    def prepare(self) -> None:
        self._current_meter()

    def _current_meter(self) -> BoundaryMeter:
        fit = self.fit
        features = fit.current_features()
        is_current = self._fixed_weights and not self._fixed_weights.have_changed
        if self.meter and features is self._features and is_current:
            return self.meter
        self.close("it is out of date")
        space = find_feature_space(features, fit.options.model)
        meter = prepare_boundary(space, fit.options)
        self._every = plan_sets(space, fit.options).every
        self._fixed_weights = FixedWeights(fit.runtime, meter.fixed_weights)
        self._features = features
        self.meter = meter
        backbone = features.backbone if fit.options.model.layer == "auto" else None
        if backbone is not None and fit.is_first("backbone"):
            fit.say(f"measuring after the frozen layer {backbone.name!r}.")
        is_at_inputs = space.data is features.inputs and not space.layers
        thumbnails = fit.display.shows_rows and is_at_inputs
        fit.run_record |= records.of_boundary(meter, space.layers, thumbnails)
        return meter

    def is_due(self, epoch: Epoch) -> bool:
        """A costly model's boundary is due less often than its risk, but always at the end."""
        if not epoch.is_due:
            return False
        history = self.fit.run.history
        count = epoch.number // history.every + 1
        is_out_of_date = self._features is not self.fit.features
        (is_scheduled,) = self.fit.from_chief([count % self._every == 0 or is_out_of_date])
        if is_scheduled or epoch.is_last:
            return True
        return history.rule is not None and decide(history).should_stop

    def measure(self, epoch: Epoch) -> None:
        self.latest = Boundary.of_no_sets(self.fit.options.n_neighbors)
        meter = self._current_meter()
        self.latest = meter.unknown()
        self.latest = meter.measure()

    def note(self, epoch: Epoch, failure: Failure) -> Logs:
        run = self.fit.run
        own = [math.nan] * len(self.keys)
        if failure:
            self._blank = None
        else:
            result = local_result(self.fit.current_features(), self.latest, None, Risk())
            own = [getattr(result, KEYS[key]) for key in self.keys]
            if self._blank is not None:
                self._blank = [*self._blank[-2:], result] if math.isnan(result.mean) else None
        values = dict(zip(self.keys, self.fit.from_chief(own), strict=True))
        run.note(values | {DBC_FLAT: mean_of(self.latest.flat_scores)})
        if not math.isnan(values[DBC]):
            self._follow_same_sets(epoch.number, values[DBC])
        return values

    def _follow_same_sets(self, epoch: int, mean: float) -> None:
        """Extend the curve of DBC over the sets that are valid in both this epoch and the last.

        A set that becomes valid or invalid moves the mean, though the boundary may be as it was.
        So this curve starts at the first mean, and moves only by what the other sets do.
        """
        run = self.fit.run
        scores = self.latest.scores
        curve = run.history.before(epoch).values(DBC_SAME_SETS)
        previous = max(curve, default=START)
        kept = {previous: run.scores[previous]} if previous in run.scores else {}
        own_change = math.nan
        if kept and kept[previous].shape == scores.shape:
            own_change = mean_of(scores - kept[previous])
        (change,) = self.fit.from_chief([np.nan_to_num(own_change)])
        run.scores = kept | {epoch: scores}
        run.note({DBC_SAME_SETS: curve[previous] + change if curve else mean})

    def end(self) -> None:
        """In a model's first epochs it is normal that DBC has no value."""
        history = self.fit.run.history
        has_learned = any(history.has_learned(epoch) for epoch in history.points)
        if self._blank and (has_learned or len(self._blank) >= 3):
            warn(f"In every measured epoch, {why_no_score(self._blank[-1])}")

    def close(self, reason: str) -> None:
        self.meter = None
        self._features = None
