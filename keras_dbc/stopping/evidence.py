"""The default rule: go back to an earlier epoch only if the signal has clearly risen since.

A few held-out rows and stand-ins miss some of what a model learns, so a flat curve is no reason to
go back, and the later epoch wins a tie. The constants were chosen on the stopping benchmark's
tuning runs.
"""

import math
from statistics import median
from typing import NamedTuple

from keras_dbc.stopping.curves import START, name_epoch
from keras_dbc.stopping.signal import Signal

# Training stops after this many epochs of a rise, or of no gain.
RISE_PATIENCE = 10
_FLAT_PATIENCE = 25
# These four are multiples of the signal's noise. A later epoch that ties with the lowest value
# beats it. A clear rise counts as evidence, and a sure one is called overfitting. A sharp one
# counts at once, as when training collapses.
_TIE = 0.2
_CLEAR_RISE = 1.0
_SURE_RISE = 3.0
_SHARP_RISE = 7.5
# The present value is the median of this many measurements.
_RECENT = 3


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


def weigh_evidence(signal: Signal, epochs: list[int], min_delta: float) -> StoppingDecision:
    """`epochs` are those that may be kept. The signal has a value in each."""
    values = signal.values
    last = epochs[-1]
    if not signal.can_tell:
        sentence = "No stand-in can show overfitting on this data, so the last epoch is kept."
        return StoppingDecision("cannot tell", sentence, last, last)
    learned = [epoch for epoch in epochs if epoch in signal.learned]
    if not learned:
        return StoppingDecision("not learning", "The model is no better than a constant guess.")
    lowest = min(reversed(learned), key=values.__getitem__)
    best = next(epoch for epoch in reversed(learned) if _is_tied(signal, lowest, epoch))
    later = [epoch for epoch in epochs if epoch > lowest]
    if best < last and _change(signal, lowest, later).exceeds(_CLEAR_RISE):
        return _after_a_rise(signal, lowest, best, later)

    last_gain = learned[0]
    for epoch in learned:
        if values[last_gain] - values[epoch] > min_delta:
            last_gain = epoch
    flat = [epoch for epoch in epochs if epoch >= last_gain]
    if len(flat) <= _RECENT and last_gain != START:
        return StoppingDecision("improving", _on_improving(signal, lowest, last), last, best)
    long_ago = [epoch for epoch in flat if epoch <= last - _FLAT_PATIENCE]
    is_done = bool(long_ago) and -_change(signal, long_ago[-1], flat).error <= signal.least_gain(
        last
    )
    return StoppingDecision(
        "levelled off", _on_levelling(signal, lowest, last), last, best, is_done
    )


def _is_tied(signal: Signal, lowest: int, epoch: int) -> bool:
    return signal.values[epoch] <= signal.values[lowest] + _TIE * signal.noise(lowest, epoch)


def _subject(name: str) -> str:
    """A logged key keeps its spelling."""
    return name if "_" in name else name.capitalize()


def _at(signal: Signal, epoch: int, name: str | None = None) -> str:
    return f"{signal.shown(epoch, name)} at {name_epoch(epoch)}"


def _on_improving(signal: Signal, lowest: int, last: int) -> str:
    if signal.held_out is None:
        return f"Risk reached its lowest, {_at(signal, lowest)} of {last + 1}."
    return f"{signal.name} is {_at(signal, last)}, and more epochs may lower it."


def _on_levelling(signal: Signal, lowest: int, last: int) -> str:
    if signal.held_out is None:
        return f"Risk has not clearly risen from its lowest, {_at(signal, lowest)}."
    logged = signal.logged[signal.name]
    lowest = min(signal.values.keys() & logged.keys(), key=logged.__getitem__)
    if lowest == last:
        return f"{signal.name} is {_at(signal, last)}, and no longer falls clearly."
    return (
        f"{signal.name} is {_at(signal, last)} and was {_at(signal, lowest)}, and the evidence "
        "does not show the earlier epoch to be better."
    )


def _after_a_rise(signal: Signal, lowest: int, best: int, later: list[int]) -> StoppingDecision:
    change = _change(signal, lowest, later)
    last = later[-1]
    risen = [
        name for name, curve in signal.logged.items() if curve[last] > curve.get(best, math.inf)
    ]
    name = next(iter(risen), signal.name)
    rise = f"{_subject(name)} rose from {_at(signal, best, name)} to {_at(signal, last, name)}"
    if change.error >= change.value / 2:
        status = "getting worse"
        sentence = f"{rise}, and the training error rose with it."
    elif change.exceeds(_SURE_RISE):
        status = "overfitting"
        sentence = f"{rise} and the training error did not follow, so the later epochs fit noise."
    else:
        status = "levelled off"
        sentence = f"{rise}: too little to call overfitting, but the earlier epoch is the safer."
    if best == START:
        sentence += " No epoch beat the weights that the fit began with."
    # Where learning is slow, a lucky low takes as long to be passed.
    patience = max(RISE_PATIENCE, lowest - min(signal.values))
    n_before = max(1, sum(epoch <= last - patience for epoch in later))
    since = (_change(signal, lowest, later[:count]) for count in range(n_before, len(later)))
    has_lasted = last - lowest >= patience and len(later) > 1
    should_stop = has_lasted and all(change.exceeds(_CLEAR_RISE) for change in since)
    return StoppingDecision(status, sentence, best, best, should_stop)


class _Change(NamedTuple):
    value: float
    error: float
    noise: float

    def exceeds(self, multiple: float) -> bool:
        return self.value > 0 and self.value >= multiple * self.noise


def _change(signal: Signal, start: int, epochs: list[int]) -> _Change:
    """From the epoch `start` to the last few of `epochs`."""
    recent = epochs[-_RECENT:]
    noise = signal.noise(start, recent[-1])
    if not 0 < signal.values[recent[-1]] - signal.values[start] < _SHARP_RISE * noise:
        recent = recent[-1:]  # A fall or a sharp rise counts at once.
    return _Change(
        value=median(signal.values[epoch] for epoch in recent) - signal.values[start],
        error=median(signal.errors[epoch] for epoch in recent) - signal.errors[start],
        noise=noise,
    )
