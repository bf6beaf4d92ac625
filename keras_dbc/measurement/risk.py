"""The way in to risk. It needs no boundary."""

import functools
import hashlib

from keras_dbc.classifier.features import Features
from keras_dbc.engine.engine import Engine
from keras_dbc.measurement.options import Options
from keras_dbc.risk.rule import FORMULA
from keras_dbc.risk.score import RiskMeter
from keras_dbc.risk.stand_ins.choice import augmented_stand_ins, draw_stand_ins


def prepare_risk(features: Features, options: Options) -> RiskMeter:
    """Draw the stand-ins, once, to be measured with whatever weights the model has."""
    data, augment = features.data, options.augment
    if augment is None:
        stand_ins = draw_stand_ins(data, features.classifier.discrete, options.seed)
    else:
        variants_of = functools.partial(features.of_variants, augment)
        stand_ins = augmented_stand_ins(data, variants_of, options.seed)
    shapes = [column.shape[1:] for column in data.columns]
    draw = options.seed, stand_ins.names, len(stand_ins.rows)
    recipe = f"{FORMULA} {features.inputs.fingerprint} {shapes} {draw}"
    risk_id = hashlib.sha256(recipe.encode()).hexdigest()[:16]
    return RiskMeter(Engine(features.classifier), stand_ins, risk_id)
