"""The one rule that turns a risk curve into the epoch to keep, and a verdict.

It goes back to the epoch of lowest risk only on evidence, and otherwise keeps the last. Stand-ins
miss some of what a model learns, so a flat curve is no reason to go back. The constants were
chosen on the tuning part of the stopping benchmark. Sentences count epochs from 1, as Keras does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple

FORMULA = 2  # the version of risk's definition

CLEAR_RISE = 0.025  # with stand-ins made from neighbours, which favour a smooth model
CLEAR_RISE_OF_VARIANTS = 0.008  # with stand-ins made from the row itself
_LEAST_RISE = 0.005  # below this, nothing counts as evidence
_OVERFITTING = 0.015  # evidence beyond a clear rise, from which it is called that
_SHARP_RISE = 0.075  # which counts at once, as when training collapses
_DISPUTED_WEIGHT = 0.3  # what fitting disputed labels adds to a rise, per share of the rows
_RECENT = 3  # measurements whose median is "now"
_RISE_PATIENCE, _FLAT_PATIENCE = 10, 25  # epochs
_FLAT_FIT = 0.01  # a training error that falls by less in that time has levelled off too


class Point(NamedTuple):
    """One measurement. `risk.score.Risk` defines the values."""

    risk: float = math.nan
    fit: float = math.nan
    disputed: float = 0.0
    has_diverged: bool = False  # why the values are NaN, if they are

    @classmethod
    def of(cls, values: Sequence[float]) -> "Point":
        risk, fit, disputed, has_diverged = map(float, values)
        return cls(risk, fit, disputed, bool(has_diverged))


@dataclass(frozen=True)
class Curve:
    """
    Attributes:
        learned_error: The `fit` at which a model is clearly better than a constant guess.
        clear_rise: How far risk must rise to count as evidence.
        can_tell: Whether the stand-ins can show overfitting.
        points: By epoch, from 0.
    """

    learned_error: float = 0.0
    clear_rise: float = CLEAR_RISE
    can_tell: bool = True
    points: dict[int, Point] = field(default_factory=dict)

    def has_learned(self, epoch: int) -> bool:
        return self.points.get(epoch, Point()).fit <= self.learned_error

    def since(self, first_epoch: int) -> "Curve":
        return replace(self, points={e: p for e, p in self.points.items() if e >= first_epoch})


class Verdict(NamedTuple):
    status: str
    sentence: str
    best_epoch: int | None = None  # to end with if training ended now; None for "as it is"
    fallback_epoch: int | None = None  # of the lowest risk, to which it may yet go back
    should_stop: bool = False


def judge(curve: Curve) -> Verdict:
    epochs = sorted(curve.points)
    known = [epoch for epoch in epochs if math.isfinite(curve.points[epoch].risk)]
    if not epochs:
        return Verdict("cannot tell", "No epoch has been measured.")
    verdict = _judge_known(curve, known) if known else Verdict("failed", "")
    if known[-1:] == epochs[-1:]:
        return verdict
    since = min(epoch for epoch in epochs if not known or epoch > known[-1])
    if curve.points[epochs[-1]].has_diverged:
        sentence = f"Risk has been NaN since epoch {since + 1}, so the weights may have diverged."
        return verdict._replace(status="failed", sentence=sentence, should_stop=False)
    # The model may be sound, so an earlier epoch is kept only if it was already the better one.
    best = epochs[-1] if verdict.best_epoch in (None, *known[-1:]) else verdict.best_epoch
    sentence = f"The measurement of risk has failed since epoch {since + 1}."
    return Verdict("failed", sentence, best, verdict.fallback_epoch)


def _judge_known(curve: Curve, epochs: list[int]) -> Verdict:
    points, last = curve.points, epochs[-1]
    if not curve.can_tell:
        sentence = "No stand-in can show overfitting on this data, so the last epoch is kept."
        return Verdict("cannot tell", sentence, last, last)
    learned = [epoch for epoch in epochs if curve.has_learned(epoch)]
    if not learned:
        return Verdict("not learning", "The model is no better than a constant guess.")
    lowest = min(reversed(learned), key=lambda epoch: points[epoch].risk)
    later = [epoch for epoch in epochs if epoch > lowest]
    if later and _change(curve, lowest, later).evidence >= curve.clear_rise:
        return _after_a_rise(curve, lowest, later)

    at_lowest = f"{points[lowest].risk:.3f} at epoch {lowest + 1}"
    first_at_lowest = next(epoch for epoch in learned if points[epoch].risk == points[lowest].risk)
    flat = [epoch for epoch in epochs if epoch >= first_at_lowest]
    if len(flat) <= _RECENT:
        sentence = f"Risk reached its lowest, {at_lowest} of {last + 1}."
        return Verdict("improving", sentence, last, lowest)
    long_ago = [epoch for epoch in flat if epoch <= last - _FLAT_PATIENCE]
    is_done = bool(long_ago) and -_change(curve, long_ago[-1], flat).fit < _FLAT_FIT
    sentence = f"Risk has not clearly risen from its lowest, {at_lowest}."
    return Verdict("levelled off", sentence, last, lowest, is_done)


def _after_a_rise(curve: Curve, lowest: int, later: list[int]) -> Verdict:
    change, last = _change(curve, lowest, later), later[-1]
    low, now = curve.points[lowest].risk, curve.points[last].risk
    rise = f"Risk rose from {low:.3f} at epoch {lowest + 1} to {now:.3f} at epoch {last + 1}"
    if change.fit >= change.risk / 2:
        status, sentence = "getting worse", f"{rise}, and the training error rose with it."
    elif change.evidence >= curve.clear_rise + _OVERFITTING:
        status = "overfitting"
        sentence = f"{rise} and the training error did not follow, so the later epochs fit noise."
    else:
        status = "levelled off"
        sentence = f"{rise}: too little to call overfitting, but the earlier epoch is the safer."
    n_before = max(1, sum(epoch <= last - _RISE_PATIENCE for epoch in later))
    has_lasted = (
        last - lowest >= _RISE_PATIENCE
        and len(later) > 1
        and all(
            _change(curve, lowest, later[:count]).evidence >= curve.clear_rise
            for count in range(n_before, len(later))
        )
    )
    return Verdict(status, sentence, lowest, lowest, has_lasted)


class _Change(NamedTuple):
    risk: float
    fit: float
    evidence: float  # that the model has got worse on unseen rows


def _change(curve: Curve, start: int, epochs: list[int]) -> _Change:
    """From the epoch `start` to the last few of `epochs`."""
    before, recent = curve.points[start], [curve.points[epoch] for epoch in epochs[-_RECENT:]]
    if not 0 < recent[-1].risk - before.risk < _SHARP_RISE:  # no noise hides or explains that
        recent = recent[-1:]
    now = Point.of([median(values) for values in zip(*recent, strict=True)])
    # A small rise counts for more if the model has since fitted labels that it firmly disputed.
    rise, conceded = now.risk - before.risk, max(0.0, before.disputed - now.disputed)
    evidence = rise + _DISPUTED_WEIGHT * conceded if rise > _LEAST_RISE else 0.0
    return _Change(rise, now.fit - before.fit, evidence)
