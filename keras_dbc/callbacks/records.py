"""A measurement as the records that the DBC tab reads."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.callbacks.diagnostics import images
from keras_dbc.callbacks.state import TrainingState
from keras_dbc.models.features import Features
from keras_dbc.results.assessment import Assessment
from keras_dbc.results.dbc_sentence import dbc_sentence
from keras_dbc.results.findings import shown_epoch
from keras_dbc.risk.error import FORMULA
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.stopping.curves import EpochMetrics
from keras_dbc.stopping.decision import decide
from keras_dbc.stopping.sources import held_out_curve
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.encoding import packed, rounded

_IMAGE_PAIRS = 8
_THUMBNAIL_PIXELS = 48


def blank_run_record() -> schema.RunRecord:
    """Of a run in which nothing is measured."""
    return {
        "data": "",
        "n_classes": 0,
        "class_names": None,
        "warning": None,
        "sets": None,
        "layers": [],
        "anchor_classes": [],
        "neighbor_classes": [],
        "images": None,
    }


def of_rows(features: Features, class_names: list[str] | None, log_rows: bool) -> Any:
    """Fields of a `RunRecord`. A row's hash would confirm a guess of that row."""
    data = features.inputs
    return {
        "task": type(data.task).__name__,
        "data": data.fingerprint,
        "sketch": data.identity.sketch if log_rows else [],
        "inputs": data.input_identity.fingerprint,
        "input_sketch": data.input_identity.sketch if log_rows else [],
        "n_classes": features.classifier.head.n_classes if data.task.has_boundary else 0,
        "class_names": class_names,
    }


def of_risk(meter: RiskMeter, fixed_weights: int, warning: str | None) -> Any:
    """Fields of a `RunRecord`."""
    return {
        "warning": warning,
        "fixed_weights": fixed_weights,
        "stand_ins": list(meter.stand_ins.names),
        "risk_formula": FORMULA,
        "risk_id": meter.risk_id,
    }


def of_boundary(meter: BoundaryMeter, layers: Sequence[keras.Layer], thumbnails: bool) -> Any:
    """Fields of a `RunRecord`."""
    sets = meter.sets
    columns = sets.bend_columns[:_IMAGE_PAIRS, 0]
    indices = np.arange(len(columns))
    ends = np.column_stack([sets.anchors[indices], sets.neighbors[indices, columns]]).ravel()
    return {
        "sets": sets.fingerprint,
        "layers": [layer.name for layer in layers],
        "anchor_classes": sets.classes[0].tolist(),
        "neighbor_classes": sets.classes[1].tolist(),
        "images": images(meter.data, ends, _THUMBNAIL_PIXELS) if thumbnails else None,
    }


def epoch_record(boundary: Boundary, diagnosed_at: int) -> schema.EpochRecord:
    return {
        "scores": rounded(boundary.scores),
        "image_crossings": rounded(boundary.bend_crossings[:_IMAGE_PAIRS, 0], 4),
        "exhibits_at": diagnosed_at,
    }


def verdict_record(
    run: TrainingState, has_ended: bool, callbacks: Sequence[keras.callbacks.Callback]
) -> schema.VerdictRecord:
    history = run.history
    decision = decide(history)
    last = history.points.get(max(history.points, default=0), EpochMetrics())
    epoch = _final_epoch(run, callbacks) if has_ended else shown_epoch(history)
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
        "last_epoch": run.epoch if has_ended else None,
        "restores": run.restores,
        "nan_loss_since": schema.nan_since(history.values("loss")),
        "outcome": {"epoch": epoch, "logs": _logs_at(run, epoch), "estimates": {}},
        "keras_stopper": _keras_stopper(callbacks) if has_ended else None,
        "why_no_folds": run.findings.why_no_folds,
        "has_validation": run.findings.has_validation,
    }
    if has_ended and history.points:
        kept = _logs_at(run, shown_epoch(history))
        record["kept_boundary"] = {key: kept.get(key) for key in schema.BOUNDARY_CURVES}
        record["assessment"] = _assessment_record(*run.findings.assessments(history))
        bootstraps = run.findings.bootstraps(epoch)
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


def _final_epoch(run: TrainingState, callbacks: Sequence[keras.callbacks.Callback]) -> int:
    restorer = _restorer(callbacks)
    if isinstance(restorer, keras.callbacks.EarlyStopping):
        return int(restorer.best_epoch)
    best = decide(run.history).best_epoch
    return best if run.restores and best is not None else run.epoch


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


def _logs_at(run: TrainingState, epoch: int) -> dict[str, float | None]:
    logs = {key: values[epoch] for key, values in run.history.logs.items() if epoch in values}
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
