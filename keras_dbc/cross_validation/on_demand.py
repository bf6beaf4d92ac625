"""Folds for a model that is trained already, by a recipe that is not known.

They start from new weights, take batches of 32, and train until they fit their training rows as
well as the model does.
"""

import math
import random
from dataclasses import replace

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.cross_validation import choice, last_fit
from keras_dbc.cross_validation.class_balance import implied_class_weights
from keras_dbc.cross_validation.error import fold_error, sample_of
from keras_dbc.cross_validation.fold_models import FoldModels, Schedule
from keras_dbc.cross_validation.matching import EpochMatcher, draw_probes
from keras_dbc.cross_validation.memory import FoldRecord, FoldState, Moment, Signature
from keras_dbc.cross_validation.rows import DEFAULT_BATCH_SIZE, Rows
from keras_dbc.cross_validation.scoring import HeldOut, Scorer
from keras_dbc.models.caller import build_if_needed
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.utils import randomness
from keras_dbc.utils.errors import NoFoldsError, describe
from keras_dbc.utils.failures import explained
from keras_dbc.utils.progress import Progress
from keras_dbc.utils.seeds import Seed

_USUAL_EPOCHS = 50  # where the optimizer does not say how many steps it took
_FEWEST_EPOCHS = 5
_SPARE = 3  # times that many epochs may be taken
_PRETRAINED = 5  # times as large as new weights grow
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
    held_out = replace(held_out, scores=scorer([(held_out.rows, held_out.predicted)]))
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
        new_state = _new_state(features, models, options.seed)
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
    if not matcher.is_nearly_matched:
        record.why_unlike = (
            "new weights do not learn these rows as well as the model has, so it may have been "
            f"pretrained, or trained at another learning rate. {_USE_THE_CALLBACK}"
        )
    elif has_other_balance:
        record.why_unlike = _OTHER_BALANCE
    else:
        record.why_unlike = _sign_of_pretraining(model, trained, matcher.state)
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
    losses = [each.scores["loss"] for each in (first, second)]
    first_error = fold_error(features, rows, first, losses[0]).error
    second_error = fold_error(features, rows, second, losses[1]).error
    return losses[0] < losses[1] and first_error < second_error


def _cannot_train(error: Exception) -> Exception:
    return NoFoldsError(f"new copies of the model fail ({describe(error)}). {_USE_THE_CALLBACK}")


def _new_state(features: Features, models: FoldModels, seed: int) -> FoldState:
    """Only what training changes is new, so frozen and adapted weights stay as they are."""
    model = features.caller.model
    # Keras seeds an initializer from Python's generator.
    random.seed(int(Seed.NEW_WEIGHTS.rng(seed).integers(2**31)))
    twin = _twin(model)
    build_if_needed(twin, features.inputs)
    optimizer = type(model.optimizer).from_config(model.optimizer.get_config())
    optimizer.build(twin.trainable_variables)
    n_folds = len(models.splits.folds)

    def for_each_fold(variable: keras.Variable) -> np.ndarray:
        return np.stack([keras.ops.convert_to_numpy(variable)] * n_folds)

    variables = twin.variables
    if [v.shape for v in variables] != [v.shape for v in model.variables]:
        raise ValueError("its config builds other weights than it has")
    if features.caller.runtime.buffers(model) or any(
        map(_wraps_a_module, keras_internals.all_layers(model))
    ):
        raise ValueError("a wrapped module's config holds its trained weights")
    weights = {place: for_each_fold(variables[place]) for place in models.recipe.places}
    slots = [v for v in optimizer.variables if v is not optimizer.learning_rate]
    return FoldState(weights, [for_each_fold(slot) for slot in slots])


def _wraps_a_module(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.TorchModuleWrapper) and bool(layer.trainable_weights)


def _twin(model: keras.Model) -> keras.Model:
    """Layers that do not train are shared, which spares building a backbone."""

    def renewed(layer: keras.Layer) -> keras.Layer:
        if not getattr(layer, "trainable_weights", None):
            return layer
        return _twin(layer) if isinstance(layer, keras.Model) else _from_config(layer)

    if isinstance(model, keras.Sequential) or hasattr(model, "operations"):
        return keras.models.clone_model(model, clone_function=renewed)
    return _from_config(model)


def _from_config(layer: keras.Layer) -> keras.Layer:
    return type(layer).from_config(layer.get_config())


def _sign_of_pretraining(model: keras.Model, trained: FoldState, new: FoldState) -> str | None:
    """New weights lack any pretraining, and the final ones have seen every row.

    Pretrained weights show by their size: biases, above all, are far from their first zeros.
    """
    variables = model.variables
    head = {id(weight) for weight in model.trainable_weights[-2:]}
    for place, values in trained.weights.items():
        variable = variables[place]
        if variable.trainable and id(variable) not in head and values[0].size >= 8:
            own_size = np.sqrt(np.mean(np.square(values)))
            new_size = np.sqrt(np.mean(np.square(new.weights[place])))
            if new_size > 1e-3 and own_size > _PRETRAINED * new_size:
                return (
                    f"the weight {variable.path!r} looks pretrained and then fine-tuned, which new "
                    f"weights cannot repeat. {_USE_THE_CALLBACK}"
                )
    return None
