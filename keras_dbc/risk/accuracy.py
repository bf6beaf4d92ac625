"""A model's accuracy on new rows: the referee's, less what the model loses by differing from it.

The constants were chosen on the stopping and selection benchmarks, without the latter's
confirmation part.
"""

import math
from typing import NamedTuple

import numpy as np

from keras_dbc.risk.stand_ins.base import Opinion

_Z = 1.645  # for an interval of 90%
_REGRET_SHARE, _REGRET_SPREAD = 0.75, 0.3  # some of the time, the model is right to differ
_LEAST_SPREAD = 0.015  # between the accuracies of two models that look alike on stand-ins
_MOST_UNSEEN = 0.03  # of the estimate that may rest on rows which the referee has not seen
_TOO_MANY = (
    "the model has learned from many more rows than the referee can take, and fits them far "
    "better. With so many, holding a few thousand out costs little"
)


class Yardstick(NamedTuple):
    """What an estimate takes from the data, whatever the model's weights."""

    stand_ins: tuple[str, ...] = ()
    obstacle: str | None = "nothing has been measured"  # why no estimate can be trusted
    referee_accuracy: float = math.nan
    n_effective: float = math.nan  # rows, as if they were independent and weighed alike
    seen: float = 1.0  # the share of the rows that the referee learned from
    is_weighted: bool = False


class Estimate(NamedTuple):
    accuracy: float = math.nan
    low: float = math.nan
    high: float = math.nan
    is_beaten: bool = False  # by the referee
    obstacle: str | None = None


def regret_of(opinion: Opinion, answers: np.ndarray, weights: np.ndarray) -> float:
    """How much likelier the referee finds its own answers than these."""
    regrets = opinion.chances.max(axis=2) - opinion.chances_of(answers)
    return float(np.average(regrets.mean(axis=1), weights=weights))


def estimate(yardstick: Yardstick, training_accuracy: float, regret: float) -> Estimate:
    referee, n = yardstick.referee_accuracy, yardstick.n_effective
    is_beaten = referee - training_accuracy > _Z * math.hypot(_error(referee, n), _LEAST_SPREAD)
    if yardstick.obstacle or math.isnan(regret):
        obstacle = yardstick.obstacle or "this epoch was not measured for it"
        return Estimate(is_beaten=is_beaten, obstacle=obstacle)
    floor = max(0.0, min(referee - _REGRET_SHARE * regret, training_accuracy))
    # With more rows than the referee, a model may be anywhere up to its training accuracy.
    if (unseen := (1 - yardstick.seen) * (training_accuracy - floor) / 2) > _MOST_UNSEEN:
        return Estimate(obstacle=_TOO_MANY)
    accuracy, apart = floor + unseen, math.hypot(_REGRET_SPREAD * regret, _LEAST_SPREAD, unseen)
    margin = _Z * math.hypot(_error(accuracy, n), apart)
    is_beaten |= referee - accuracy > _Z * apart
    return Estimate(accuracy, max(0.0, accuracy - margin), min(1.0, accuracy + margin), is_beaten)


def _error(share: float, n: float) -> float:
    """Its standard error, after Agresti and Coull, so that it does not vanish at 0 and 1."""
    share = (share * n + 2) / (n + 4)
    return math.sqrt(share * (1 - share) / (n + 4))
