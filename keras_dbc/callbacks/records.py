"""A measurement as the JSON records that the DBC tab reads."""

import base64
from typing import Any

import numpy as np

from keras_dbc.boundary.local import Boundary
from keras_dbc.measurement.meter import Meter
from keras_dbc.tensorboard.summaries import rounded

_IMAGE_PAIRS = 8
_THUMBNAIL = 48


def run_record(meter: Meter, class_names: list[str] | None, pictures: bool) -> dict[str, Any]:
    """What stays the same for the whole fit."""
    return {
        "data": meter.data.fingerprint,
        "sets": meter.sets.fingerprint,
        "layers": [layer.name for layer in meter.space.cuts],
        "n_neighbors": meter.sets.neighbors.shape[1] - 1,
        "n_classes": meter.engine.classifier.head.n_classes,
        "class_names": class_names,
        "anchor_classes": meter.set_classes[0].tolist(),
        "neighbor_classes": meter.set_classes[1].tolist(),
        "warning": meter.stand_ins.warning,
        "learned_error": meter.stand_ins.learned_error,
        "images": _thumbnails(meter) if pictures else None,
    }


def epoch_record(boundary: Boundary) -> dict[str, Any]:
    record: dict[str, Any] = {
        "scores": rounded(boundary.scores),
        "image_crossings": rounded(boundary.bend_crossings[:_IMAGE_PAIRS, 0], 4),
        "plane": None,
    }
    if picture := boundary.picture:
        record["plane"] = {
            "set": picture.pair,
            "crossings": rounded(boundary.bend_crossings[picture.pair], 4),
            "classes": picture.classes.tolist(),
            "margins": np.rint(999 * picture.margins / (picture.margins.max() or 1))
            .astype(int)
            .tolist(),
        }
    return record


def _thumbnails(meter: Meter) -> dict[str, Any] | None:
    """Both ends of a few segments. The page blends them at each epoch's crossing."""
    shape = meter.data.image_shape
    if shape is None or meter.space.cuts:
        return None
    sets, columns, _ = meter.sets.bend_pairs[:_IMAGE_PAIRS].T
    rows = np.column_stack([meter.sets.anchors[sets], meter.sets.neighbors[sets, columns]])
    stride = -(-max(shape[:2]) // _THUMBNAIL)
    images = meter.data.flat(rows.ravel()).reshape(-1, *shape)[:, ::stride, ::stride, :3]
    pixels = np.rint(255 * (images - images.min()) / (np.ptp(images) or 1)).astype(np.uint8)
    return {"shape": pixels.shape[1:], "pixels": base64.b64encode(pixels.tobytes()).decode()}
