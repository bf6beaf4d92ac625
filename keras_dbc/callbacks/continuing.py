"""How a fit takes up the weights that it starts from, and any epochs before its first."""

import math
from collections.abc import Callable
from dataclasses import replace

from keras_dbc.callbacks.state import TrainingState, Weights
from keras_dbc.stopping.curves import FOLD_ERROR, Confusions, EpochMetrics, MeasurementConfig
from keras_dbc.stopping.decision import decide
from keras_dbc.utils.errors import warn

Measure = Callable[[Weights], tuple[EpochMetrics, Confusions | None] | None]
"""Risk on the present basis with other weights, or None if that cannot be had."""


def rebase(run: TrainingState, basis: MeasurementConfig, measure: Measure) -> None:
    """Where earlier values do not compare with those on `basis`, measure the held weights again."""
    old, run.history = run.history, run.history.on_basis(basis)
    if old.basis.matches(basis):
        return
    for epoch, weights in run.weights.items():
        if epoch < run.epoch and (found := measure(weights)):
            run.history = run.history.with_point(epoch, *found)
    if run.is_resumed and run.epoch == run.first_epoch and old.points and not run.weights:
        warn(
            f"Training resumes at epoch {run.epoch + 1}, but the earlier epochs were measured on "
            "other rows or by another release, so only later ones are judged. If a stream gives "
            "new rows on each pass, pass plain ones, as in DBCCallback(x, y)."
        )


def carry_on(run: TrainingState, earlier: TrainingState, start: Weights, measure: Measure) -> None:
    """Continue the `earlier` run if this fit's `start` weights are those of one of its epochs.

    Either way they are a candidate, so that a fit which only does harm can be undone.
    """
    found = measure(start)
    if found is None:
        return
    point, confusions = found
    old = earlier.history
    new = run.history
    epoch = run.epoch - 1
    points = old.points if run.epoch > 0 and old.basis.matches(new.basis) else {}
    same = [at for at in points if math.isclose(points[at].risk, point.risk, rel_tol=1e-5)]
    if same:
        run.history = replace(new.joined(old.before(run.epoch)), basis=new.basis)
        run.weights = dict(earlier.weights)
        run.scores = dict(earlier.scores)
        if max(same) != epoch or decide(old).should_stop:  # it went back, or was told to
            run.history = replace(run.history, patience_from=run.epoch)
        epoch = min(epoch, max(same))
    elif point.error <= new.basis.learned_error:
        run.history = replace(new, start=epoch)
    else:
        return  # they are untrained, and not worth going back to
    run.history = run.history.with_point(epoch, point, confusions)
    run.weights[epoch] = start


def add_start_error(run: TrainingState, error: float) -> None:
    """The folds' error with the starting weights, if those have become a candidate."""
    epoch = run.epoch - 1
    is_new = epoch in run.history.points and epoch not in run.history.values(FOLD_ERROR)
    if is_new and math.isfinite(error):
        run.history = run.history.with_logs(epoch, {FOLD_ERROR: error})
