"""Folds for a model that has none: its architecture is trained afresh, by an ordinary `fit`."""

import random
import weakref
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.callbacks.dbc_callback import DBCCallback
from keras_dbc.callbacks.early_stopping import DBCEarlyStopping
from keras_dbc.folds import choice, memory
from keras_dbc.folds.memory import FoldRecord
from keras_dbc.folds.rows import DEFAULT_BATCH_SIZE, Rows
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.utils import randomness
from keras_dbc.utils.budget import TrainingPlan
from keras_dbc.utils.errors import NoFoldsError, as_reason
from keras_dbc.utils.failures import explained
from keras_dbc.utils.progress import Progress
from keras_dbc.utils.seeds import Seed

_MOST_EPOCHS = 100
_USUAL_EPOCHS = 30  # before the stopper ends it
_MOST_STEPS = 100  # in an epoch, as far as batches of the largest size allow
_LARGEST_BATCH = 512

# The latest lives as long as its model, beside any folds of the model's own fit.
_LATEST: weakref.WeakKeyDictionary[keras.Model, "Afresh"] = weakref.WeakKeyDictionary()


class Afresh(NamedTuple):
    """
    Attributes:
        epoch: The one that the stopper kept.
        note: A sentence on how they were trained.
    """

    record: FoldRecord
    epoch: int
    note: str
    seed: int
    optimizer: "weakref.ref[keras.Optimizer]"


def earlier_afresh(model: keras.Model, seed: int) -> Afresh | None:
    """Unless the model has been compiled again since."""
    found = _LATEST.get(model)
    return found if found and found.seed == seed and found.optimizer() is model.optimizer else None


def train_afresh(features: Features, rows: Rows, options: Options, verbose: bool | str) -> Afresh:
    """With folds="auto", it raises `TooCostlyError` unless the model is light."""
    model = features.caller.model
    choice.check_can_copy(model, features.caller.runtime)
    batch_size = int(np.clip(len(rows) // _MOST_STEPS, DEFAULT_BATCH_SIZE, _LARGEST_BATCH))
    plan = TrainingPlan(len(rows), len(rows) // batch_size + 1, _USUAL_EPOCHS)
    choice.affordable_part(features, options.folds, plan)
    reading = options.model
    callback = DBCCallback(
        folds=choice.DEFAULT_FOLDS if choice.is_auto(options.folds) else options.folds,
        n_pairs=0,
        seed=options.seed,
        from_logits=reading.from_logits,
        threshold=reading.threshold,
        output=reading.output,
        task=reading.task,
        augment=options.augment,
        groups=rows.groups,
        stand_ins=options.stand_ins,
    )
    x = features.caller.packed(rows.data.take(rows.indices), as_ragged=False)
    with explained(_cannot_train), randomness.preserved(), Progress(verbose, "Folds") as progress:
        # Keras seeds an initializer from Python's generator.
        random.seed(int(Seed.NEW_WEIGHTS.rng(options.seed).integers(2**31)))
        clone = _untrained(model)
        keras_internals.compile_like(clone, model)
        _undo_decay(clone, model)
        bar = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: progress.advance(1 / _MOST_EPOCHS)
        )
        callbacks = [callback, DBCEarlyStopping(verbose=0), bar]
        clone.fit(
            x, rows.y, batch_size, _MOST_EPOCHS, 0, callbacks, sample_weight=rows.sample_weight
        )
    record = memory.last_record(clone)
    epoch = record.epoch_of(clone) if record else None
    if record is None or epoch is None:
        raise NoFoldsError("they failed when the architecture was trained afresh")
    note = (
        f"That is of this architecture, trained afresh for {epoch + 1} epochs in batches of "
        f"{batch_size}, and not of the model's own weights."
    )
    if features.backbone is not None:
        note += " Its frozen layers are kept, and are taken never to have seen these rows."
    _LATEST[model] = Afresh(record, epoch, note, options.seed, weakref.ref(model.optimizer))
    return _LATEST[model]


def _cannot_train(error: Exception) -> Exception:
    return NoFoldsError(f"the architecture cannot be trained afresh, because {as_reason(error)}")


def _undo_decay(clone: keras.Model, model: keras.Model) -> None:
    """A callback may have left the rate too low to learn at. Keras's own log each epoch's rate."""
    rates = getattr(getattr(model, "history", None), "history", {}).get("learning_rate")
    is_current = int(model.optimizer.iterations.numpy()) > 0  # or it has been compiled again
    if rates and is_current and isinstance(clone.optimizer.learning_rate, keras.Variable):
        clone.optimizer.learning_rate = float(max(rates))


def _untrained(model: keras.Model) -> keras.Model:
    """Layers that do not train are shared, which keeps what they have learned or adapted."""

    def renewed(layer: keras.Layer) -> keras.Layer:
        if not getattr(layer, "trainable_weights", None):
            return layer
        return _untrained(layer) if isinstance(layer, keras.Model) else _from_config(layer)

    if isinstance(model, keras.Sequential) or hasattr(model, "operations"):
        return keras.models.clone_model(model, clone_function=renewed)
    return _from_config(model)


def _from_config(layer: keras.Layer) -> keras.Layer:
    parts = layer, *keras_internals.all_layers(layer)
    if any(isinstance(part, keras.layers.TorchModuleWrapper) for part in parts):
        raise ValueError("a wrapped module's config holds its trained weights")
    return type(layer).from_config(layer.get_config())
