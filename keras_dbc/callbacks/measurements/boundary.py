"""DBC and bend, in a running fit."""

import math

import numpy as np

from keras_dbc.boundary.hints import Hints
from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.boundary.preparing import find_feature_space, plan_sets, prepare_boundary
from keras_dbc.boundary.score import bends
from keras_dbc.callbacks.base import Logs
from keras_dbc.callbacks.keys import BOUNDARY_KEYS, KEYS
from keras_dbc.callbacks.measured_fit import FixedWeights, MeasuredFit
from keras_dbc.callbacks.measurements.base import Epoch, Measurement
from keras_dbc.callbacks.validation_rows import ValidationStream
from keras_dbc.data.changing_rows import ChangingRows
from keras_dbc.models.features import Features
from keras_dbc.results.dbc import LocalDBC, local_result, why_no_score
from keras_dbc.results.dbc_sentence import CHANGING_ROWS
from keras_dbc.stopping.curves import (
    BEND_STDERR,
    BY_SIMPLEST,
    DBC,
    DBC_FLAT,
    DBC_SAME_SETS,
    DBC_SKIPPED,
    ROWS_CHANGED,
    START,
)
from keras_dbc.stopping.decision import decide
from keras_dbc.tensorboard.writing import records
from keras_dbc.utils.errors import NotWantedError, warn
from keras_dbc.utils.failures import Failure
from keras_dbc.utils.statistics import mean_of, stderr_of


