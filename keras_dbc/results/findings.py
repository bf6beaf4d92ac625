"""What a fit's held-out samples say of an epoch. The report and the tab both ask here."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.folds.memory import FoldRecord
from keras_dbc.folds.referee import referee_for
from keras_dbc.held_out import Scores
from keras_dbc.held_out.confusions import held_out_confusions
from keras_dbc.held_out.estimates import Curves, Estimates
from keras_dbc.held_out.suspects import suspects_of
from keras_dbc.models.features import Features
from keras_dbc.models.held_out import HeldOutReader, Recorded
from keras_dbc.models.options import Options
from keras_dbc.results.assessment import Assessment, assessment_of, no_assessment
from keras_dbc.stopping.curves import (
    FOLDS,
    RISK,
    VALIDATION,
    Confusions,
    EpochMetrics,
    MetricHistory,
)
from keras_dbc.stopping.decision import decide
from keras_dbc.stopping.ranking import Bootstrap
from keras_dbc.tasks import Suspects
from keras_dbc.utils import printing
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.failures import Failure
from keras_dbc.validation.memory import ValidationRecord

_DISAGREEMENT = 1.5  # times the half width of a 90% interval for the two figures' difference
_MOST_QUOTED = 3


@dataclass(frozen=True)
class Evidence:
    """One source's predictions of one epoch."""

    recorded: Recorded
    estimates: Estimates
    threshold: float | None

    @classmethod
    def of(
        cls,
        model: keras.Model,
        options: Options,
        recorded: Recorded,
        curves: Curves | None = None,
        epoch: int = 0,
    ) -> "Evidence":
        held_out = HeldOutReader(model, options.model)(recorded)
        estimates = Estimates(held_out, options.seed, curves or {}, epoch)
        return cls(recorded, estimates, options.model.threshold)

    @functools.cached_property
    def assessment(self) -> Assessment:
        return assessment_of(self.estimates, self.recorded, self.threshold)


class Bootstraps(NamedTuple):
    by_key: dict[str, Bootstrap]
    basis: str
    metrics: Scores


