"""A model's held-out scores, and which of several models is the best. TensorBoard uses it too."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

SURE = 1.645  # standard errors, for 95% on one side
_WIDENING = 1.25  # for what resampling rows does not show: another seed, and all rows trained on
_Name = TypeVar("_Name", bound=Hashable)


class Bootstrap(NamedTuple):
    """By one metric. Lower is better.

    Attributes:
        error: One minus a score such as accuracy, or else the loss or error itself.
        deviations: Its change in each resampling of the rows, which all models on them share.
    """

    error: float
    deviations: np.ndarray

    def is_surely_better_than(self, other: "Bootstrap") -> bool:
        """By a paired test."""
        spread = _WIDENING * np.std(other.deviations - self.deviations)
        return bool(other.error - self.error > SURE * spread)


def rank(bootstraps: Mapping[_Name, Bootstrap]) -> tuple[_Name, list[_Name]]:
    """The best, and those that the data cannot tell from it."""
    best = min(bootstraps, key=lambda name: bootstraps[name].error)
    too_close = [
        name
        for name, bootstrap in bootstraps.items()
        if name != best and not bootstraps[best].is_surely_better_than(bootstrap)
    ]
    return best, too_close


def shared_metric(keys_by_model: Sequence[Sequence[str]]) -> str:
    """The first compiled metric that all the models have, or else the loss."""
    first, *others = keys_by_model
    shared = (key for key in first if all(key in keys for keys in others))
    return next((key for key in shared if not key.endswith("loss")), "loss")
