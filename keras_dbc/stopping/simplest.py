"""The simplest boundary among epochs that are equally good.

The paper compares DBC only between models that are equally good. An untrained model often has the
simplest boundary of all, so DBC cannot tell which those are.
"""

import math
from typing import NamedTuple

from keras_dbc.stopping.curves import DBC, DBC_SAME_SETS, MetricHistory, Rule

_AS_GOOD = 0.005  # in risk, and in training error
_RISK_STEP = _AS_GOOD / 3


class Simplest(NamedTuple):
    epoch: int
    contenders: frozenset[int]  # any other epoch can never be chosen, whatever follows


def simplest_as_good_as(history: MetricHistory, rule: Rule, default: int) -> Simplest:
    """`default` is the epoch that the default stopper would keep. It wins a tie."""
    points = history.points
    values = history.values(rule.monitor)
    learned = [
        epoch
        for epoch in sorted(points)
        if epoch >= rule.start_from_epoch and history.has_learned(epoch)
    ]
    highest_risk = min((points[epoch].risk for epoch in learned), default=0) + _AS_GOOD

    # Weights are held for each contender, so epochs of nearly the same risk send only one.
    by_step: dict[int, int] = {}
    for epoch in learned:
        if math.isfinite(values.get(epoch, math.nan)):
            step = int(points[epoch].risk // _RISK_STEP)
            if step not in by_step or values[epoch] <= values[by_step[step]]:
                by_step[step] = epoch
    contenders = {epoch for epoch in by_step.values() if points[epoch].risk <= highest_risk}

    chosen = default
    for epoch in sorted(contenders, reverse=True):
        fits_as_well = points[epoch].error <= points[default].error + _AS_GOOD
        if fits_as_well and _is_simpler(history, rule.monitor, epoch, chosen):
            chosen = epoch
    # If training is ended now, the boundary of the latest epoch may yet be measured.
    latest = {epoch for epoch in learned[-1:] if points[epoch].risk <= highest_risk}
    return Simplest(chosen, frozenset(contenders | latest))


def _is_simpler(history: MetricHistory, key: str, epoch: int, other: int) -> bool:
    """An epoch with no value counts as the more complex."""
    values = history.values(key)
    if values[epoch] >= values.get(other, math.nan):
        return False
    # A mean also falls when complex sets become invalid, which is no change in the boundary.
    same_sets = history.values(DBC_SAME_SETS) if key == DBC else {}
    return not same_sets.get(epoch, math.nan) > same_sets.get(other, math.nan)
