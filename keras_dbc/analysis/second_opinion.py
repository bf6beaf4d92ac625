"""Finds suspect labels without folds, by the model and by a referee that has not seen the row."""

import math
from typing import NamedTuple

import numpy as np

from keras_dbc.analysis.margins import for_all_rows
from keras_dbc.data import Dataset
from keras_dbc.models.engine import Engine
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.risk.error import Margins, margins_of, scale_of
from keras_dbc.risk.preparing import prepare_risk
from keras_dbc.risk.referee import MIN_EVIDENCE
from keras_dbc.risk.second_opinion import SecondOpinion
from keras_dbc.tasks import Suspects
from keras_dbc.utils.errors import warn

# The model's logits, scaled as for risk, are added to the referee's with this weight.
_MODEL_WEIGHT = 0.2
# A count of wrong labels says nothing if its range is wider than this share of all the labels.
_MAX_RANGE = 1 / 3
# The scale of the model's logits is found on about this many rows.
_SCALE_ROWS = 256
# A model has memorised its labels if it fits nearly all, and does far worse on stand-ins.
_MEMORISED_ACCURACY = 0.95
_MEMORISED_GAP = 0.15


class Opinions(NamedTuple):
    """The suspects by the model and the referee together, and the scores by each alone."""

    together: Suspects  # its rows are those of `features.inputs`
    model_scores: np.ndarray
    referee_scores: np.ndarray


def judge_without_folds(features: Features, options: Options) -> Opinions:
    data = features.inputs
    profile = features.profile(options.seed, options.stand_ins)
    referee = SecondOpinion(features, profile, options.seed)
    margins, by_model, by_referee = _margins(features, referee)
    n_wrong = _count_wrong(data, referee)
    is_referee_weak = n_wrong is None or referee.reads_pixels
    if is_referee_weak and np.mean(by_model > 0) >= _MEMORISED_ACCURACY:
        _warn_if_memorised(features, options)

    # Only the distinct rows were judged, so each row takes the result of the one that it equals.
    index_in_order = np.empty(len(data.labels), np.int64)
    index_in_order[data.order] = np.arange(len(data.order))
    rows = np.flatnonzero(data.twins >= 0)
    judged = index_in_order[data.twins[rows]]
    together = Suspects(
        rows=rows,
        scores=-margins.values[judged].astype(float),
        given=margins.given[judged],
        suggested=margins.rivals[judged],
        n_wrong=n_wrong,
        tags=None if data.task.has_one_class else margins.decisions[judged],
    )
    return Opinions(together, -by_model[judged].astype(float), -by_referee[judged].astype(float))


def _count_wrong(data: Dataset, referee: SecondOpinion) -> tuple[int, int, int] | None:
    """A low, a middle and a high count of wrong labels, or None if the referee cannot tell."""
    can_tell = referee.evidence >= MIN_EVIDENCE and np.ptp(referee.wrong_share) <= _MAX_RANGE
    if not can_tell:
        return None
    labels_per_row = data.targets(data.order[:1]).size
    n_labels = np.count_nonzero(data.twins >= 0) * labels_per_row
    low, high = (round(share * n_labels) for share in referee.wrong_share.tolist())
    return low, (low + high) // 2, high


def _margins(features: Features, referee: SecondOpinion) -> tuple[Margins, np.ndarray, np.ndarray]:
    """The margins of the model and the referee together, and then those of each alone."""
    data = features.inputs
    stride = math.ceil(len(data.order) / _SCALE_ROWS)
    sample_logits = Engine(features.classifier).logits_of(features.of_rows(data.order[::stride]))
    model_weight = _MODEL_WEIGHT * scale_of(sample_logits)

    def judge(rows: np.ndarray, model_logits: np.ndarray) -> tuple[np.ndarray, ...]:
        referee_logits = referee.logits(rows)
        targets = data.targets(rows)
        by_model = margins_of(model_logits, targets)
        by_referee = margins_of(referee_logits, targets)
        together = margins_of(model_weight * model_logits + referee_logits, targets)
        return by_model.values, by_referee.values, *together

    by_model, by_referee, *together = for_all_rows(features, judge)
    return Margins(*together), by_model, by_referee


def _warn_if_memorised(features: Features, options: Options) -> None:
    meter = prepare_risk(features, options)
    risk = meter.measure()
    if meter.stand_ins.blind_because or risk.value - risk.error > _MEMORISED_GAP:
        warn(
            f"The model gets {risk.accuracy:.1%} of its training labels, so it may have memorised "
            "the wrong ones too, and the referee knows little about these rows. So this ranking "
            "is poor. Pass folds=5, or a model that DBCEarlyStopping stopped."
        )
