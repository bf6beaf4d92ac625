"""Sets up the measurement of risk: draws the stand-ins, and makes a `RiskMeter` of them."""

import functools
import hashlib

import numpy as np

from keras_dbc.backends.checksums import checksum
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.models.profiling import profile_of
from keras_dbc.risk.error import FORMULA, Risk
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.risk.stand_ins.augmented import Augmented, VariantStore, rows_to_augment
from keras_dbc.risk.stand_ins.augmenter import variants_of
from keras_dbc.risk.stand_ins.base import StandIns
from keras_dbc.risk.stand_ins.choice import draw_stand_ins
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.errors import warn
from keras_dbc.utils.failures import Failure


def prepare_risk(
    features: Features,
    options: Options,
    store: VariantStore | None = None,
    is_budgeted: bool = False,
    with_referee: bool = True,
) -> RiskMeter:
    """Draw the stand-ins, once, to be measured with whatever weights the model has.

    Args:
        features, options: The model with its data, and the user's options.
        store: Keeps what `augment` makes, so that it is reused for the same rows.
        is_budgeted: Whether a costly model gets only as many stand-ins as can be measured in a
            small part of the time that an epoch of its training takes.
        with_referee: Whether the referee checks and labels the stand-ins, as it does where
            risk is the only signal.
    """
    data = features.data
    if options.augment is not None:
        make_variants = functools.partial(variants_of, features, options.augment)
        variants = (store or VariantStore()).get(data, options.seed, make_variants)
        stand_ins = StandIns(data, rows_to_augment(data, options.seed), [Augmented(variants)])
        id_suffix = f" {checksum(variants)}"
    else:
        profile = profile_of(features, options.seed, options.stand_ins)
        stand_ins = draw_stand_ins(profile, with_referee)
        id_suffix = "" if with_referee else " no referee"
    if is_budgeted:
        cost = features.cost(features.classifier)
        stand_ins = stand_ins.at_most(BUDGET.measured_stand_ins(cost, with_referee))
    risk_id = _risk_id(features.inputs.fingerprint, stand_ins, options.seed, id_suffix)
    return RiskMeter(features.classifier, stand_ins, risk_id, features.input_rows)


def measure_risk(
    features: Features, options: Options, with_referee: bool = True
) -> tuple[RiskMeter | None, Risk]:
    """Measure risk once, for a function that has other results to return too.

    It is NaN if the task has none. If the measurement fails, it is NaN with a warning.
    """
    if not features.inputs.task.has_risk:
        return None, Risk()
    meter = prepare_risk(features, options, with_referee=with_referee)
    with Failure() as failure:
        return meter, meter.measure()
    warn(f"Risk is NaN, because its measurement failed ({failure.description}).")
    return meter, Risk()


def _risk_id(source: str, stand_ins: StandIns, seed: int, suffix: str = "") -> str:
    """A digest of all that risk depends on, except the model."""
    data = stand_ins.features
    shapes = [column.shape[1:] for column in data.columns]
    draw = seed, stand_ins.names, len(stand_ins.rows)
    weights = data.represented(stand_ins.rows)
    row_facts = [(weights / weights.max()).round(4)]
    if data.groups is not None:
        row_facts.append(np.sort(np.bincount(data.groups)))
    description = f"{FORMULA} {source} {shapes} {draw}{suffix} {checksum(row_facts)}"
    return hashlib.sha256(description.encode()).hexdigest()[:16]
