"""The verdict on a run in event files of format 1 or 2, and the ranking of those in format 3."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from keras_dbc.legacy.classes import History, Point
from keras_dbc.legacy.verdicts import FIRST_CLEAR_RISE, basis_before_release_3, stored_verdict

VERDICT_CURVES = "dbc_risk", "dbc_risk_fit", "dbc_risk_disputed"


def verdict_from_curves(
    run: Mapping[str, Any],
    curves: Mapping[str, Mapping[int, float | None]],
    first_epoch: int,
    choice: dict[str, Any],
) -> dict[str, Any]:
    """The files do not say why a value is NaN, so it is taken to have diverged.

    Args:
        run: The run's record.
        curves: Its `VERDICT_CURVES`.
        first_epoch: The first whose risk compares with the latest.
        choice: The stopper's record, which held its epoch and monitor alone.
    """
    points = {}
    for epoch, error in curves["dbc_risk_fit"].items():
        risk = curves["dbc_risk"].get(epoch)
        if epoch < first_epoch:
            continue
        if error is None:
            points[epoch] = Point(has_diverged=True)
        elif risk is not None:  # or else it is still loading
            points[epoch] = Point(risk, error, curves["dbc_risk_disputed"].get(epoch) or 0.0)
    basis = basis_before_release_3(
        points,
        learned_error=run.get("learned_error", 0),
        clear_rise=run.get("clear_rise", FIRST_CLEAR_RISE),
        can_tell=not run.get("warning"),
    )
    verdict = stored_verdict(History(basis, points=points))
    if choice.get("epoch") is None:
        choice = {"epoch": verdict.best_epoch, "monitor": None}
    return {"status": verdict.status if points else None, "sentence": verdict.sentence, **choice}


class StandInScore(NamedTuple):
    """A run's errors on the stand-ins, by independent group of them, in format 3."""

    error: float
    parts: np.ndarray
    shares: np.ndarray
    answers: np.ndarray
    least_lead: float

    def is_surely_better_than(self, other: Any) -> bool:
        """By a one-sided paired t-test over the groups, at 95%."""
        leads = other.parts - self.parts
        n_groups = len(leads)
        if n_groups < 2:
            return False
        squares = np.square(leads - leads.sum() * self.shares).sum()
        spread = np.sqrt(squares * n_groups / (n_groups - 1))
        differing = np.mean(self.answers != other.answers)
        lead = other.error - self.error - max(self.least_lead, other.least_lead) * differing
        return bool(special.stdtr(n_groups - 1, lead / spread) > 0.95 if spread else lead > 0)
