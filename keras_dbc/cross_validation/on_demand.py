"""Folds for a model that is trained already, by a recipe that is not known.

They start from new weights, take batches of 32, and train until they fit their training rows as
well as the model does.
"""

import math
from dataclasses import replace

import keras
import numpy as np

from keras_dbc.cross_validation import choice, last_fit, new_weights
from keras_dbc.cross_validation.class_balance import implied_class_weights
from keras_dbc.cross_validation.error import fold_error, sample_of
from keras_dbc.cross_validation.fold_models import Schedule
from keras_dbc.cross_validation.matching import EpochMatcher, draw_probes
from keras_dbc.cross_validation.memory import FoldRecord, FoldState, Moment, Signature
from keras_dbc.cross_validation.rows import DEFAULT_BATCH_SIZE, Rows
from keras_dbc.cross_validation.scoring import HeldOut, Scorer
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.utils import randomness
from keras_dbc.utils.errors import NoFoldsError, describe
from keras_dbc.utils.failures import explained
from keras_dbc.utils.progress import Progress

_USUAL_EPOCHS = 50  # where the optimizer does not say how many steps it took
_FEWEST_EPOCHS = 5
_SPARE = 3  # times that many epochs may be taken
_USE_THE_CALLBACK = "Pass DBCCallback(folds=5) to `fit`, whose folds start from the same weights"
_OTHER_BALANCE = (
    "the model favours other classes than new copies of it do, as if its training rows had been "
    f"weighted or resampled. {_USE_THE_CALLBACK}"
)


def train_on_demand(
    features: Features, rows: Rows, options: Options, verbose: bool | str
) -> FoldRecord:
    """A model does not record its class weights, so they are inferred if it seems to have some."""
    record = _train(features, rows, options, verbose)
    can_be_weighted = isinstance(rows.y, np.ndarray) and rows.sample_weight is None
    if record.why_unlike != _OTHER_BALANCE or not can_be_weighted:
        return record
    assert record.own is not None
    class_weights = implied_class_weights(sample_of(features, rows, record.own))
    weights = class_weights[np.where(rows.is_used, rows.labels, 0)].astype("float32")
    weighted = _train(features, replace(rows, sample_weight=weights), options, verbose)
    if weighted.why_unlike:
        return record
    # The figures are of the rows as the user gave them, with no weights.
    ((epoch, moment),) = weighted.moments.items()
    held_out = moment.held_out
    scorer = Scorer(features.caller.model, record.targets, held_out.layout)
    held_out = replace(held_out, scores=scorer([held_out.part()]))
    moments = {epoch: replace(moment, held_out=held_out)}
    return replace(weighted, targets=record.targets, own=record.own, moments=moments)


def _train(features: Features, rows: Rows, options: Options, verbose: bool | str) -> FoldRecord:
    model = features.caller.model
    choice.check_can_copy(model, features.caller.runtime)
    schedule = Schedule(math.ceil(len(rows) / DEFAULT_BATCH_SIZE), DEFAULT_BATCH_SIZE)
    n_steps = int(keras.ops.convert_to_numpy(model.optimizer.iterations))
    n_epochs = max(_FEWEST_EPOCHS, n_steps // schedule.n_steps) if n_steps else _USUAL_EPOCHS
    part = choice.affordable_part(features, options.folds, len(rows), schedule.n_steps, n_epochs)
    splits = choice.choose_splits(features, rows, options)
    models = choice.make_fold_models(features, part, rows, splits, schedule, options.seed)
    record = models.record()
    with explained(_cannot_train), randomness.preserved(), Progress(verbose, "Folds") as progress:
        record.own = models.predict()
        trained = models.weights_as_ended()
        new_state = new_weights.new_state(features, models, options.seed)
        probes = draw_probes(models, last_fit.n_trained_rows(model, record), options.seed)
        matcher = EpochMatcher(features, models, new_state, probes)
        rate = last_fit.learning_rate(model)
        scores = [models.predict().scores]
        for epoch in range(_SPARE * n_epochs):
            if matcher.is_matched:
                break
            models.train_epoch(epoch, rate)
            matcher.note_epoch()
            scores.append(models.predict().scores)
            progress.advance(1 / (_SPARE * n_epochs))
        models.load(matcher.state)
        held_out = models.predict()
        scores[-1] = held_out.scores
        has_other_balance = not matcher.favours_like_classes()
        if len(scores) == 1 or _is_better(features, rows, held_out, record.own):
            # A model that is beaten on its own rows has not memorised them, and speaks for itself.
            held_out = record.own
            scores = [held_out.scores]
            has_other_balance = False
    pretrained = new_weights.pretrained_weight(model, trained, matcher.state)
    if not matcher.is_nearly_matched:
        record.why_unlike = (
            "new weights do not learn these rows as well as the model has, so it may have been "
            f"pretrained, or trained at another learning rate. {_USE_THE_CALLBACK}"
        )
    elif pretrained:
        record.why_unlike = (
            f"the weight {pretrained!r} looks pretrained and then fine-tuned, which new weights "
            f"cannot repeat. {_USE_THE_CALLBACK}"
        )
    elif has_other_balance:
        record.why_unlike = _OTHER_BALANCE
    last = len(scores) - 1
    record.moments[last] = Moment(Signature.of(model), FoldState({}, []), held_out)
    record.curves = {
        key: {epoch: scores[epoch][key] for epoch in range(1, last + 1)}
        for key, value in held_out.scores.items()
        if np.ndim(value) == 0
    }
    return record


def _is_better(features: Features, rows: Rows, first: HeldOut, second: HeldOut) -> bool:
    """Whether the first predictions have both the lower loss and the lower error."""
    first_error = fold_error(features, rows, first).error
    second_error = fold_error(features, rows, second).error
    return first.scores["loss"] < second.scores["loss"] and first_error < second_error


def _cannot_train(error: Exception) -> Exception:
    return NoFoldsError(f"new copies of the model fail ({describe(error)}). {_USE_THE_CALLBACK}")