@dataclass
class Findings:
    """Each is worked out when it is first asked for, as it takes a hundred resamples.

    Attributes:
        record: None if there are no folds.
        validation: None until there has been a pass over validation data.
        why_no_folds: In words that can follow "because".
        stand_ins: The names of the ways in which they were made.
        note: On the training samples, such as a class that they lack.
    """

    model: keras.Model | None = None
    options: Options = field(default_factory=Options)
    record: FoldRecord | None = None
    has_validation: bool = False
    validation: ValidationRecord | None = None
    why_no_folds: str | None = "nothing has been measured"
    stand_ins: tuple[str, ...] = ()
    note: str = ""
    _latest: dict[str, tuple[tuple[int, int], Evidence]] = field(default_factory=dict)

    @property
    def has_held_out_rows(self) -> bool:
        return self.record is not None or self.has_validation

    def _evidence(self, source: str, epoch: int) -> Evidence | None:
        folds = self.record
        validation = self.validation
        kept = (
            (folds and folds.checkpoints) if source == FOLDS else (validation and validation.epochs)
        )
        if self.model is None or not kept or epoch not in kept:
            return None
        key = epoch, max(kept)  # Later epochs show how lucky this one was.
        if source not in self._latest or self._latest[source][0] != key:
            if folds and source == FOLDS:
                found = Evidence.of(
                    self.model, self.options, folds.recorded(epoch), folds.curves, epoch
                )
            elif validation:
                found = Evidence.of(self.model, self.options, validation.epochs[epoch].recorded)
            self._latest[source] = key, found
        return self._latest[source][1]

    def _best_evidence(self, epoch: int) -> Evidence | None:
        return self._evidence(FOLDS, epoch) or self._evidence(VALIDATION, epoch)

    def _assessments(self, epoch: int) -> Iterator[Assessment]:
        for source in (FOLDS, VALIDATION):
            with Failure() as failure:
                evidence = self._evidence(source, epoch)
                if evidence:
                    yield evidence.assessment
            if failure:
                yield no_assessment(f"the predictions could not be scored ({failure.description})")

    def assessments(self, history: MetricHistory) -> tuple[Assessment, Assessment | None]:
        """That of the folds, or else of the validation data, and then the latter's."""
        epoch = shown_epoch(history)
        logged = {
            key.removeprefix("val_"): values[epoch]
            for key, values in history.logs.items()
            if key.startswith("val_") and epoch in values
        }
        risk = history.values(RISK).get(epoch, math.nan) if history.basis.has_risk else math.nan
        found = [
            replace(
                each,
                validation=logged,
                training_accuracy=history.points.get(epoch, EpochMetrics()).accuracy,
                risk=risk,
                stand_ins=self.stand_ins,
            )
            for each in list(self._assessments(epoch)) or [no_assessment(self._why_no_figure)]
        ]
        first = next((each for each in found if each.source), found[0])
        validation = next((each for each in found if each.source == VALIDATION), None)
        on_validation = "" if first is validation else _on_validation(first, validation)
        sentence = " ".join(filter(None, (first.sentence, on_validation, self.note)))
        first = replace(first, sentence=sentence)
        return first, first if first.source == VALIDATION else validation

    @property
    def _why_no_figure(self) -> str:
        if self.has_validation:
            return (
                "that epoch's validation predictions are not at hand. Pass `assess` the "
                "validation_data"
            )
        if self.why_no_folds is None:
            return "the folds were not kept for that epoch"
        return f"`fit` had no validation data, and there are no folds, because {self.why_no_folds}"

    def bootstraps(self, epoch: int) -> Bootstraps | None:
        """`compare` ranks the weights that a model ends with, which may not be the best epoch's."""
        with Failure():
            evidence = self._best_evidence(epoch)
            if evidence:
                estimates = evidence.estimates
                return Bootstraps(estimates.bootstraps, estimates.basis, estimates.metrics)
        return None

    def confusions(self, epoch: int) -> Confusions | None:
        with Failure():
            evidence = self._best_evidence(epoch)
            return held_out_confusions(evidence.estimates.held_out) if evidence else None
        return None

    def suspects_are_cheap(self, epoch: int, fit_work: int) -> bool:
        evidence = self._best_evidence(epoch)
        if evidence is None or evidence.estimates.held_out.chosen is None:
            return True
        held_out = evidence.estimates.held_out
        task, predictions = evidence.estimates.held_out.chosen
        n_refereed = len(held_out) if held_out.source == FOLDS and task.has_risk else 0
        return BUDGET.suspects_are_cheap(predictions.outputs.size, n_refereed, fit_work)

    def suspects(self, epoch: int, features: Features | None) -> tuple[str, Suspects] | None:
        """And their source. None if there are no held-out samples, or no targets to judge."""
        evidence = self._best_evidence(epoch)
        if evidence is None or evidence.estimates.held_out.chosen is None:
            return None
        held_out = evidence.estimates.held_out
        referee = None
        if (
            held_out.source == FOLDS
            and self.record
            and self.record.indices is not None
            and features
        ):
            referee = referee_for(features, self.record.indices, self.options)
        return held_out.source, suspects_of(held_out, referee)


def _on_validation(found: Assessment, validation: Assessment | None) -> str:
    """Rates say more than counts or a loss, so they are the ones that are quoted."""
    logged = found.validation
    rates = [key for key in logged if not key.endswith("loss") and 0 <= logged[key] <= 1]
    keys = [key for key in rates if not logged[key].is_integer()] or rates or list(logged)[:1]
    if not keys:
        return ""
    quoted = keys[:_MOST_QUOTED]
    figures = [
        f"{printing.printable(key)} is {printing.metric(key, logged[key])}" for key in quoted
    ]
    sentence = f"On the validation data, {' and '.join(figures)}"
    key = keys[0]
    if validation is None or key not in found.intervals or key not in validation.intervals:
        return f"{sentence}."
    half_widths = [np.ptp(each.intervals[key]) / 2 for each in (found, validation)]
    if not abs(logged[key] - found.metrics[key]) > _DISAGREEMENT * math.hypot(*half_widths):
        return f"{sentence}."
    return (
        f"{sentence}, which disagrees with the folds. Its samples may be unlike the training "
        "samples, or those may come in groups that `groups=` should name."
    )


def shown_epoch(history: MetricHistory) -> int:
    """The one to keep, or else the last."""
    best = decide(history).best_epoch
    return max(history.points, default=0) if best is None else best
