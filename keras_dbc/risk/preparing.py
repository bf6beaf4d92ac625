"""The way in to risk. It needs no boundary."""

import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_dbc.backends.checksums import checksum
from keras_dbc.data import Dataset
from keras_dbc.data.loading import Preprocess, preprocessed_leaves
from keras_dbc.data.survey import Survey
from keras_dbc.models.engine import Engine
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.models.tables import Read
from keras_dbc.risk.error import FORMULA
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.risk.stand_ins.augmented import Augmented, VariantStore, rows_to_augment
from keras_dbc.risk.stand_ins.base import StandIns
from keras_dbc.risk.stand_ins.choice import draw_stand_ins
from keras_dbc.risk.stand_ins.raw import Coded, encode
from keras_dbc.utils.budget import BUDGET


class Shared(NamedTuple):
    """Stand-ins that were drawn among the raw inputs, and so suit any model of this data."""

    raw: Dataset
    coded: Coded
    stand_ins: StandIns

    @classmethod
    def draw(cls, raw: Dataset, models: Sequence[Features], options: Options) -> "Shared":
        """`models` say which inputs are ids, if they take them as they are."""
        discrete = [column.is_text for column in raw.columns]
        for features in (f for f in models if f.inputs.fingerprint == raw.fingerprint):
            discrete = list(np.logical_or(discrete, features.id_inputs()))
        coded, named = encode(raw, discrete, options.seed), models[0].by_input(options.stand_ins)
        survey = Survey(coded.data, discrete, options.seed, named, models[0].mask_value)
        return cls(raw, coded, draw_stand_ins(survey))

    def _inputs(self, preprocess: Preprocess | None, points: np.ndarray) -> list[np.ndarray]:
        leaves = self.coded.decode(self.stand_ins.points(points), self.stand_ins.point_rows[points])
        return preprocessed_leaves(self.raw.structure, leaves, preprocess)

    def check(self, features: Features, preprocess: Preprocess | None) -> None:
        """Raise if the model cannot take them."""
        made = features.run(np.arange(2), functools.partial(self._inputs, preprocess))
        Engine(features.classifier).logits_of(made)

    def meter(
        self, features: Features, seed: int, preprocess: Preprocess | None = None
    ) -> RiskMeter:
        """The model gets them through its own preprocessing."""
        stand_ins = self.stand_ins
        read: Read = functools.partial(self._inputs, preprocess)
        if features.trained or preprocess:
            made = features.run(np.arange(len(stand_ins.point_rows)), read)
            read = lambda points: [leaf[points] for leaf in made]  # noqa: E731
        risk_id = _risk_id(f"{self.raw.fingerprint} shared", stand_ins, seed)
        return RiskMeter(features.classifier, stand_ins, risk_id, self.coded.input_rows, read)


def prepare_risk(
    features: Features,
    options: Options,
    store: VariantStore | None = None,
    is_budgeted: bool = False,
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
        return Shared.draw(features.inputs, [features], options).meter(features, options.seed)
    else:
        stand_ins = draw_stand_ins(features.survey(options.seed, options.stand_ins))
    if is_budgeted:
        stand_ins = stand_ins.at_most(BUDGET.measured_stand_ins(features.cost(features.classifier)))
    risk_id = _risk_id(features.inputs.fingerprint, stand_ins, options.seed, drawn)
    return RiskMeter(features.classifier, stand_ins, risk_id, features.input_rows)


def _risk_id(source: str, stand_ins: StandIns, seed: int, drawn: str = "") -> str:
    data = stand_ins.features
    shapes = [column.shape[1:] for column in data.columns]
    draw = seed, stand_ins.names, len(stand_ins.rows)
    weights = data.represented(stand_ins.rows)
    partition = [] if data.groups is None else [np.sort(np.bincount(data.groups))]
    drawn += f" {checksum([(weights / weights.max()).round(4), *partition])}"
    return hashlib.sha256(f"{FORMULA} {source} {shapes} {draw}{drawn}".encode()).hexdigest()[:16]
