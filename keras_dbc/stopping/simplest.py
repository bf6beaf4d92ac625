"""The simplest boundary among epochs that are equally good.

The paper compares DBC only between models that are equally good. An untrained model often has the
simplest boundary of all, so DBC cannot tell which those are.
"""

import math
from typing import NamedTuple

from keras_dbc.stopping.curves import DBC, DBC_SAME_SETS, MetricHistory, Rule
from keras_dbc.stopping.signal import Signal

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
    values = signal.values
    complexities = history.values(rule.monitor)
    learned = [
        epoch
        for epoch, value in values.items()
        if epoch >= rule.start_from_epoch and epoch in signal.learned and math.isfinite(value)
    ]
    lowest = min((values[epoch] for epoch in learned), default=0)
    tolerance = _AS_GOOD_A_LOSS * abs(lowest) if signal.is_loss else _AS_GOOD
    highest = lowest + tolerance

    # Weights are held for each contender, so settled epochs of nearly one value send only one.
    by_step: dict[int, int] = {}
    for epoch in learned:
        if math.isfinite(complexities.get(epoch, math.nan)) and epoch not in signal.provisional:
            step = epoch if signal.is_loss else int(values[epoch] // _STEP)
            if step not in by_step or complexities[epoch] <= complexities[by_step[step]]:
                by_step[step] = epoch
    # If training is ended now, the boundary of the latest epoch may yet be measured.
    unsettled = [epoch for epoch in learned if epoch in signal.provisional or epoch == learned[-1]]
    contenders = {epoch for epoch in (*by_step.values(), *unsettled) if values[epoch] <= highest}

    chosen = default
    for epoch in sorted(contenders, reverse=True):
        fits_as_well = signal.errors[epoch] <= signal.errors[default] + tolerance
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
