"""The one curve that the stopping rule reads: the folds' error and risk together, or either alone.

The folds are honest, but noisy, and they are other models than the user's. Risk is smooth, and is
measured on the user's own weights, but on made-up rows. The shares were chosen on the stopping
benchmark's quick part.
"""

import math
from dataclasses import dataclass, replace
from statistics import fmean

from keras_dbc.stopping.curves import FOLD_ERROR, FOLD_SKILL, START, MetricHistory

REACH = 2  # epochs on either side, over which the folds' error is averaged
_RISK_SHARE = 0.3
_SETBACK_SHARE = 0.3
_SURE_SKILL = 3.0  # standard errors
_LINEAR_SHARE = 1e-6  # of the first loss


@dataclass(frozen=True)
class Signal:
    """A curve whose lowest point is the best epoch.

    Attributes:
        name: As sentences call it.
        values: By epoch, on the scale of an error rate. NaN where the measurement failed.
        errors: The training error, likewise.
        learned: The epochs in which the model clearly beat a constant guess.
        can_tell: Whether it can show overfitting.
        losses: What the values were made from, if that is not an error rate.
        provisional: The epochs whose values later ones may yet change.
    """

    name: str
    values: dict[int, float]
    errors: dict[int, float]
    learned: frozenset[int]
    can_tell: bool = True
    losses: dict[int, float] | None = None
    provisional: frozenset[int] = frozenset()

    def in_own_units(self, epoch: int) -> float:
        return (self.losses or self.values).get(epoch, math.nan)

    def shown(self, epoch: int) -> str:
        return format(self.in_own_units(epoch), ".4g" if self.losses else ".3f")

    def without(self, epochs: frozenset[int]) -> "Signal":
        values = {epoch: value for epoch, value in self.values.items() if epoch not in epochs}
        return replace(self, values=values)


def risk_alone(history: MetricHistory) -> Signal:
    points = dict(sorted(history.points.items()))
    return Signal(
        name="risk",
        values={epoch: point.risk for epoch, point in points.items()},
        errors={epoch: point.error for epoch, point in points.items()},
        learned=frozenset(filter(history.has_learned, points)),
        can_tell=history.basis.can_tell,
    )


def signal_of(history: MetricHistory) -> Signal:
    """The folds count only if they have a value wherever risk has one.

    The epoch `START` stands for the weights that the fit began with.
    """
    risk = risk_alone(history)
    logged = history.values(FOLD_ERROR)
    fold_errors = {epoch: error for epoch, error in logged.items() if math.isfinite(error)}
    known = [epoch for epoch, value in risk.values.items() if math.isfinite(value)]
    if not known or any(epoch not in fold_errors for epoch in known):
        return risk

    smooth = {epoch: _smoothed(fold_errors, epoch, history.start) for epoch in known}
    provisional = frozenset(epoch for epoch in known if epoch > max(fold_errors) - REACH)
    if not history.basis.has_risk:
        return _from_losses(history, smooth, provisional)
    share = _RISK_SHARE if risk.can_tell else 0.0
    setbacks = _setbacks(risk.errors)
    values = {}
    for epoch, value in risk.values.items():
        mixed = share * value + (1 - share) * smooth.get(epoch, math.nan)
        values[epoch] = mixed + _SETBACK_SHARE * setbacks[epoch]
    name = "the error of folds and stand-ins" if share else "the folds' error"
    skills = history.values(FOLD_SKILL)
    learned = risk.learned | {epoch for epoch in known if skills.get(epoch, 0) >= _SURE_SKILL}
    return Signal(name, values, risk.errors, learned, provisional=provisional)


def _setbacks(errors: dict[int, float]) -> dict[int, float]:
    """How far each training error lies above the lowest so far.

    The folds cannot see that the user's own weights have had a bad epoch, as is common with batch
    normalisation or a high learning rate.
    """
    setbacks = {}
    lowest = math.inf
    for epoch, error in errors.items():
        if error < lowest:
            lowest = error
        setbacks[epoch] = error - lowest
    return setbacks


def _smoothed(errors: dict[int, float], epoch: int, start: int | None) -> float:
    """Centred, so that the lowest value does not lag. Starting weights are no part of a curve."""
    if epoch in (START, start):
        return errors[epoch]
    window = [epoch]
    for distance in range(1, REACH + 1):
        pair = epoch - distance, epoch + distance
        if any(at not in errors or at in (START, start) for at in pair):
            break
        window += pair
    return fmean(errors[at] for at in window)


def _from_losses(
    history: MetricHistory, losses: dict[int, float], provisional: frozenset[int]
) -> Signal:
    """On a logarithmic scale, so that a rise of 0.01 is one of 2%, whatever the targets' units."""
    # A loss may be zero or less, so the scale is linear near zero.
    first_size = abs(losses[min(losses)])
    linear_below = _LINEAR_SHARE * first_size if first_size else 1.0

    def scaled(loss: float) -> float:
        return math.asinh(loss / linear_below) / 2

    epochs = sorted(history.points)
    training = history.values("loss")
    return Signal(
        name="cv_loss",
        values={epoch: scaled(losses.get(epoch, math.nan)) for epoch in epochs},
        errors={at: scaled(training.get(at, losses.get(at, math.nan))) for at in epochs},
        learned=frozenset(losses),
        losses=losses,
        provisional=provisional,
    )
