"""A measurement as the records that the DBC tab reads."""

import base64
from typing import Any

import numpy as np

from keras_dbc.boundary.local import Boundary, BoundaryMeter
from keras_dbc.boundary.picture import Picture, pair_pictures
from keras_dbc.classifier.features import Features
from keras_dbc.data import Dataset
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.risk.score import FORMULA, Margins, Risk
from keras_dbc.stopping.history import Basis, Confusions, History
from keras_dbc.stopping.verdict import judge
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.summaries import rounded

_IMAGE_PAIRS = 8
_CONFUSIONS, _SUSPECTS = 3, 8
_THUMBNAIL, _SMALL_THUMBNAIL = 48, 32  # pixels a side, at most
_TEXT_LENGTH = 200
_NO_BOUNDARY: Any = dict.fromkeys(("layers", "anchor_classes", "neighbor_classes"), ())
_NO_BOUNDARY |= {"sets": None, "n_neighbors": 0, "images": None}


def run_record(
    features: Features, meter: RiskMeter, basis: Basis, class_names: list[str] | None
) -> schema.RunRecord:
    """Of a run without a boundary."""
    return _NO_BOUNDARY | {
        "data": features.inputs.fingerprint,
        "n_classes": features.classifier.head.n_classes,
        "class_names": class_names,
        "warning": meter.stand_ins.warning,
        "learned_error": basis.learned_error,
        "sketch": features.inputs.sketch,
        "stand_ins": list(meter.stand_ins.names),
        "risk_formula": FORMULA,
        "risk_id": meter.risk_id,
        "clear_rise": basis.clear_rise,
    }


def with_boundary(
    run: schema.RunRecord, meter: BoundaryMeter, layers: list[Any], thumbnails: bool
) -> schema.RunRecord:
    sets = meter.sets
    indices, columns, _ = sets.bend_pairs[:_IMAGE_PAIRS].T
    ends = np.column_stack([sets.anchors[indices], sets.neighbors[indices, columns]]).ravel()
    return run | {
        "sets": sets.fingerprint,
        "layers": [layer.name for layer in layers],
        "n_neighbors": sets.neighbors.shape[1] - 1,
        "anchor_classes": sets.classes[0].tolist(),
        "neighbor_classes": sets.classes[1].tolist(),
        "images": _images(meter.data, ends, _THUMBNAIL) if thumbnails else None,
    }


def epoch_record(
    boundary: Boundary, meter: BoundaryMeter | None, risk: Risk, suspects: list[schema.Suspect]
) -> schema.EpochRecord:
    if plane := _plane(boundary.picture):
        plane["set"] = boundary.pictured_set
        plane["crossings"] = rounded(boundary.bend_crossings[boundary.pictured_set], 4)
    return {
        "scores": rounded(boundary.scores),
        "image_crossings": rounded(boundary.bend_crossings[:_IMAGE_PAIRS, 0], 4),
        "plane": plane,
        "confusions": _confusions(risk.confusions, meter if plane else None),
        "suspects": suspects,
    }


def verdict_record(history: History) -> schema.VerdictRecord:
    verdict, rule = judge(history), history.rule
    status, monitor = verdict.status if history.points else None, rule.monitor if rule else None
    epoch, sentence = verdict.best_epoch, verdict.sentence
    return {"epoch": epoch, "monitor": monitor, "status": status, "sentence": sentence}


def _plane(picture: Picture | None) -> schema.Plane | None:
    if picture is None:
        return None
    margins = np.rint(schema.MARGIN_SCALE * picture.margins / (picture.margins.max() or 1))
    classes, at_rows = picture.classes.tolist(), picture.at_rows.tolist()
    return {"classes": classes, "margins": margins.astype(int).tolist(), "at_rows": at_rows}


def _confusions(found: Confusions | None, meter: BoundaryMeter | None) -> list[schema.Confusion]:
    """With two classes there is nothing to rank. `meter` draws each pair's boundary."""
    if found is None or len(found.pairs) < 2:
        return []
    pairs = found.pairs[:_CONFUSIONS].tolist()
    planes = pair_pictures(meter.engine, meter.data, pairs) if meter else [None] * len(pairs)
    return [
        {"pair": pair, "rate": round(float(rate), 5), "plane": _plane(plane)}
        for pair, rate, plane in zip(pairs, found.rates, planes, strict=False)
    ]


def suspects(
    features: Features, meter: RiskMeter, margins: Margins | None, pictures: bool, is_numbered: bool
) -> list[schema.Suspect]:
    """The measured rows whose labels the model disagrees with most."""
    if margins is None:
        return []
    data, n_choices = features.inputs, features.classifier.head.n_choices
    worst = np.argsort(margins.values, kind="stable")[:_SUSPECTS]
    worst = worst[margins.values[worst] < 0]
    rows = meter.rows[worst]
    return [
        {
            "row": int(data.source_rows[row]) if is_numbered else None,
            "given": int(n_choices * margins.decisions[i] + margins.given[i]),
            "suggested": int(n_choices * margins.decisions[i] + margins.rivals[i]),
            "score": round(-float(margins.values[i]), 3),
            "text": _text(data, row) if pictures else None,
            "image": _images(data, np.array([row]), _SMALL_THUMBNAIL) if pictures else None,
        }
        for i, row in zip(worst, rows, strict=True)
    ]


def _text(data: Dataset, row: int) -> str | None:
    cells = [cell for c in data.columns if c.is_text for cell in c.take(np.array([row])).flat]
    texts = (cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells)
    return ", ".join(texts)[:_TEXT_LENGTH] or None


def _images(data: Dataset, rows: np.ndarray, most_pixels: int) -> schema.Images | None:
    if (shape := data.image_shape) is None:
        return None
    stride = -(-max(shape[:2]) // most_pixels)
    images = np.nan_to_num(data.flat(rows).reshape(-1, *shape)[:, ::stride, ::stride, :3])
    pixels = np.rint(255 * (images - images.min()) / (np.ptp(images) or 1)).astype(np.uint8)
    return {"shape": list(pixels.shape[1:]), "pixels": base64.b64encode(pixels.tobytes()).decode()}
