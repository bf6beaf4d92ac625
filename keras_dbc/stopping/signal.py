"""The one curve that the stopping rule reads: the held-out error and risk, or either alone.

Held-out rows are honest, but may be few. Risk is smooth, but is measured on made-up rows. The
constants were chosen on the stopping benchmark's tuning runs.
"""

import math
from dataclasses import dataclass, replace

from keras_dbc.stopping.curves import HELD_OUT_ERROR, RISK, MetricHistory, Rule
from keras_dbc.stopping.sources import HeldOutCurve, held_out_curve

_RISK_SHARE = 0.3
_SETBACK_SHARE = 0.15
_RISK_NOISE = 0.01  # Made-up rows have no standard error, and this takes its place.
_SURE_SKILL = 3.0  # standard errors


@dataclass(frozen=True)
class Signal:
    """A curve whose lowest point is the best epoch.

    Attributes:
        values: By epoch. NaN where the measurement failed.
        errors: The training error, or without risk the training loss.
        learned: The epochs in which the model clearly beat a constant guess.
        logged: {name: {epoch: value}} of the curves behind it, which sentences quote.
        held_out: None if it is risk alone.
        risk_share: Of the values.
        can_tell: Whether it can show overfitting.
        provisional: The epochs whose values later ones may yet change.
    """

    values: dict[int, float]
    errors: dict[int, float]
    learned: frozenset[int]
    logged: dict[str, dict[int, float]]
    held_out: HeldOutCurve | None = None
    risk_share: float = 1.0
    can_tell: bool = True
    provisional: frozenset[int] = frozenset()

    @property
    def name(self) -> str:
        return next(iter(self.logged))

    @property
    def is_loss(self) -> bool:
        return self.held_out is not None and self.held_out.is_loss

    def noise(self, epoch: int, other: int) -> float:
        """By how much two epochs' values may differ though the two are equally good."""
        if self.held_out is None or min(epoch, other) < self.held_out.epochs[0]:
            return _RISK_NOISE
        of_rows = self.held_out.standard_error(epoch, other)
        return math.hypot((1 - self.risk_share) * of_rows, self.risk_share * _RISK_NOISE)

    def least_gain(self, epoch: int) -> float:
        """The smallest fall in the training error that is worth training on for."""
        if self.held_out is None or not self.held_out.is_loss:
            return _RISK_NOISE
        return self.held_out.standard_error(epoch) / 2

    def shown(self, epoch: int, name: str | None = None) -> str:
        value = self.logged[name or self.name].get(epoch, math.nan)
        return format(value, ".4g" if self.is_loss else ".3f")

    def without(self, epochs: frozenset[int]) -> "Signal":
        values = {epoch: value for epoch, value in self.values.items() if epoch not in epochs}
        return replace(self, values=values)


def risk_alone(history: MetricHistory) -> Signal:
    points = dict(sorted(history.points.items())) if history.basis.has_risk else {}
    risks = {epoch: point.risk for epoch, point in points.items()}
    return Signal(
        values=risks,
        errors={epoch: point.error for epoch, point in points.items()},
        learned=frozenset(filter(history.has_learned, points)),
        logged={"risk": risks},
        can_tell=history.basis.can_tell,
    )


def signal_of(history: MetricHistory, with_folds: bool = True) -> Signal:
    """Its epochs are those that were measured, and any that stands for the starting weights."""
    risk = risk_alone(history)
    is_risk_alone = (history.rule or Rule()).monitor == RISK
    held_out = None if is_risk_alone else held_out_curve(history, with_folds)
    epochs = [epoch for epoch in held_out.epochs if epoch in history.points] if held_out else []
    if held_out is None or not epochs:
        return risk
    logged = {epoch: held_out.value(epoch) for epoch in epochs} | {
        epoch: value
        for epoch, value in history.values(HELD_OUT_ERROR).items()
        if math.isfinite(value)
    }
    smoothed = {epoch: held_out.smoothed(epoch) for epoch in epochs}
    provisional = held_out.provisional.intersection(epochs)
    if not history.basis.has_risk:
        losses = history.values("loss")
        errors = {epoch: losses.get(epoch, smoothed[epoch]) for epoch in epochs}
        curves = {HELD_OUT_ERROR: logged}
        return Signal(smoothed, errors, frozenset(epochs), curves, held_out, 0.0, True, provisional)

    share = _RISK_SHARE if risk.can_tell and not held_out.is_loss else 0.0
    setback_share = 0.0 if held_out.is_loss else _SETBACK_SHARE
    setbacks = _setbacks(risk.errors)
    values = {}
    for epoch in epochs:
        mixed = share * risk.values[epoch] + (1 - share) * smoothed[epoch]
        values[epoch] = mixed + setback_share * setbacks[epoch]
    start = history.start
    if start is not None and start in risk.values and start < epochs[0] and share:
        # Only risk has seen the starting weights, so it sets them against the first epoch.
        values = {start: values[epochs[0]] + risk.values[start] - risk.values[epochs[0]]} | values
    learned = risk.learned | {epoch for epoch in epochs if held_out.skill(epoch) >= _SURE_SKILL}
    curves = {HELD_OUT_ERROR: logged, RISK: risk.values, "the training error": risk.errors}
    return Signal(values, risk.errors, learned, curves, held_out, share, True, provisional)


def _setbacks(errors: dict[int, float]) -> dict[int, float]:
    """How far each training error lies above the lowest so far.

    Folds cannot see that the user's own weights have had a bad epoch, as is common with batch
    normalisation or a high learning rate, and a few validation rows may miss it.
    """
    setbacks = {}
    lowest = math.inf
    for epoch, error in errors.items():
        if error < lowest:
            lowest = error
        setbacks[epoch] = error - lowest
    return setbacks
