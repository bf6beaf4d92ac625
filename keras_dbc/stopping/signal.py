"""The one curve that the stopping rule reads: the held-out error and risk, or either alone.

Held-out rows are honest, but may be few. Risk is smooth, but is measured on made-up rows. The
constants were chosen on the stopping benchmark's tuning runs.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from keras_dbc.stopping.curves import HELD_OUT_ERROR, RISK, EpochMetrics, MetricHistory, Rule
from keras_dbc.stopping.sources import HeldOutCurve, held_out_curve

_RISK_SHARE = 0.3
_SETBACK_SHARE = 0.15
_RISK_NOISE = 0.01  # Made-up rows have no standard error, and this takes its place.
_SURE_SKILL = 3.0  # standard errors


@dataclass(frozen=True)
class Signal:
    """A curve whose lowest point is the best epoch. Each array has an entry for each epoch.

    Attributes:
        epochs: In rising order.
        values: NaN where the measurement failed.
        errors: The training error, or without risk the training loss.
        learned: Whether the model clearly beat a constant guess.
        logged: By name, the curves behind it, which sentences quote.
        held_out: None if it is risk alone.
        risk_share: Of the values.
        can_tell: Whether it can show overfitting.
        provisional: The epochs whose values later ones may yet change.
    """

    epochs: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    learned: np.ndarray
    logged: dict[str, np.ndarray]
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

    def index_of(self, epoch: int) -> int:
        return int(self.epochs.searchsorted(epoch))

    def noise(self, epoch: int, others: np.ndarray) -> np.ndarray:
        """By how much other epochs' values may differ from this one's, though they are as good."""
        if self.held_out is None or epoch < self.held_out.epochs[0]:
            return np.full(len(others), _RISK_NOISE)
        of_rows = self.held_out.standard_errors(epoch, others)
        return np.hypot((1 - self.risk_share) * of_rows, self.risk_share * _RISK_NOISE)

    def least_gain(self, epoch: int) -> float:
        """The smallest fall in the training error that is worth training on for."""
        if self.held_out is None or not self.held_out.is_loss:
            return _RISK_NOISE
        return self.held_out.standard_error(epoch) / 2

    def shown(self, epoch: int, name: str | None = None) -> str:
        value = self.logged[name or self.name][self.index_of(epoch)]
        return format(value, ".4g" if self.is_loss else ".3f")

    def where(self, is_kept: np.ndarray) -> "Signal":
        return replace(
            self,
            epochs=self.epochs[is_kept],
            values=self.values[is_kept],
            errors=self.errors[is_kept],
            learned=self.learned[is_kept],
            logged={name: curve[is_kept] for name, curve in self.logged.items()},
        )

    def without(self, epochs: frozenset[int]) -> "Signal":
        return self.where(~np.isin(self.epochs, list(epochs)))


def at_epochs(curve: Mapping[int, float], epochs: np.ndarray) -> np.ndarray:
    """NaN where it has no value."""
    return np.fromiter(map(curve.get, epochs.tolist(), itertools.repeat(math.nan)), float)


def all_points(history: MetricHistory) -> Signal:
    """Risk alone, or what stands in its place."""
    epochs = sorted(history.points)
    fields = itertools.chain.from_iterable(map(history.points.__getitem__, epochs))
    risks, errors, *_ = np.fromiter(fields, float).reshape(-1, len(EpochMetrics())).T
    learned = errors <= history.basis.learned_error
    can_tell = history.basis.can_tell
    return Signal(np.array(epochs, int), risks, errors, learned, {"risk": risks}, can_tell=can_tell)


def signal_of(history: MetricHistory, with_folds: bool = True) -> Signal:
    """Its epochs are those that were measured, and any that stands for the starting weights."""
    points = all_points(history)
    is_risk_alone = (history.rule or Rule()).monitor == RISK
    held_out = None if is_risk_alone else held_out_curve(history, with_folds)
    is_held_out = np.isin(points.epochs, held_out.epochs if held_out else [])
    if held_out is None or not is_held_out.any():
        return points.where(np.full(len(points.epochs), history.basis.has_risk))

    indices = np.searchsorted(held_out.epochs, points.epochs).clip(max=len(held_out.epochs) - 1)
    smoothed = held_out.smoothed()[indices]
    logged = at_epochs(history.values(HELD_OUT_ERROR), points.epochs)
    logged = np.where(is_held_out & ~np.isfinite(logged), held_out.values[indices], logged)
    provisional = frozenset(epoch for epoch in held_out.provisional if epoch in history.points)
    signal = replace(points, held_out=held_out, can_tell=True, provisional=provisional)
    if not history.basis.has_risk:
        losses = history.values("loss")
        has_loss = np.isin(points.epochs, list(losses))
        return replace(
            signal,
            values=smoothed,
            errors=np.where(has_loss, at_epochs(losses, points.epochs), smoothed),
            learned=is_held_out,
            logged={HELD_OUT_ERROR: logged},
            risk_share=0.0,
        ).where(is_held_out)

    share = _RISK_SHARE if points.can_tell and not held_out.is_loss else 0.0
    setback_share = 0.0 if held_out.is_loss else _SETBACK_SHARE
    risks = points.values
    values = share * risks + (1 - share) * smoothed + setback_share * _setbacks(points.errors)
    first = is_held_out.argmax()
    is_start = (
        (points.epochs == history.start) & (points.epochs < points.epochs[first]) & (share > 0)
    )
    # Only risk has seen the starting weights, so it sets them against the first epoch.
    values[is_start] = values[first] + risks[is_start] - risks[first]
    return replace(
        signal,
        values=values,
        learned=points.learned | (is_held_out & (held_out.skills[indices] >= _SURE_SKILL)),
        logged={HELD_OUT_ERROR: logged, RISK: risks, "the training error": points.errors},
        risk_share=share,
    ).where(is_held_out | is_start)


def _setbacks(errors: np.ndarray) -> np.ndarray:
    """How far each training error lies above the lowest so far.

    Folds cannot see that the user's own weights have had a bad epoch, as is common with batch
    normalisation or a high learning rate, and a few validation rows may miss it.
    """
    return errors - np.fmin.accumulate(errors)
