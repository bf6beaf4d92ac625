"""Which of several models does best on the same stand-ins, and which may yet be better.

The constants were chosen on the selection benchmark's tuning and repair parts.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

from keras_dbc.risk.meter import RiskMeter
from keras_dbc.risk.score import Risk, Sample

_REFEREE_SHARE = 0.5  # of a stand-in's label, if the referee has seen every row
_USUAL_FIT, _UNDERFIT_WEIGHT = 0.9, 0.5  # a sound model's training error, over the referee's error
_CONFIDENCE = 0.95
# Stand-ins are not real rows, so a lead must be a share of the answers on which two models differ.
_LEAST_LEAD, _LEAST_UNCHECKED_LEAD = 0.05, 0.2


class Contest:
    """
    Args:
        meter: Any of the models', which all have the same stand-ins.
        risks: Each model's measurement on them.
        reads_layout: Whether a model may be right where the referee is wrong.

    Attributes:
        errors: Each model's expected error.
    """

    def __init__(self, meter: RiskMeter, risks: Mapping[Any, Risk], reads_layout: bool) -> None:
        stand_ins, learned_error = meter.stand_ins, meter.basis.learned_error
        data, rows, self._opinion = stand_ins.features, stand_ins.rows, stand_ins.opinion
        self._targets, self._risks = data.targets(rows), risks
        self._weights = Sample(np.empty(0), self._targets, data.represented(rows)).weights
        groups = rows if stand_ins.groups is None else stand_ins.groups[rows]
        self._groups = np.unique(groups, return_inverse=True)[1]
        is_checked = self._opinion is not None and not reads_layout
        self._least_lead = _LEAST_LEAD if is_checked else _LEAST_UNCHECKED_LEAD
        self._parts = {name: self._error_by_group(risk.answers) for name, risk in risks.items()}
        self.errors = {
            name: self._with_underfit(self._parts[name].sum(), risk, learned_error)
            for name, risk in risks.items()
        }

    def _by_group(self, values: Any) -> np.ndarray:
        return np.bincount(self._groups, (values * self._weights).sum(axis=1))

    def _error_by_group(self, answers: np.ndarray) -> np.ndarray:
        """Where the referee is unsure, agreeing with it gains little."""
        wrong = answers != self._targets
        if self._opinion is None:
            return self._by_group(wrong)
        share = _REFEREE_SHARE * self._opinion.seen
        return self._by_group((1 - share) * wrong + share * (1 - self._opinion.chances_of(answers)))

    def _with_underfit(self, error: float, risk: Risk, learned_error: float) -> float:
        """Stand-ins blur fine detail, and so flatter a model that has learned too little."""
        usual = _USUAL_FIT * (1 - self._opinion.accuracy) if self._opinion else 1
        error += _UNDERFIT_WEIGHT * max(0, 1 - risk.accuracy - usual)
        return float(np.clip(error, risk.error if risk.error > learned_error else 0, 1))

    def too_close_to(self, best: Any) -> tuple[Any, ...]:
        """The others that a paired t-test over rows, or groups, does not show to be worse."""
        shares = self._by_group(1)

        def is_close(other: Any) -> bool:
            leads, n = self._parts[other] - self._parts[best], len(shares)
            error = np.sqrt(np.square(leads - leads.sum() * shares).sum() * n / max(1, n - 1))
            differ = self._by_group(self._risks[other].answers != self._risks[best].answers).sum()
            doubt = self._least_lead * differ + stats.t.ppf(_CONFIDENCE, n - 1) * error
            return not self.errors[other] - self.errors[best] > doubt

        return tuple(name for name in self.errors if name != best and is_close(name))
