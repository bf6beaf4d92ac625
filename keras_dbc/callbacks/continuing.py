"""Adds to a fit's history the weights that it starts from, and any epochs before its first."""

import math
from collections.abc import Callable
from dataclasses import replace

from keras_dbc.callbacks.state import TrainingState, Weights
from keras_dbc.stopping.curves import (
    FOLDS,
    Confusions,
    EpochMetrics,
    HeldOutError,
    MeasurementConfig,
    MetricHistory,
)
from keras_dbc.stopping.decision import decide
from keras_dbc.utils.errors import warn

Measure = Callable[[Weights], tuple[EpochMetrics, Confusions | None] | None]
"""Measures risk on the present stand-ins with other weights. It gives None if it cannot."""


class Continuation:
    """Joins the `run` of a fit to the `earlier` one of the same callback, if it continues that.

    Attributes:
        variants: What `augment` made in the earlier run.
        start_weights: Those that the fit began with. They are held until they are measured.
        start_error: The folds' with those weights.
    """

    def __init__(self, run: TrainingState, earlier: TrainingState) -> None:
        self.run = run
        self.variants = earlier.variants
        self.start_weights: Weights | None = None
        self.start_error = HeldOutError()
        self._earlier = earlier

    def join(self, basis: MeasurementConfig, measure: Measure = lambda _: None) -> None:
        """Keep of the earlier epochs what compares with values on `basis`."""
        _rebase(self.run, basis, measure)
        _keep_best_of_older_backup(self.run)
        start = self.start_weights
        earlier = self._earlier
        # These are needed only once, and may hold several copies of the weights.
        self.start_weights = None
        self._earlier = TrainingState()
        if start is None:
            return
        measured = measure(start)
        if not basis.has_risk and self.start_error.blocks:
            measured = EpochMetrics(risk=self.start_error.value, error=0.0), None
        if measured is not None:
            _carry_on(self.run, earlier, start, *measured)
            _add_start_error(self.run, self.start_error)


def _rebase(run: TrainingState, basis: MeasurementConfig, measure: Measure) -> None:
    """Where earlier values do not compare with those on `basis`, measure the held weights again."""
    old = run.history
    run.history = old.on_basis(basis)
    if old.basis.matches(basis):
        return
    for epoch, weights in run.weights.items():
        measured = measure(weights) if epoch < run.epoch else None
        if measured is not None:
            run.history = run.history.with_point(epoch, *measured)
    has_just_resumed = run.is_resumed and run.epoch == run.first_epoch
    if has_just_resumed and old.points and not run.weights:
        warn(
            f"Training resumes at epoch {run.epoch + 1}, but the earlier epochs were measured on "
            "other rows or by another release, so only later ones are judged. If a stream gives "
            "new rows on each pass, pass plain ones, as in DBCCallback(x, y)."
        )


def _keep_best_of_older_backup(run: TrainingState) -> None:
    """Before format 5, a backup has no errors on validation data.

    Its best weights then compete as starting weights do, which only risk has seen.
    """
    if not run.is_resumed or run.epoch != run.first_epoch:
        return
    earlier = run.history.before(run.epoch)
    if not earlier.values("val_loss") or any(earlier.held_out.values()):
        return
    held = [epoch for epoch in run.weights if earlier.has_learned(epoch)]
    if held:
        best = min(held, key=lambda epoch: earlier.points[epoch].risk)
        run.history = replace(run.history, start=best)


def _carry_on(
    run: TrainingState,
    earlier: TrainingState,
    start: Weights,
    point: EpochMetrics,
    confusions: Confusions | None,
) -> None:
    """Continue the `earlier` run if this fit's `start` weights are those of one of its epochs.

    Either way they are a candidate, so that a fit which only does harm can be undone.
    """
    old = earlier.history
    new = run.history
    epoch = run.epoch - 1
    can_continue = run.epoch > 0 and old.basis.matches(new.basis)
    same_epoch = _last_epoch_with_risk(old, point.risk) if can_continue else None
    if same_epoch is not None:
        run.history = replace(new.joined(old.before(run.epoch)), basis=new.basis)
        run.weights = dict(earlier.weights)
        run.sets = dict(earlier.sets)
        if same_epoch != epoch or decide(old).should_stop:
            # The earlier run went back or was told to stop, so its patience is used up.
            run.history = replace(run.history, patience_from=run.epoch)
        epoch = min(epoch, same_epoch)
    elif point.error <= new.basis.learned_error:
        run.history = replace(new, start=epoch)
    else:
        return  # The weights are untrained, and not worth going back to.
    run.history = run.history.with_point(epoch, point, confusions)
    run.weights[epoch] = start


def _last_epoch_with_risk(history: MetricHistory, risk: float) -> int | None:
    """Equal risk on the same stand-ins is taken to mean equal weights."""
    epochs = [
        epoch
        for epoch, point in history.points.items()
        if math.isclose(point.risk, risk, rel_tol=1e-5)
    ]
    return max(epochs, default=None)


def _add_start_error(run: TrainingState, error: HeldOutError) -> None:
    """Note the folds' error with the starting weights, if those have become a candidate."""
    epoch = run.epoch - 1
    is_new = epoch in run.history.points and epoch not in run.history.held_out.get(FOLDS, {})
    if is_new and error.blocks:
        run.history = run.history.with_held_out(FOLDS, epoch, error)
