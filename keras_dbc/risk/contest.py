"""Scores a model's answers at the stand-ins in the way that chooses best between models.

The constants were chosen on the selection benchmark's tuning and repair parts.
"""

import numpy as np

from keras_dbc.risk.error import Risk, Sample
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.stopping.standing import Standing

_REFEREE_SHARE = 0.5  # of a stand-in's label, if the referee has seen every row
_USUAL_FIT, _UNDERFIT_WEIGHT = 0.9, 0.5  # a sound model's training error, over the referee's error
# Stand-ins are not real rows, so a lead must be a share of the answers on which two models differ.
_LEAST_LEAD, _LEAST_UNCHECKED_LEAD = 0.05, 0.2


class Contest:
    """
    Args:
        meter: Any of the models', which all have the same stand-ins.
        reads_layout: Whether a model may be right where the referee is wrong.
    """

    def __init__(self, meter: RiskMeter, reads_layout: bool) -> None:
        stand_ins, self._learned_error = meter.stand_ins, meter.basis.learned_error
        data, rows, self._opinion = stand_ins.features, stand_ins.rows, stand_ins.opinion
        self._targets = data.targets(rows)
        self._weights = Sample(np.empty(0), self._targets, data.represented(rows)).weights
        groups = rows if stand_ins.groups is None else stand_ins.groups[rows]
        # Numbered as they were drawn, which is the same for any order of the rows.
        _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
        self._groups = first.argsort().argsort()[groups]
        is_checked = self._opinion is not None and not reads_layout
        self._least_lead = _LEAST_LEAD if is_checked else _LEAST_UNCHECKED_LEAD

    def standing(self, risk: Risk) -> Standing:
        errors = self._errors(risk.answers), 1
        parts, shares = (np.bincount(self._groups, (e * self._weights).sum(axis=1)) for e in errors)
        error = self._with_underfit(parts.sum(), risk)
        return Standing(error, parts, shares, risk.answers, self._weights, self._least_lead)

    def _errors(self, answers: np.ndarray) -> np.ndarray:
        """Where the referee is unsure, agreeing with it gains little."""
        wrong = answers != self._targets
        if self._opinion is None:
            return wrong
        share = _REFEREE_SHARE * self._opinion.seen
        return (1 - share) * wrong + share * (1 - self._opinion.chances_of(answers))

    def _with_underfit(self, error: float, risk: Risk) -> float:
        """Stand-ins blur fine detail, and so flatter a model that has learned too little."""
        usual = _USUAL_FIT * (1 - self._opinion.accuracy) if self._opinion else 1
        error += _UNDERFIT_WEIGHT * max(0, 1 - risk.accuracy - usual)
        return float(np.clip(error, risk.error if risk.error > self._learned_error else 0, 1))
