"""The default rule: go back to an earlier epoch only if the signal has clearly risen since.

A few held-out rows and stand-ins miss some of what a model learns, so a flat curve is no reason to
go back, and the later epoch wins a tie. The constants were chosen on the stopping benchmark's
tuning runs.
"""

from statistics import median
from typing import NamedTuple

import numpy as np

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


def weigh_evidence(signal: Signal, first_epoch: int, min_delta: float) -> StoppingDecision:
    """Each of the signal's epochs has a value, and may be kept. `first_epoch` is the run's."""
    epochs = signal.epochs
    last = int(epochs[-1])
    if not signal.can_tell:
        sentence = "No stand-in can show overfitting on this data, so the last epoch is kept."
        return StoppingDecision("cannot tell", sentence, last, last)
    if not signal.learned.any():
        return StoppingDecision("not learning", "The model is no better than a constant guess.")
    candidates = np.where(signal.learned, signal.values, np.inf)
    lowest = int(epochs[candidates == candidates.min()][-1])
    since = _changes(signal, lowest, epochs >= lowest)
    is_tied = candidates[epochs >= lowest] <= candidates.min() + _TIE * since.noise
    best = int(epochs[epochs >= lowest][is_tied][-1])
    if best < last and since.exceed(_CLEAR_RISE)[-1]:
        return _after_a_rise(signal, lowest, best, since, first_epoch)

    last_gain = int(epochs[last_gain_in(candidates, min_delta)])
    flat = epochs[epochs >= last_gain]
    if len(flat) <= _RECENT and last_gain != START:
        return StoppingDecision("improving", _on_improving(signal, lowest, last), last, best)
    long_ago = flat[flat <= last - _FLAT_PATIENCE]
    is_done = False
    if len(long_ago):
        gain = -_changes(signal, int(long_ago[-1]), np.isin(epochs, flat[-_RECENT:])).errors[-1]
        is_done = bool(gain <= signal.least_gain(last))
    return StoppingDecision(
        "levelled off", _on_levelling(signal, lowest, last), last, best, is_done
    )


def last_gain_in(values: np.ndarray, min_delta: float) -> int:
    """The index of the best value as Keras finds it, where a gain must exceed `min_delta`."""
    if min_delta == 0:
        return int(values.argmin())
    best = int(np.isfinite(values).argmax())
    # Only a value that is below all before it can be a gain.
    for index in np.flatnonzero(values[1:] < np.minimum.accumulate(values)[:-1]) + 1:
        if values[best] - values[index] > min_delta:
            best = int(index)
    return best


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
    lowest = int(signal.epochs[np.nan_to_num(signal.logged[signal.name], nan=np.inf).argmin()])
    if lowest == last:
        return f"{signal.name} is {_at(signal, last)}, and no longer falls clearly."
    return (
        f"{signal.name} is {_at(signal, last)} and was {_at(signal, lowest)}, and the evidence "
        "does not show the earlier epoch to be better."
    )


def _after_a_rise(
    signal: Signal, lowest: int, best: int, since: "_Changes", first_epoch: int
) -> StoppingDecision:
    last = int(signal.epochs[-1])
    risen = [
        name for name, curve in signal.logged.items() if curve[-1] > curve[signal.index_of(best)]
    ]
    name = next(iter(risen), signal.name)
    rise = f"{_subject(name)} rose from {_at(signal, best, name)} to {_at(signal, last, name)}"
    if since.errors[-1] >= since.values[-1] / 2:
        status = "getting worse"
        sentence = f"{rise}, and the training error rose with it."
    elif since.exceed(_SURE_RISE)[-1]:
        status = "overfitting"
        sentence = f"{rise} and the training error did not follow, so the later epochs fit noise."
    else:
        status = "levelled off"
        sentence = f"{rise}: too little to call overfitting, but the earlier epoch is the safer."
    if best == START:
        sentence += " No epoch beat the weights that the fit began with."
    # Where learning is slow, a lucky low takes as long to be passed.
    patience = max(RISE_PATIENCE, lowest - first_epoch)
    later = signal.epochs[signal.epochs > lowest]
    n_before = max(1, np.count_nonzero(later <= last - patience))
    has_lasted = last - lowest >= patience and len(later) > 1
    should_stop = has_lasted and bool(since.exceed(_CLEAR_RISE)[n_before:].all())
    return StoppingDecision(status, sentence, best, best, should_stop)


class _Changes(NamedTuple):
    """From one epoch to each of some others."""

    values: np.ndarray
    errors: np.ndarray
    noise: np.ndarray

    def exceed(self, multiple: float) -> np.ndarray:
        return (self.values > 0) & (self.values >= multiple * self.noise)


def _changes(signal: Signal, start: int, is_end: np.ndarray) -> _Changes:
    """A slow rise is judged by the median of the last few ends. Any other counts at once."""
    index = signal.index_of(start)
    ends = signal.epochs[is_end]
    values = signal.values[is_end] - signal.values[index]
    errors = signal.errors[is_end] - signal.errors[index]
    noise = signal.noise(start, ends)
    is_slow_rise = (values > 0) & (values < _SHARP_RISE * noise)
    for changes in (values, errors):
        medians = changes.copy()
        medians[ends > start] = _running_medians(changes[ends > start])
        changes[is_slow_rise] = medians[is_slow_rise]
    return _Changes(values, errors, noise)


def _running_medians(values: np.ndarray) -> np.ndarray:
    """Of each value and those before it, up to `_RECENT` in all."""
    first = [median(values[:count]) for count in range(1, min(_RECENT, len(values) + 1))]
    windows = np.arange(len(values) - _RECENT + 1)[:, None] + np.arange(_RECENT)
    return np.concatenate([first, np.sort(values[windows], axis=1)[:, _RECENT // 2]])
