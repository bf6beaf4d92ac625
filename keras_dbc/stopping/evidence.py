"""The default rule: go back to an earlier epoch only if the signal has clearly risen since.

Both folds and stand-ins miss some of what a model learns, so a flat curve is no reason to go back,
and the later epoch wins a tie. The constants were chosen on the stopping benchmark's tuning part.
"""

from statistics import median
from typing import NamedTuple

from keras_dbc.stopping.curves import START, name_epoch
from keras_dbc.stopping.signal import Signal

# Training stops after this many epochs of a rise, or of no gain.
RISE_PATIENCE = 10
_FLAT_PATIENCE = 25
# A later epoch that is this near the lowest value beats it.
_TIE = 0.002
# A clear rise counts as evidence, and a sure one is called overfitting. A sharp one counts at once,
# as when training collapses.
_CLEAR_RISE = 0.01
_SURE_RISE = 0.03
_SHARP_RISE = 0.075
# The present value is the median of this many measurements.
_RECENT = 3
# A training error that falls by less than this, while the signal is flat, has levelled off too.
_FLAT_ERROR = 0.01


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
    best = max(epoch for epoch in learned if values[epoch] <= values[lowest] + _TIE)
    later = [epoch for epoch in epochs if epoch > lowest]
    if best < last and _change(signal, lowest, later).value >= _CLEAR_RISE:
        return _after_a_rise(signal, lowest, best, later)

    at_lowest = f"{signal.shown(lowest)} at {name_epoch(lowest)}"
    last_gain = learned[0]
    for epoch in learned:
        if signal.in_own_units(last_gain) - signal.in_own_units(epoch) > min_delta:
            last_gain = epoch
    flat = [epoch for epoch in epochs if epoch >= last_gain]
    if len(flat) <= _RECENT and last_gain != START:
        sentence = f"{_subject(signal)} reached its lowest, {at_lowest} of {last + 1}."
        return StoppingDecision("improving", sentence, last, best)
    long_ago = [epoch for epoch in flat if epoch <= last - _FLAT_PATIENCE]
    is_done = bool(long_ago) and -_change(signal, long_ago[-1], flat).error < _FLAT_ERROR
    sentence = f"{_subject(signal)} has not clearly risen from its lowest, {at_lowest}."
    return StoppingDecision("levelled off", sentence, last, best, is_done)


def _subject(signal: Signal) -> str:
    """A logged key keeps its spelling."""
    return signal.name if "_" in signal.name else signal.name.capitalize()


def _after_a_rise(signal: Signal, lowest: int, best: int, later: list[int]) -> StoppingDecision:
    change = _change(signal, lowest, later)
    last = later[-1]
    rise = (
        f"{_subject(signal)} rose from {signal.shown(best)} at {name_epoch(best)} to "
        f"{signal.shown(last)} at {name_epoch(last)}"
    )
    if change.error >= change.value / 2:
        status = "getting worse"
        sentence = f"{rise}, and the training error rose with it."
    elif change.value >= _SURE_RISE:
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
    is_steady = all(change.value >= _CLEAR_RISE for change in since)
    has_lasted = last - lowest >= patience and len(later) > 1 and is_steady
    return StoppingDecision(status, sentence, best, best, has_lasted)


class _Change(NamedTuple):
    value: float
    error: float


def _change(signal: Signal, start: int, epochs: list[int]) -> _Change:
    """From the epoch `start` to the last few of `epochs`."""
    recent = epochs[-_RECENT:]
    if not 0 < signal.values[recent[-1]] - signal.values[start] < _SHARP_RISE:
        recent = recent[-1:]  # A fall or a sharp rise counts at once.
    return _Change(
        value=median(signal.values[epoch] for epoch in recent) - signal.values[start],
        error=median(signal.errors[epoch] for epoch in recent) - signal.errors[start],
    )
