"""The rule that gave the runs of releases 1 to 3 their status and their epoch to keep."""

import math
from statistics import median
from typing import NamedTuple

from keras_dbc.legacy.classes import Basis, History, Point, Rule

FIRST_CLEAR_RISE = 0.025  # which release 1 does not record
_SHARP_RISE = 0.075
_RECENT = 3


class Verdict(NamedTuple):
    status: str
    sentence: str
    best_epoch: int | None = None


def basis_before_release_3(
    points: dict[int, Point], learned_error: float, clear_rise: float, can_tell: bool
) -> Basis:
    """Their rule knew no ties, and added a bonus to a rise once disputed labels had been fitted."""
    known = [points[epoch] for epoch in sorted(points) if math.isfinite(points[epoch].risk)]
    learned = [point for point in reversed(known) if point.error <= learned_error]
    bonus = 0.0
    if learned:
        lowest = min(learned, key=lambda point: point.risk)
        still_disputed = median(point.disputed for point in known[-_RECENT:])
        bonus = 0.3 * max(0, lowest.disputed - still_disputed)
    return Basis(
        learned_error=learned_error,
        clear_rise=max(0.005, clear_rise - bonus),
        can_tell=can_tell,
        sure_rise=max(0.005, clear_rise + 0.015 - bonus),
        tie=0,
    )


def stored_verdict(history: History) -> Verdict:
    rule = history.rule or Rule()
    verdict = _by_evidence(history, rule)
    if rule.name == "evidence":
        return verdict
    best = _best_value(history, rule)
    sentence = verdict.sentence
    if best not in (None, verdict.best_epoch):
        extreme = "lowest" if rule.mode == "min" else "highest"
        sentence += f" But the stopper goes by the epoch where {rule.monitor} was {extreme}."
    return Verdict(verdict.status, sentence, best)


def _has_learned(history: History, epoch: int) -> bool:
    return history.points[epoch].error <= history.basis.learned_error


def _best_value(history: History, rule: Rule) -> int | None:
    best = None
    best_value = math.inf
    for epoch, logged in sorted(history.logs.get(rule.monitor, {}).items()):
        if epoch < rule.start_from_epoch or not math.isfinite(logged):
            continue
        is_measured = rule.monitor.startswith("dbc") and epoch in history.points
        if is_measured and not _has_learned(history, epoch):
            continue
        value = logged if rule.mode == "min" else -logged
        if best_value - value > rule.min_delta:
            best = epoch
            best_value = value
    return best


def _by_evidence(history: History, rule: Rule) -> Verdict:
    epochs = [epoch for epoch in sorted(history.points) if epoch >= rule.start_from_epoch]
    known = [epoch for epoch in epochs if math.isfinite(history.points[epoch].risk)]
    if not epochs:
        past = " past start_from_epoch" if history.points else ""
        return Verdict("cannot tell", f"No epoch{past} has been measured.")
    verdict = _of_known_epochs(history, known) if known else Verdict("failed", "")
    if known[-1:] == epochs[-1:]:
        return verdict
    since = 1 + min(epoch for epoch in epochs if not known or epoch > known[-1])
    if history.points[epochs[-1]].has_diverged:
        sentence = f"Risk has had no value since epoch {since}, so the weights may have diverged."
        return Verdict("failed", sentence, verdict.best_epoch)
    best = epochs[-1] if verdict.best_epoch in (None, *known[-1:]) else verdict.best_epoch
    return Verdict("failed", f"The measurement of risk has failed since epoch {since}.", best)


def _of_known_epochs(history: History, epochs: list[int]) -> Verdict:
    points = history.points
    last = epochs[-1]
    if not history.basis.can_tell:
        sentence = "No stand-in can show overfitting on this data, so the last epoch is kept."
        return Verdict("cannot tell", sentence, last)
    learned = [epoch for epoch in epochs if _has_learned(history, epoch)]
    if not learned:
        return Verdict("not learning", "The model is no better than a constant guess.")
    lowest = min(reversed(learned), key=lambda epoch: points[epoch].risk)
    best = max(e for e in learned if points[e].risk <= points[lowest].risk + history.basis.tie)
    if best < last:
        change = _change(points[lowest], [points[epoch] for epoch in epochs if epoch > lowest])
        if change.risk >= history.basis.clear_rise:
            return _after_a_rise(history, best, last, change)

    at_lowest = f"{points[lowest].risk:.3f} at epoch {lowest + 1}"
    first_at_lowest = next(epoch for epoch in learned if points[epoch].risk == points[lowest].risk)
    if sum(epoch >= first_at_lowest for epoch in epochs) <= _RECENT:
        return Verdict("improving", f"Risk reached its lowest, {at_lowest} of {last + 1}.", last)
    sentence = f"Risk has not clearly risen from its lowest, {at_lowest}."
    return Verdict("levelled off", sentence, last)


def _after_a_rise(history: History, best: int, last: int, change: Point) -> Verdict:
    low = history.points[best].risk
    now = history.points[last].risk
    rise = f"Risk rose from {low:.3f} at epoch {best + 1} to {now:.3f} at epoch {last + 1}"
    if change.error >= change.risk / 2:
        return Verdict("getting worse", f"{rise}, and the training error rose with it.", best)
    if change.risk >= history.basis.sure_rise:
        sentence = f"{rise} and the training error did not follow, so the later epochs fit noise."
        return Verdict("overfitting", sentence, best)
    sentence = f"{rise}: too little to call overfitting, but the earlier epoch is the safer."
    return Verdict("levelled off", sentence, best)


def _change(before: Point, later: list[Point]) -> Point:
    recent = later[-_RECENT:]
    if not 0 < recent[-1].risk - before.risk < _SHARP_RISE:
        recent = recent[-1:]
    risk = median(point.risk for point in recent)
    error = median(point.error for point in recent)
    return Point(risk - before.risk, error - before.error)
