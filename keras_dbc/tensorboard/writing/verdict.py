"""What the DBC tab says of a whole run."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_dbc.results.assessment import Assessment
from keras_dbc.results.dbc_sentence import dbc_sentence
from keras_dbc.results.findings import Findings, shown_epoch
from keras_dbc.stopping.curves import EpochMetrics, MetricHistory
from keras_dbc.stopping.decision import decide
from keras_dbc.stopping.sources import held_out_curve
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.encoding import packed


class Progress(NamedTuple):
    """How far a fit has come.

    Attributes:
        restores: Whether our stopper is to restore the best epoch's weights.
        callbacks: All of the fit's, among which may be Keras's stoppers.
    """

    epoch: int
    has_ended: bool
    restores: bool
    callbacks: Sequence[keras.callbacks.Callback]


def verdict_record(
    history: MetricHistory, findings: Findings, progress: Progress
) -> schema.VerdictRecord:
    has_ended = progress.has_ended
    decision = decide(history)
    last = history.points.get(max(history.points, default=0), EpochMetrics())
    epoch = _final_epoch(history, progress) if has_ended else shown_epoch(history)
    held_out = held_out_curve(history)
    record: schema.VerdictRecord = {
        "epoch": decision.best_epoch,
        "monitor": history.rule.monitor if history.rule else None,
        "status": decision.status if history.points else None,
        "sentence": decision.sentence,
        "dbc_sentence": dbc_sentence(history),
        "is_error_a_loss": held_out is not None and held_out.is_loss,
        "has_diverged": last.has_diverged,
        "has_ended": has_ended,
        "last_epoch": progress.epoch if has_ended else None,
        "restores": progress.restores,
        "nan_loss_since": schema.nan_since(history.values("loss")),
        "outcome": {"epoch": epoch, "logs": _logs_at(history, epoch), "estimates": {}},
        "keras_stopper": _keras_stopper(progress.callbacks) if has_ended else None,
        "why_no_folds": findings.why_no_folds,
        "has_validation": findings.has_validation,
    }
    if has_ended and history.points:
        kept = _logs_at(history, shown_epoch(history))
        record["kept_boundary"] = {key: kept.get(key) for key in schema.BOUNDARY_CURVES}
        record["assessment"] = _assessment_record(*findings.assessments(history))
        bootstraps = findings.bootstraps(epoch)
        if bootstraps:
            record["outcome"]["estimates"] = _single_numbers(bootstraps.metrics)
            record["standings"] = {key: packed(each) for key, each in bootstraps.by_key.items()}
            record["standings_basis"] = bootstraps.basis
    return record


def _restorer(callbacks: Sequence[keras.callbacks.Callback]) -> keras.callbacks.Callback | None:
    """The stopper whose weights the model ends with. Of several, the last overrules the others."""
    for callback in reversed(callbacks):
        restores = getattr(callback, "restore_best_weights", False)
        if restores and getattr(callback, "best_weights", None) is not None:
            return callback
    return None


def _final_epoch(history: MetricHistory, progress: Progress) -> int:
    restorer = _restorer(progress.callbacks)
    if isinstance(restorer, keras.callbacks.EarlyStopping):
        return int(restorer.best_epoch)
    best = decide(history).best_epoch
    return best if progress.restores and best is not None else progress.epoch


def _keras_stopper(callbacks: Sequence[keras.callbacks.Callback]) -> schema.KerasStopper | None:
    """The one that restores its weights, or else one that has ended the fit."""
    restorer = _restorer(callbacks)
    for stopper in (restorer, *callbacks):
        if not isinstance(stopper, keras.callbacks.EarlyStopping):
            continue
        if stopper is restorer or stopper.stopped_epoch > 0:
            return {
                "monitor": str(stopper.monitor),
                "has_stopped": bool(stopper.stopped_epoch > 0),
                "has_restored": stopper is restorer,
            }
    return None


def _logs_at(history: MetricHistory, epoch: int) -> dict[str, float | None]:
    logs = {key: values[epoch] for key, values in history.logs.items() if epoch in values}
    return _single_numbers(logs)


def _single_numbers(values: Mapping[str, Any]) -> dict[str, float | None]:
    return {key: _finite(value) for key, value in values.items() if np.ndim(value) == 0}


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _assessment_record(found: Assessment, validation: Assessment | None) -> schema.AssessmentRecord:
    metrics: dict[str, schema.MetricRecord] = {
        key: {
            "value": _finite(value),
            "interval": [_finite(bound) for bound in found.intervals[key]],
            "baseline": _finite(found.baseline.get(key, math.nan)),
        }
        for key, value in found.metrics.items()
        if np.ndim(value) == 0
    }
    if validation is not None and validation is not found:
        for key in metrics.keys() & validation.intervals.keys():
            metrics[key]["validation_interval"] = list(map(_finite, validation.intervals[key]))
    return {
        "sentence": found.sentence,
        "source": found.source,
        "accuracy": _finite(found.accuracy),
        "interval": [_finite(bound) for bound in found.accuracy_interval],
        "training_accuracy": _finite(found.training_accuracy),
        "metrics": metrics,
        "calibration": found.calibration,
    }
