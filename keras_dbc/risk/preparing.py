"""The way in to risk. It needs no boundary."""

import functools
import hashlib

import numpy as np

from keras_dbc.backends.checksums import checksum
from keras_dbc.data.profile import DataProfile
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.risk.error import FORMULA, Risk
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.risk.stand_ins.augmented import Augmented, VariantStore, rows_to_augment
from keras_dbc.risk.stand_ins.base import StandIns
from keras_dbc.risk.stand_ins.choice import draw_stand_ins
from keras_dbc.risk.stand_ins.raw import encode
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.errors import warn
from keras_dbc.utils.failures import Failure


def _shared_meter(features: Features, options: Options) -> RiskMeter:
    """The stand-ins are drawn among the raw inputs, and so suit any model of this data."""
    raw = features.inputs
    is_id = features.id_inputs()
    discrete = [column.is_text or is_id[index] for index, column in enumerate(raw.columns)]
    coded = encode(raw, discrete, options.seed)
    named = features.by_input(options.stand_ins)
    stand_ins = draw_stand_ins(
        DataProfile(coded.data, discrete, options.seed, named, features.mask_value)
    )

    def inputs_at(points: np.ndarray) -> list[np.ndarray]:
        return coded.decode(stand_ins.points(points), stand_ins.point_rows[points])

    def features_at(points: np.ndarray) -> list[np.ndarray]:
        return [leaf[points] for leaf in made]

    made = features.run(np.arange(len(stand_ins.point_rows)), inputs_at) if features.trained else []
    read = features_at if made else inputs_at
    risk_id = _risk_id(f"{raw.fingerprint} shared", stand_ins, options.seed)
    return RiskMeter(features.classifier, stand_ins, risk_id, coded.input_rows, read)


def prepare_risk(
    features: Features,
    options: Options,
    store: VariantStore | None = None,
    is_budgeted: bool = False,
    with_referee: bool = True,
) -> RiskMeter:
    """Draw the stand-ins, once, to be measured with whatever weights the model has.

    What `augment` makes is kept in `store`, and reused for the same rows.
    With `is_budgeted`, a costly model gets only as many as an epoch of its training can hide.
    """
    data, augment, drawn = features.data, options.augment, ""
    if augment is not None:
        make = functools.partial(features.of_variants, augment)
        variants = (store or VariantStore()).get(data, options.seed, make)
        stand_ins = StandIns(data, rows_to_augment(data, options.seed), [Augmented(variants)])
        drawn = f" {checksum(variants)}"
    elif options.shared:
        return _shared_meter(features, options)
    else:
        stand_ins = draw_stand_ins(features.profile(options.seed, options.stand_ins), with_referee)
        drawn = "" if with_referee else " no referee"
    if is_budgeted:
        stand_ins = stand_ins.at_most(BUDGET.measured_stand_ins(features.cost(features.classifier)))
    risk_id = _risk_id(features.inputs.fingerprint, stand_ins, options.seed, drawn)
    return RiskMeter(features.classifier, stand_ins, risk_id, features.input_rows)


def measure_risk(features: Features, options: Options) -> tuple[RiskMeter | None, Risk]:
    """Once, beside other results. It is NaN if the task has none, or with a warning if it fails."""
    if not features.inputs.task.has_risk:
        return None, Risk()
    meter = prepare_risk(features, options)
    with Failure() as failure:
        return meter, meter.measure()
    warn(f"Risk is NaN, because its measurement failed ({failure.description}).")
    return meter, Risk()


def _risk_id(source: str, stand_ins: StandIns, seed: int, drawn: str = "") -> str:
    data = stand_ins.features
    shapes = [column.shape[1:] for column in data.columns]
    draw = seed, stand_ins.names, len(stand_ins.rows)
    weights = data.represented(stand_ins.rows)
    partition = [] if data.groups is None else [np.sort(np.bincount(data.groups))]
    drawn += f" {checksum([(weights / weights.max()).round(4), *partition])}"
    return hashlib.sha256(f"{FORMULA} {source} {shapes} {draw}{drawn}".encode()).hexdigest()[:16]
