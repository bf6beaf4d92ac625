"""A measurement as the records that the DBC tab reads."""

from typing import Any

import numpy as np

from keras_dbc.analysis.assessment import assessment_of
from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.callbacks.exhibits import images
from keras_dbc.callbacks.state import TrainingState
from keras_dbc.models.features import Features
from keras_dbc.risk.error import FORMULA
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.stopping.curves import EpochMetrics
from keras_dbc.stopping.decision import decide
from keras_dbc.stopping.standing import Standing
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.encoding import packed, rounded

_IMAGE_PAIRS, _THUMBNAIL_PIXELS = 8, 48
_NO_BOUNDARY: Any = dict.fromkeys(("layers", "anchor_classes", "neighbor_classes"), ())
_NO_BOUNDARY |= {"sets": None, "images": None}


def run_record(
    features: Features,
    meter: RiskMeter,
    class_names: list[str] | None,
    fixed_weights: int,
) -> schema.RunRecord:
    """Of a run without a boundary."""
    return _NO_BOUNDARY | {
        "data": features.inputs.fingerprint,
        "n_classes": features.classifier.head.n_classes,
        "class_names": class_names,
        "warning": meter.stand_ins.warning,
        "sketch": features.inputs.identity.sketch,
        "inputs": features.inputs.input_identity.fingerprint,
        "input_sketch": features.inputs.input_identity.sketch,
        "fixed_weights": fixed_weights,
        "stand_ins": list(meter.stand_ins.names),
        "risk_formula": FORMULA,
        "risk_id": meter.risk_id,
    }


def with_boundary(
    run: schema.RunRecord, meter: BoundaryMeter, layers: list[Any], thumbnails: bool
) -> schema.RunRecord:
    sets = meter.sets
    columns = sets.bend_columns[:_IMAGE_PAIRS, 0]
    indices = np.arange(len(columns))
    ends = np.column_stack([sets.anchors[indices], sets.neighbors[indices, columns]]).ravel()
    return run | {
        "sets": sets.fingerprint,
        "layers": [layer.name for layer in layers],
        "anchor_classes": sets.classes[0].tolist(),
        "neighbor_classes": sets.classes[1].tolist(),
        "images": images(meter.data, ends, _THUMBNAIL_PIXELS) if thumbnails else None,
    }


def epoch_record(
    boundary: Boundary, standing: Standing | None, exhibits_at: int
) -> schema.EpochRecord:
    return {
        "scores": rounded(boundary.scores),
        "image_crossings": rounded(boundary.bend_crossings[:_IMAGE_PAIRS, 0], 4),
        "exhibits_at": exhibits_at,
        "standing": standing and packed(standing),
    }


def verdict_record(run: TrainingState, has_ended: bool) -> schema.VerdictRecord:
    history, verdict = run.history, decide(run.history)
    last = history.points.get(max(history.points, default=0), EpochMetrics())
    shown = (
        last
        if verdict.best_epoch is None
        else history.points.get(verdict.best_epoch, EpochMetrics())
    )
    found = assessment_of(shown, run.yardstick)
    accuracies = rounded([found.accuracy, found.training_accuracy, found.referee_accuracy])
    assessment: schema.AssessmentRecord = {
        "sentence": found.sentence,
        "accuracy": accuracies[0],
        "interval": rounded(found.accuracy_interval),
        "training_accuracy": accuracies[1],
        "referee_accuracy": accuracies[2],
    }
    return {
        "epoch": verdict.best_epoch,
        "monitor": history.rule.monitor if history.rule else None,
        "status": verdict.status if history.points else None,
        "sentence": verdict.sentence,
        "has_diverged": last.has_diverged,
        "has_ended": has_ended,
        "last_epoch": run.epoch if has_ended else None,
        "restores": run.restores,
        "assessment": assessment if history.points else None,
    }
