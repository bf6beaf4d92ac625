"""A measurement as the records that the DBC tab reads."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.models.features import Features
from keras_dbc.risk.error import FORMULA
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.encoding import rounded
from keras_dbc.tensorboard.writing.diagnostics import images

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
