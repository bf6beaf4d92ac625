"""The one function that turns a history into the epoch to keep, and a verdict.

By evidence, it goes back to an earlier epoch only if risk has clearly risen. Stand-ins miss some
of what a model learns, so a flat curve is no reason to go back, and the later epoch wins a tie. The
constants were chosen on the tuning part of the stopping benchmark.
"""

import math
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from keras_dbc.stopping.curves import (
    BY_BEST_VALUE,
    BY_SIMPLEST,
    RISK,
    START,
    MetricHistory,
    Rule,
    is_ours,
    name_epoch,
    name_weights,
)
from keras_dbc.stopping.simplest import simplest_as_good_as

PATIENCE_EPOCHS = 15  # by the best value
_TIE = 0.002  # how near the lowest risk a later epoch's must be to beat it
_CLEAR_RISE = 0.01  # how far risk must rise to count as evidence
_SURE_RISE = 0.03  # the rise from which it is called overfitting
_SHARP_RISE = 0.075  # which counts at once, as when training collapses
_RECENT = 3  # measurements whose median is "now"
_RISE_PATIENCE, _FLAT_PATIENCE = 10, 25  # epochs
_FLAT_ERROR = 0.01  # a training error that falls by less in that time has levelled off too


class StoppingDecision(NamedTuple):
    status: str
    sentence: str
    best_epoch: int | None = None  # to end with if training ended now; None for "as it is"
    fallback_epoch: int | None = None  # of the best value, to which it may yet go back
    should_stop: bool = False
    why: str = ""  # the rest of a sentence that names `best_epoch`
    contenders: frozenset[int] = frozenset()  # further epochs to which it may yet go back

    @property
    def wanted(self) -> set[int]:
        """The epochs whose weights are to be held."""
        epochs = self.best_epoch, self.fallback_epoch, *self.contenders
        return {epoch for epoch in epochs if epoch is not None}

    @property
    def trained_epoch(self) -> int | None:
        """`best_epoch` as users get it. As an index, `START` would mean the last."""
        return None if self.best_epoch == START else self.best_epoch


def decide(history: MetricHistory) -> StoppingDecision:
    decision = _decide(history)
    if START not in history.points:
        return decision
    # The starting weights may be good by luck, so they must not end a fit that is slow to begin.
    trained = {epoch: point for epoch, point in history.points.items() if epoch != START}
    return decision._replace(should_stop=_decide(replace(history, points=trained)).should_stop)


def _decide(history: MetricHistory) -> StoppingDecision:
    rule = history.rule or Rule()
    decision = _by_evidence(history, rule)
    if rule.name == BY_BEST_VALUE:
        return _by_best_value(history, rule, decision)
    if rule.patience is None:
        has_waited = max(history.points, default=0) >= history.patience_from + _RISE_PATIENCE
        should_stop = decision.should_stop and has_waited
    else:
        _, wait = _best_value(history, rule._replace(monitor=RISK))
        should_stop = wait >= max(1, rule.patience)
    why = f" ({decision.status}). {decision.sentence}"
    decision = decision._replace(should_stop=should_stop, why=why)
    return _by_simplest(history, rule, decision) if rule.name == BY_SIMPLEST else decision


def _by_simplest(history: MetricHistory, rule: Rule, default: StoppingDecision) -> StoppingDecision:
    usual = default.best_epoch
    if usual is None or not history.basis.can_tell or not history.has_learned(usual):
        return default
    epoch, contenders = simplest_as_good_as(history, rule, usual)
    values = history.values(rule.monitor)

    def figures(epoch: int) -> str:
        value = values.get(epoch, math.nan)
        complexity = f"{rule.monitor} {value:.4f}" if math.isfinite(value) else f"no {rule.monitor}"
        return f"{complexity}, risk {history.points[epoch].risk:.3f}"

    if epoch == usual:
        choice = f"No epoch that is as good has a simpler boundary ({figures(epoch)})."
    else:
        choice = (
            f"The boundary is simpler at {name_epoch(epoch)} ({figures(epoch)}) than with "
            f"{name_weights(usual)} ({figures(usual)}), and the two are equally good."
        )
    return default._replace(
        sentence=f"{default.sentence} {choice}",
        best_epoch=epoch,
        why=f"{default.why} {choice}",
        contenders=contenders | {usual},
    )


def _by_best_value(
    history: MetricHistory, rule: Rule, verdict: StoppingDecision
) -> StoppingDecision:
    best, wait = _best_value(history, rule)
    why = f": no epoch had both a value of {rule.monitor} and a model that beat a constant guess."
    sentence = verdict.sentence
    if best is not None:
        extreme = f"{rule.monitor} was {'lowest' if rule.mode == 'min' else 'highest'}"
        why = f", where {extreme} ({history.values(rule.monitor)[best]:.4f})."
        if best != verdict.best_epoch:
            sentence += f" But the stopper goes by the epoch where {extreme}."
    usual = max(2, math.ceil(PATIENCE_EPOCHS / _every(history, rule)))
    patience = max(1, usual if rule.patience is None else rule.patience)
    return StoppingDecision(verdict.status, sentence, best, best, wait >= patience, why)


def _every(history: MetricHistory, rule: Rule) -> int:
    return history.every if is_ours(rule.monitor) else 1


