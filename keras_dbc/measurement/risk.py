"""The way in to risk. It needs no boundary."""

import hashlib

import numpy as np

from keras_dbc.classifier.features import Features
from keras_dbc.data.hashing import checksum
from keras_dbc.engine.engine import Engine
from keras_dbc.measurement.options import Options
from keras_dbc.risk.score import FORMULA, RiskMeter
from keras_dbc.risk.stand_ins.augmented import Augmented, rows_to_augment
from keras_dbc.risk.stand_ins.base import StandIns
from keras_dbc.risk.stand_ins.choice import draw_stand_ins


def prepare_risk(
    features: Features, options: Options, variants: dict[str, list[np.ndarray]] | None = None
) -> RiskMeter:
    """Draw the stand-ins, once, to be measured with whatever weights the model has.

    No seed governs `augment`, so what it made is kept in `variants`, and reused for the same rows.
    """
    data, augment, drawn = features.data, options.augment, ""
    if augment is None:
        stand_ins = draw_stand_ins(data, features.classifier.discrete, options.seed)
    else:
        key, variants = f"{data.fingerprint}-{options.seed}", {} if variants is None else variants
        rows = rows_to_augment(data, options.seed)
        if key not in variants:
            variants.clear()
            variants[key] = features.of_variants(augment, rows)
        stand_ins = StandIns(data, rows, [Augmented(variants[key])])
        drawn = f" {checksum(variants[key])}"
    shapes = [column.shape[1:] for column in data.columns]
    draw = options.seed, stand_ins.names, len(stand_ins.rows)
    recipe = f"{FORMULA} {features.inputs.fingerprint} {shapes} {draw}{drawn}"
    risk_id = hashlib.sha256(recipe.encode()).hexdigest()[:16]
    return RiskMeter(Engine(features.classifier), stand_ins, risk_id)
