"""The way in to risk. It needs no boundary."""

import hashlib
from collections.abc import Mapping
from typing import Any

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
        named, discrete = _by_feature(features, options.stand_ins), features.classifier.discrete
        stand_ins = draw_stand_ins(data, discrete, options.seed, named, features.mask_value)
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
    weights = data.represented(stand_ins.rows)
    partition = [] if data.groups is None else [np.sort(np.bincount(data.groups))]
    drawn += f" {checksum([(weights / weights.max()).round(4), *partition])}"
    recipe = f"{FORMULA} {features.inputs.fingerprint} {shapes} {draw}{drawn}"
    risk_id = hashlib.sha256(recipe.encode()).hexdigest()[:16]
    return RiskMeter(Engine(features.classifier), stand_ins, risk_id)


def _by_feature(features: Features, stand_ins: str | Mapping[Any, str] | None) -> dict[int, str]:
    if not isinstance(stand_ins, Mapping):
        return dict.fromkeys(range(len(features.data.columns)), stand_ins) if stand_ins else {}
    names = features.input_names
    if unknown := [key for key in stand_ins if key not in names]:
        raise ValueError(f"`stand_ins` names the input {unknown[0]!r}. Pass one of {list(names)}.")
    return {i: name for key, name in stand_ins.items() for i in features.made_from(names[key])}
