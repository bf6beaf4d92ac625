"""The simplest boundary among epochs that are equally good.

The paper compares DBC only between models that are equally good. An untrained model often has the
simplest boundary of all, so DBC cannot tell which those are.
"""

import math
from typing import NamedTuple

import numpy as np

from keras_dbc.stopping.curves import DBC, DBC_SAME_SETS, MetricHistory, Rule
from keras_dbc.stopping.signal import Signal, at_epochs

_AS_GOOD = 0.005  # in the signal, and in training error
_AS_GOOD_A_LOSS = 0.01  # as a share of it
_STEP = _AS_GOOD / 3


class Simplest(NamedTuple):
    epoch: int
    contenders: frozenset[int]  # any other epoch can never be chosen, whatever follows


def simplest_as_good_as(
    history: MetricHistory, signal: Signal, rule: Rule, default: int
) -> Simplest:
    """`default` is the epoch that the default stopper would keep. It wins a tie."""
    is_learned = (signal.epochs >= rule.start_from_epoch) & signal.learned
    learned = signal.where(is_learned & np.isfinite(signal.values))
    lowest = learned.values.min() if len(learned.epochs) else 0
    tolerance = _AS_GOOD_A_LOSS * abs(lowest) if signal.is_loss else _AS_GOOD
    complexities = at_epochs(history.values(rule.monitor), learned.epochs)
    is_provisional = np.isin(learned.epochs, list(signal.provisional))

    # Weights are held for each contender, so settled epochs of nearly one value send only one.
    steps = learned.epochs if signal.is_loss else learned.values // _STEP
    settled = np.flatnonzero(np.isfinite(complexities) & ~is_provisional)
    simplest_first = settled[np.lexsort((-settled, complexities[settled]))]
    _, firsts = np.unique(steps[simplest_first], return_index=True)
    is_sent = is_provisional.copy()
    is_sent[simplest_first[firsts]] = True
    # If training is ended now, the boundary of the latest epoch may yet be measured.
    is_sent[-1:] = True
    contenders = learned.epochs[is_sent & (learned.values <= lowest + tolerance)].tolist()

    chosen = default
    highest_error = signal.errors[signal.index_of(default)] + tolerance
    for epoch in sorted(contenders, reverse=True):
        fits_as_well = signal.errors[signal.index_of(epoch)] <= highest_error
        if fits_as_well and _is_simpler(history, rule.monitor, epoch, chosen):
            chosen = epoch
    return Simplest(chosen, frozenset(contenders))


def _is_simpler(history: MetricHistory, key: str, epoch: int, other: int) -> bool:
    """An epoch with no value counts as the more complex."""
    values = history.values(key)
    if math.isnan(values.get(epoch, math.nan)) or values[epoch] >= values.get(other, math.nan):
        return False
    # A mean also falls when complex sets become invalid, which is no change in the boundary.
    same_sets = history.values(DBC_SAME_SETS) if key == DBC else {}
    return not same_sets.get(epoch, math.nan) > same_sets.get(other, math.nan)
