"""A measurement as the records that the DBC tab reads."""

import math
from typing import Any

import numpy as np

from keras_dbc.analysis.assessment import Assessment
from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.callbacks.exhibits import images
from keras_dbc.callbacks.state import TrainingState
from keras_dbc.models.features import Features
from keras_dbc.risk.error import FORMULA
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.stopping.curves import EpochMetrics
from keras_dbc.stopping.decision import decide
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.encoding import packed, rounded

_IMAGE_PAIRS = 8
_THUMBNAIL_PIXELS = 48


def run_record(features: Features, class_names: list[str] | None) -> schema.RunRecord:
    """Of a run with neither risk nor a boundary."""
    data = features.inputs
    return {
        "task": type(data.task).__name__,
        "data": data.fingerprint,
        "sketch": data.identity.sketch,
        "inputs": data.input_identity.fingerprint,
        "input_sketch": data.input_identity.sketch,
        "n_classes": features.classifier.head.n_classes if data.task.has_boundary else 0,
        "class_names": class_names,
        "warning": None,
        "sets": None,
        "layers": [],
        "anchor_classes": [],
        "neighbor_classes": [],
        "images": None,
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


def of_boundary(meter: BoundaryMeter, layers: list[Any], thumbnails: bool) -> Any:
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


def epoch_record(boundary: Boundary, exhibits_at: int) -> schema.EpochRecord:
    return {
        "scores": rounded(boundary.scores),
        "image_crossings": rounded(boundary.bend_crossings[:_IMAGE_PAIRS, 0], 4),
        "exhibits_at": exhibits_at,
    }


def verdict_record(run: TrainingState, has_ended: bool) -> schema.VerdictRecord:
    history = run.history
    decision = decide(history)
    last = history.points.get(max(history.points, default=0), EpochMetrics())
    record: schema.VerdictRecord = {
        "epoch": decision.best_epoch,
        "monitor": history.rule.monitor if history.rule else None,
        "status": decision.status if history.points else None,
        "sentence": decision.sentence,
        "has_diverged": last.has_diverged,
        "has_ended": has_ended,
        "last_epoch": run.epoch if has_ended else None,
        "restores": run.restores,
        "why_no_folds": run.findings.why_no_folds,
    }
    if has_ended and history.points:
        record["assessment"] = _assessment_record(run.findings.assessment(history))
        standings = run.findings.standings(history)
        if standings:
            record["standings"] = {key: packed(each) for key, each in standings.by_key.items()}
            record["standings_basis"] = standings.basis
    return record


def _assessment_record(found: Assessment) -> schema.AssessmentRecord:
    def finite(value: float) -> float | None:
        return value if math.isfinite(value) else None

    metrics: dict[str, schema.MetricRecord] = {
        key: {
            "value": finite(value),
            "interval": [finite(bound) for bound in found.intervals[key]],
            "baseline": finite(found.baseline.get(key, math.nan)),
        }
        for key, value in found.metrics.items()
        if np.ndim(value) == 0
    }
    return {
        "sentence": found.sentence,
        "accuracy": finite(found.accuracy),
        "interval": [finite(bound) for bound in found.accuracy_interval],
        "training_accuracy": finite(found.training_accuracy),
        "metrics": metrics,
    }