def _best_value(history: MetricHistory, rule: Rule) -> tuple[int | None, int]:
    """Its epoch, as Keras's `EarlyStopping` finds it, and how many values have come since."""
    best, best_value, values = None, math.inf, history.values(rule.monitor)
    known = [e for e in sorted(values) if e >= rule.start_from_epoch and math.isfinite(values[e])]
    for epoch in known:
        value = values[epoch] if rule.mode == "min" else -values[epoch]
        is_measured = is_ours(rule.monitor) and epoch in history.points
        if best_value - value > rule.min_delta and (not is_measured or history.has_learned(epoch)):
            best, best_value = epoch, value
    if best is None:
        return None, 0
    since = range(max(best + 1, history.patience_from), max(values) + 1)
    unrecorded = sum(epoch not in values for epoch in since)  # older backups hold only the best
    return best, sum(epoch in since for epoch in known) + unrecorded // _every(history, rule)


def _by_evidence(history: MetricHistory, rule: Rule) -> StoppingDecision:
    epochs = [epoch for epoch in sorted(history.points) if max(epoch, 0) >= rule.start_from_epoch]
    known = [epoch for epoch in epochs if math.isfinite(history.points[epoch].risk)]
    if not epochs:
        past = " past start_from_epoch" if history.points else ""
        return StoppingDecision("cannot tell", f"No epoch{past} has been measured.")
    verdict = _judge_known(history, rule, known) if known else StoppingDecision("failed", "")
    if known[-1:] == epochs[-1:]:
        return verdict
    since = min(epoch for epoch in epochs if not known or epoch > known[-1])
    if history.points[epochs[-1]].has_diverged:
        sentence = (
            f"Risk has had no value since epoch {since + 1}, so the weights may have diverged."
        )
        return verdict._replace(status="failed", sentence=sentence, should_stop=False)
    # The model may be sound, so an earlier epoch is kept only if it was already the better one.
    best = epochs[-1] if verdict.best_epoch in (None, *known[-1:]) else verdict.best_epoch
    sentence = f"The measurement of risk has failed since epoch {since + 1}."
    return StoppingDecision("failed", sentence, best, verdict.fallback_epoch)


def _judge_known(history: MetricHistory, rule: Rule, epochs: list[int]) -> StoppingDecision:
    points, last = history.points, epochs[-1]
    if not history.basis.can_tell:
        sentence = "No stand-in can show overfitting on this data, so the last epoch is kept."
        return StoppingDecision("cannot tell", sentence, last, last)
    learned = [epoch for epoch in epochs if history.has_learned(epoch)]
    if not learned:
        return StoppingDecision("not learning", "The model is no better than a constant guess.")
    lowest = min(reversed(learned), key=lambda epoch: points[epoch].risk)
    best = max(e for e in learned if points[e].risk <= points[lowest].risk + _TIE)
    later = [epoch for epoch in epochs if epoch > lowest]
    if best < last and _change(history, lowest, later).risk >= _CLEAR_RISE:
        return _after_a_rise(history, lowest, best, later)

    at_lowest = f"{points[lowest].risk:.3f} at {name_epoch(lowest)}"
    last_gain = learned[0]
    for epoch in learned:
        if points[last_gain].risk - points[epoch].risk > rule.min_delta:
            last_gain = epoch
    flat = [epoch for epoch in epochs if epoch >= last_gain]
    if len(flat) <= _RECENT and last_gain != START:
        sentence = f"Risk reached its lowest, {at_lowest} of {last + 1}."
        return StoppingDecision("improving", sentence, last, best)
    long_ago = [epoch for epoch in flat if epoch <= last - _FLAT_PATIENCE]
    is_done = bool(long_ago) and -_change(history, long_ago[-1], flat).error < _FLAT_ERROR
    sentence = f"Risk has not clearly risen from its lowest, {at_lowest}."
    return StoppingDecision("levelled off", sentence, last, best, is_done)


def _after_a_rise(
    history: MetricHistory, lowest: int, best: int, later: list[int]
) -> StoppingDecision:
    change, last = _change(history, lowest, later), later[-1]
    low, now = history.points[best].risk, history.points[last].risk
    rise = f"Risk rose from {low:.3f} at {name_epoch(best)} to {now:.3f} at {name_epoch(last)}"
    if change.error >= change.risk / 2:
        status, sentence = "getting worse", f"{rise}, and the training error rose with it."
    elif change.risk >= _SURE_RISE:
        status = "overfitting"
        sentence = f"{rise} and the training error did not follow, so the later epochs fit noise."
    else:
        status = "levelled off"
        sentence = f"{rise}: too little to call overfitting, but the earlier epoch is the safer."
    if best == START:
        sentence += " No epoch beat the weights that the fit began with."
    # Where learning is slow, a lucky low takes as long to be passed.
    patience = max(_RISE_PATIENCE, lowest - min(history.points))
    n_before = max(1, sum(epoch <= last - patience for epoch in later))
    since = (_change(history, lowest, later[:count]) for count in range(n_before, len(later)))
    is_steady = all(change.risk >= _CLEAR_RISE for change in since)
    has_lasted = last - lowest >= patience and len(later) > 1 and is_steady
    return StoppingDecision(status, sentence, best, best, has_lasted)


class _Change(NamedTuple):
    risk: float
    error: float


def _change(history: MetricHistory, start: int, epochs: list[int]) -> _Change:
    """From the epoch `start` to the last few of `epochs`."""
    before, recent = history.points[start], [history.points[epoch] for epoch in epochs[-_RECENT:]]
    if not 0 < recent[-1].risk - before.risk < _SHARP_RISE:  # no noise hides or explains that
        recent = recent[-1:]
    risk, error = (median(values) for values in zip(*(p[:2] for p in recent), strict=True))
    return _Change(risk - before.risk, error - before.error)
