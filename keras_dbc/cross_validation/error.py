"""The folds' error, made soft as risk is, for the stopping rule."""

from keras_dbc.cross_validation.rows import Rows
from keras_dbc.cross_validation.scoring import HeldOut
from keras_dbc.models.features import Features
from keras_dbc.risk.error import Sample, score


def held_out_sample(features: Features, rows: Rows, held_out: HeldOut) -> Sample:
    is_used = rows.is_used[held_out.rows]
    twins = rows.twins[held_out.rows[is_used]]
    data = rows.data
    logits = features.classifier.head.logits_of(features.caller.chosen(held_out.outputs)[is_used])
    return Sample(logits, data.targets(twins), data.weights[twins] / data.counts[twins])


def fold_error(features: Features, rows: Rows, held_out: HeldOut) -> float:
    sample = held_out_sample(features, rows, held_out)
    return score(sample, sample).value
