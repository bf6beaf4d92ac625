"""What a fit's folds say at the epoch that is to be kept. The report and the tab both ask here."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.analysis.assessment import Assessment, assessment_of, no_assessment
from keras_dbc.cross_validation.estimates import Estimates
from keras_dbc.cross_validation.memory import FoldRecord
from keras_dbc.cross_validation.scoring import Scores
from keras_dbc.cross_validation.suspects import suspects_of
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.stopping.curves import RISK, EpochMetrics, MetricHistory
from keras_dbc.stopping.decision import decide
from keras_dbc.stopping.standing import Standing
from keras_dbc.tasks import Suspects
from keras_dbc.utils import printing
from keras_dbc.utils.failures import Failure

_DISAGREEMENT = 1.5  # times the half width of a 90% interval for the two figures' difference


class Standings(NamedTuple):
    by_key: dict[str, Standing]
    basis: str
    metrics: Scores


@dataclass
class Findings:
    """Each is worked out when it is first asked for, as it takes a hundred resamples.

    Attributes:
        record: None if there are no folds.
        why_no_folds: In words that can follow "because".
        stand_ins: The names of the ways in which they were made.
        note: On the training rows, such as a class that they lack.
        n_validation_rows: Or 0 if that is not known.
    """

    model: keras.Model | None = None
    options: Options = field(default_factory=Options)
    record: FoldRecord | None = None
    why_no_folds: str | None = "nothing has been measured"
    stand_ins: tuple[str, ...] = ()
    note: str = ""
    n_validation_rows: int = 0
    _latest: tuple[tuple[int, int], Estimates] | None = None

    def _estimates(self, history: MetricHistory) -> Estimates | None:
        epoch = shown_epoch(history)
        if self.model is None or self.record is None or epoch not in self.record.moments:
            return None
        key = epoch, max(self.record.moments)  # later epochs show how lucky this one was
        if self._latest is None or self._latest[0] != key:
            options = self.options
            self._latest = (
                key,
                Estimates(self.model, self.record, epoch, options.model, options.seed),
            )
        return self._latest[1]

    def assessment(self, history: MetricHistory) -> Assessment:
        epoch = shown_epoch(history)
        estimates = self._estimates(history)
        found = no_assessment(self.why_no_folds or "they were not kept for that epoch")
        with Failure() as failure:
            found = assessment_of(estimates) if estimates else found
        if failure:
            found = no_assessment(f"their predictions could not be scored ({failure.description})")
        validation = {
            key.removeprefix("val_"): values[epoch]
            for key, values in history.logs.items()
            if key.startswith("val_") and epoch in values
        }
        point = history.points.get(epoch, EpochMetrics())
        sentences = found.sentence, self._on_validation(found, validation), self.note
        return replace(
            found,
            sentence=" ".join(filter(None, sentences)),
            validation=validation,
            training_accuracy=point.accuracy,
            risk=history.values(RISK).get(epoch, math.nan) if history.basis.has_risk else math.nan,
            stand_ins=self.stand_ins,
        )

    def _on_validation(self, found: Assessment, validation: dict[str, float]) -> str:
        """By the first metric that both have."""
        keys = [key for key in (*found.metrics, *validation) if key in validation]
        if not keys:
            return ""
        key = keys[0]
        figure = printing.number(validation[key])
        sentence = f"On the validation data, {printing.printable(key)} is {figure}"
        if key not in found.metrics or self.record is None:
            return f"{sentence}."
        n_rows = len(self.record.is_used)
        low, high = found.intervals[key]
        half_width = max(high - found.metrics[key], found.metrics[key] - low)
        half_width *= math.sqrt(1 + n_rows / (self.n_validation_rows or n_rows / 4))
        if np.abs(validation[key] - found.metrics[key]) <= _DISAGREEMENT * half_width:
            return f"{sentence}."
        return (
            f"{sentence}, which disagrees with the folds. Its rows may be unlike the training "
            "rows, or those may come in groups that `groups=` should name."
        )

    def standings(self, epoch: int) -> Standings | None:
        """`compare` ranks the weights that a model ends with, which may not be the best epoch's."""
        if self.model is None or self.record is None or epoch not in self.record.moments:
            return None
        options = self.options
        with Failure():
            estimates = Estimates(self.model, self.record, epoch, options.model, options.seed)
            return Standings(estimates.standings(), estimates.basis, estimates.metrics)
        return None

    def suspects(self, history: MetricHistory, features: Features) -> Suspects | None:
        estimates = self._estimates(history)
        if estimates is None or estimates.chosen is None:
            return None
        return suspects_of(estimates, features, estimates.record.places, self.options)


def shown_epoch(history: MetricHistory) -> int:
    """The one to keep, or else the last."""
    best = decide(history).best_epoch
    return max(history.points, default=0) if best is None else best
