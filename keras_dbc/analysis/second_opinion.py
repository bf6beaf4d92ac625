"""Suspect labels with no folds: by the model and the referee, which has not seen the row."""

from typing import NamedTuple

import numpy as np

from keras_dbc.analysis.margins import for_all_rows
from keras_dbc.models.engine import Engine
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.risk.error import margins_of, scale_of
from keras_dbc.risk.preparing import prepare_risk
from keras_dbc.risk.referee import MIN_EVIDENCE
from keras_dbc.risk.second_opinion import SecondOpinion
from keras_dbc.tasks import Suspects
from keras_dbc.utils.errors import warn

_MODEL_WEIGHT = 0.2  # of its logits as risk scales them, beside the referee's
_WIDEST_RANGE = 1 / 3  # of the labels, for a count that still says something
_SCALED_ROWS = 256
# A model has memorised its labels if it fits nearly all, and does far worse on stand-ins.
_MEMORISED_ACCURACY = 0.95
_MEMORISED_GAP = 0.15


class Opinions(NamedTuple):
    together: Suspects  # its rows are those of `features.inputs`
    model_scores: np.ndarray
    referee_scores: np.ndarray


def judge_without_folds(features: Features, options: Options) -> Opinions:
    data = features.inputs
    profile = features.profile(options.seed, options.stand_ins)
    opinion = SecondOpinion(features, profile, options.seed)
    margins, decisions, given, rivals, by_model, by_referee = _margins(features, opinion)
    n_wrong = None
    if opinion.evidence >= MIN_EVIDENCE and np.ptp(opinion.wrong_share) <= _WIDEST_RANGE:
        n_labels = np.count_nonzero(data.twins >= 0) * data.targets(data.order[:1]).size
        low, high = (round(share * n_labels) for share in opinion.wrong_share.tolist())
        n_wrong = low, (low + high) // 2, high
    is_weak = n_wrong is None or opinion.reads_pixels
    if is_weak and np.mean(by_model > 0) >= _MEMORISED_ACCURACY:
        _warn_if_memorised(features, options)

    ranks = np.empty(len(data.labels), np.int64)
    ranks[data.order] = np.arange(len(data.order))
    rows = np.flatnonzero(data.twins >= 0)
    at = ranks[data.twins[rows]]
    tags = None if data.task.has_one_class else decisions[at]
    together = Suspects(rows, -margins[at].astype(float), given[at], rivals[at], n_wrong, tags)
    return Opinions(together, -by_model[at].astype(float), -by_referee[at].astype(float))


def _margins(features: Features, opinion: SecondOpinion) -> list[np.ndarray]:
    """The `Margins` of both opinions together, and then the values of each alone."""
    data = features.inputs
    sample = data.order[:: -(-len(data.order) // _SCALED_ROWS)]
    logits = Engine(features.classifier).logits_of(features.of_rows(sample))
    weight = _MODEL_WEIGHT * scale_of(logits)

    def judge(rows: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, ...]:
        second, targets = opinion.logits(rows), data.targets(rows)
        apart = (margins_of(logits, targets).values for logits in (own, second))
        return *margins_of(weight * own + second, targets), *apart

    return for_all_rows(features, judge)


def _warn_if_memorised(features: Features, options: Options) -> None:
    meter = prepare_risk(features, options)
    risk = meter.measure()
    if meter.stand_ins.blind_because or risk.value - risk.error > _MEMORISED_GAP:
        warn(
            f"The model gets {risk.accuracy:.1%} of its training labels, so it may have memorised "
            "the wrong ones too, and the referee knows little about these rows. So this ranking "
            "is poor. Pass folds=5, or a model that DBCEarlyStopping stopped."
        )
