"""A model's errors on the stand-ins, and how surely they are fewer than another's."""

from typing import NamedTuple

import numpy as np
from scipy import special

SURE = 0.95


class Standing(NamedTuple):
    """Two compare only on the same stand-ins."""

    error: float  # expected on new rows
    parts: np.ndarray  # of the error on the stand-ins, by independent group of them
    shares: np.ndarray  # of their weight, likewise
    answers: np.ndarray  # the model's, at each
    weights: np.ndarray | None  # of each, if they are known
    least_lead: float  # as a share of the answers on which two models differ

    def folded(self, n_groups: int) -> "Standing":
        """Small enough to store in every epoch. Unions of independent groups are independent."""
        groups = np.arange(len(self.parts)) % n_groups
        parts, shares = (np.bincount(groups, values) for values in (self.parts, self.shares))
        return Standing(self.error, parts, shares, self.answers, None, self.least_lead)

    def confidence_over(self, other: "Standing") -> float:
        """That this model is the better, by a paired t-test over the groups."""
        leads, n = other.parts - self.parts, len(self.parts)
        spread = np.sqrt(np.square(leads - leads.sum() * self.shares).sum() * n / max(1, n - 1))
        differ = np.average(self.answers != other.answers, weights=self.weights)
        lead = other.error - self.error - max(self.least_lead, other.least_lead) * differ
        if n < 2 or not spread:
            return float(n > 1 and lead > 0)
        return float(special.stdtr(n - 1, lead / spread))

    def is_surely_better_than(self, other: "Standing") -> bool:
        return self.confidence_over(other) > SURE