class BoundaryMeasurement(Measurement):
    """
    Attributes:
        meter: None unless it is prepared.
        latest: The last measurement, with NaN for what failed.
    """

    name = "boundary"
    keys = BOUNDARY_KEYS

    def __init__(self, fit: MeasuredFit) -> None:
        super().__init__(fit)
        self.meter: BoundaryMeter | None = None
        self.latest = Boundary.of_no_sets(fit.options.n_neighbors)
        self._features: Features | None = None  # behind the meter
        self._fixed_weights: FixedWeights | None = None
        self._every = 1  # It is part of one in so many measurements.
        self._blank: list[LocalDBC] | None = []  # all the results, for as long as none has a score
        self._changing_rows: ChangingRows | None = None
        is_training_stream = fit.data.is_watched and not isinstance(fit.data, ValidationStream)
        if is_training_stream and fit.data.watch and fit.options.n_pairs != 0:
            self._changing_rows = ChangingRows(fit.data.watch)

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
        self.meter = None  # This frees its rows before the next are read.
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

    def begin_epoch(self) -> None:
        if self._changing_rows:
            self._changing_rows.begin_second_epoch()

    def _stop_following_rows(self) -> None:
        if self._changing_rows:
            self._changing_rows.close()
        self._changing_rows = None

    def _note_changing_rows(self) -> None:
        run = self.fit.run
        if self._changing_rows is None or run.epoch == run.first_epoch:
            return
        if self._changing_rows.have_changed:
            run.note({ROWS_CHANGED: 1})
            self.fit.say(CHANGING_ROWS[0].lower() + CHANGING_ROWS[1:])
        self._stop_following_rows()

    def is_due(self, epoch: Epoch) -> bool:
        self._note_changing_rows()
        if not epoch.is_due:
            return False
        if self._is_needed(epoch):
            return True
        self.fit.run.note({DBC_SKIPPED: 1})
        with Failure():  # Without memory for the copy, the epoch goes unmeasured.
            self.fit.candidates.hold()
        return False

    def _is_needed(self, epoch: Epoch) -> bool:
        """A costly model's is measured less often, but at both ends and wherever it decides."""
        history = self.fit.run.history
        count = epoch.number // history.every
        is_out_of_date = self._features is not self.fit.features
        (is_scheduled,) = self.fit.from_chief([count % self._every == 0 or is_out_of_date])
        if is_scheduled or epoch.is_last:
            return True
        monitored = [key for key in self.fit.callback_list.demanded_keys if key in self.keys]
        if history.rule is None:
            return bool(monitored)
        decision = decide(history)
        if history.rule.name == BY_SIMPLEST and monitored == [history.rule.monitor]:
            return decision.should_stop or epoch.number in decision.wanted
        return decision.should_stop or bool(monitored)

    def measure(self, epoch: Epoch) -> None:
        self.latest = Boundary.of_no_sets(self.fit.options.n_neighbors)
        meter = self._current_meter()
        self.latest = meter.unknown()
        self.latest = meter.measure(hints=self._hints_before(epoch.number))

    def _hints_before(self, epoch: int) -> Hints | None:
        """An epoch that is measured twice, or resumed, starts from the same ones."""
        by_epoch = self.fit.run.sets
        earlier = [at for at in by_epoch if at < epoch]
        hints = by_epoch[max(earlier)][1:] if earlier else []
        return Hints(*hints) if hints else None

    def note(self, epoch: Epoch, failure: Failure) -> Logs:
        result = None if failure else local_result(self.fit.current_features(), self.latest)
        if result is None or not math.isnan(result.mean):
            self._blank = None
        elif self._blank is not None:
            self._blank = [*self._blank[-2:], result]
        values = self._values_of(result, self.latest)
        self.fit.run.note(values)
        if not math.isnan(values[DBC]):
            self._follow_same_sets(epoch.number, values[DBC])
        return {key: values[key] for key in self.keys}

    def _values_of(self, result: LocalDBC | None, boundary: Boundary) -> Logs:
        """The chief's, of the logged keys and of those that only the history has."""
        own = {key: getattr(result, KEYS[key]) if result else math.nan for key in self.keys}
        own[DBC_FLAT] = mean_of(boundary.flat_scores)
        own[BEND_STDERR] = stderr_of(bends(boundary.bend_crossings))
        return dict(zip(own, self.fit.from_chief(own.values()), strict=True))

    def measure_skipped(self, epoch: int) -> Boundary | None:
        """Measure an earlier epoch and add it to the history, if it was skipped for its cost."""
        fit = self.fit
        if epoch not in fit.run.history.without_dbc or epoch not in fit.candidates:
            return None
        boundary = Boundary.of_no_sets(fit.options.n_neighbors)
        result = None
        with Failure(), fit.candidates.loaded(epoch):
            fixed = filter(None, [fit.fixed_weights, self._fixed_weights])
            have_rows_moved = any(weights.have_changed for weights in fixed)
            if self.meter and fit.features and not have_rows_moved:
                boundary = self.meter.measure()
                result = local_result(fit.features, boundary)
        fit.run.history = fit.run.history.with_logs(epoch, self._values_of(result, boundary))
        return boundary if result else None

    def _follow_same_sets(self, epoch: int, mean: float) -> None:
        """Extend the curve of DBC over the sets that are valid in both this epoch and the last.

        A set that becomes valid or invalid moves the mean, though the boundary may be as it was.
        So this curve starts at the first mean, and moves only by what the other sets do.
        """
        run = self.fit.run
        scores = self.latest.scores
        curve = run.history.values(DBC_SAME_SETS)
        previous = max(curve.keys() - {epoch}, default=START)
        kept = {previous: run.sets[previous]} if previous in run.sets else {}
        own_change = math.nan
        if kept and kept[previous][0].shape == scores.shape:
            own_change = mean_of(scores - kept[previous][0])
        (change,) = self.fit.from_chief([np.nan_to_num(own_change)])
        run.sets = kept | {epoch: [scores, *(self.latest.hints or ())]}
        run.note({DBC_SAME_SETS: curve[previous] + change if previous in curve else mean})

    def end(self) -> None:
        """In a model's first epochs it is normal that DBC has no value."""
        history = self.fit.run.history
        has_learned = any(history.has_learned(epoch) for epoch in history.points)
        if self._blank and (has_learned or len(self._blank) >= 3):
            warn(f"In every measured epoch, {why_no_score(self._blank[-1])}")

    def close(self, reason: str) -> None:
        self.meter = None
        self._features = None
        self._stop_following_rows()
