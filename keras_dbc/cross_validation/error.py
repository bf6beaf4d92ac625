"""What the stopping rule reads of the folds' held-out predictions."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from keras_dbc.cross_validation.rows import Rows
from keras_dbc.cross_validation.scoring import HeldOut
from keras_dbc.models.features import Features
from keras_dbc.risk.error import Sample, soft_error

_RANKING_SHARE = 0.3  # chosen on the stopping benchmark's quick part
_MOST_RANKED_CLASSES = 32


class FoldError(NamedTuple):
    """
    Attributes:
        error: Made soft as risk is, and mixed with 1 − AUC. An error rate alone would prefer a
            constant answer where a class is rare. For a task with no risk, it is the loss.
        skill: By how many standard errors that AUC is above chance.
    """

    error: float = math.nan
    skill: float = math.nan


def fold_error(features: Features, rows: Rows, held_out: HeldOut) -> FoldError:
    if not rows.data.task.has_risk:
        return FoldError(held_out.scores["loss"])
    return error_of(sample_of(features, rows, held_out))


def sample_of(features: Features, rows: Rows, held_out: HeldOut) -> Sample:
    """The predictions as logits, with their labels. The task must be one that has risk."""
    data = rows.data
    is_used = rows.is_used[held_out.rows]
    twins = rows.twins[held_out.rows[is_used]]
    logits = features.classifier.head.logits_of(features.caller.chosen(held_out.outputs)[is_used])
    return Sample(logits, data.targets(twins), data.weights[twins] / data.counts[twins])


def error_of(sample: Sample) -> FoldError:
    auc, standard_error = _mean_auc(sample)
    error = (1 - _RANKING_SHARE) * soft_error(sample) + _RANKING_SHARE * (1 - auc)
    return FoldError(error, (auc - 0.5) / standard_error)


def _mean_auc(sample: Sample) -> tuple[float, float]:
    """Of each class against the rest, and its standard error if the model knew nothing."""
    n_rows, _, n_choices = sample.logits.shape
    if n_choices == 2:
        scores = sample.logits[..., 1] - sample.logits[..., 0]
        is_member = sample.targets == 1
    else:
        commonest = np.argsort(-np.bincount(sample.targets[:, 0]))[:_MOST_RANKED_CLASSES]
        scores = special.log_softmax(sample.logits[:, 0], axis=1)[:, commonest]
        is_member = sample.targets == commonest
    sizes = is_member.sum(axis=0)
    is_mixed = (sizes > 0) & (sizes < n_rows)
    if not is_mixed.any():
        return 0.5, math.inf
    sizes = sizes[is_mixed]
    rank_sums = (stats.rankdata(scores, axis=0) * is_member).sum(axis=0)[is_mixed]
    n_pairs = sizes * (n_rows - sizes)
    aucs = (rank_sums - sizes * (sizes + 1) / 2) / n_pairs  # after Mann and Whitney
    variances = (n_rows + 1) / 12 / n_pairs
    weights = np.sqrt(sizes) / np.sqrt(sizes).sum()
    return float(weights @ aucs), float(np.sqrt(weights**2 @ variances))
