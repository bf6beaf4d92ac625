"""A program's other callbacks, and where ours stand among them."""

import random
from dataclasses import dataclass
from pathlib import Path

from keras import callbacks, ops, optimizers

from tests.programs.choices import AnyOf, Choices, OneOf, Option, both, given, unless
from tests.programs.models import BUILT
from tests.programs.training import RATE

UNFREEZING = ("unfreeze as training begins", "unfreeze in epoch 1", "unfreeze in epoch 2")


@dataclass
class Setting:
    """What a callback may need to know."""

    choices: Choices
    folder: Path
    first_layers: list

    @property
    def monitor(self):
        return "loss" if self.choices.has("no validation", "validation_freq") else "val_loss"


class Unfreeze(callbacks.Callback):
    """Acts as the given epoch begins, counted from 1, or for 0 as training begins."""

    def __init__(self, layers, epoch):
        super().__init__()
        self.layers = layers
        self.epoch = epoch
        self.begun = 0

    def on_train_begin(self, logs=None):
        self.unfreeze_if_due()

    def on_epoch_begin(self, epoch, logs=None):
        self.begun += 1
        self.unfreeze_if_due()

    def unfreeze_if_due(self):
        if self.begun == self.epoch:
            for layer in self.layers:
                layer.trainable = True


class RateForEachBatch(callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        self.model.optimizer.learning_rate = RATE / (1 + batch % 3)


class StopWithinEpoch(callbacks.Callback):
    ended = 0

    def on_train_begin(self, logs=None):
        self.ended = 0

    def on_epoch_end(self, epoch, logs=None):
        self.ended += 1

    def on_train_batch_end(self, batch, logs=None):
        if self.ended == 1:
            self.model.stop_training = True


class ClipWeights(callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        for weight in self.model.trainable_weights:
            weight.assign(ops.clip(weight, -0.5, 0.5))


class NewOptimizer(callbacks.Callback):
    """Only PyTorch's step sees it."""

    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 1:
            self.model.optimizer = optimizers.SGD(RATE, momentum=0.5)


class FreshStatistics(callbacks.Callback):
    """Keras builds a subclassed model on arbitrary memory, which reaches a module's statistics."""

    is_done = False

    def on_train_begin(self, logs=None):
        for layer in [] if self.is_done else self.model.layers:
            if hasattr(layer, "module"):
                layer.module[1].reset_running_stats()
        self.is_done = True


def scheduler(setting):
    return callbacks.LearningRateScheduler(lambda epoch, rate: float(rate) * 0.7)


def plateau(setting):
    # No epoch gains so much, so that the callback acts within so short a fit.
    return callbacks.ReduceLROnPlateau(setting.monitor, factor=0.5, patience=1, min_delta=100)


def early_stopping(setting):
    return callbacks.EarlyStopping(
        setting.monitor, min_delta=0.05, patience=1, restore_best_weights=True
    )


def checkpoint(setting):
    path = setting.folder / "best.weights.h5"
    return callbacks.ModelCheckpoint(
        path, setting.monitor, save_best_only=True, save_weights_only=True
    )


def unfreeze(epoch):
    return lambda setting: Unfreeze(setting.first_layers, epoch)


def can_unfreeze(choices):
    return choices.has(*BUILT) and not choices.has("EMA", "accumulation", "mixed_float16")


def can_replace_optimizer(choices):
    others = "EMA", "mixed_float16", "BackupAndRestore", *UNFREEZING
    return choices.has("torch") and not choices.has(*others)


CAN_SET_RATE = given("constant rate")

QUESTIONS = [
    AnyOf(
        "callbacks",
        [
            Option("LearningRateScheduler", 0.08, scheduler, CAN_SET_RATE),
            Option("ReduceLROnPlateau", 0.08, plateau, CAN_SET_RATE),
            Option("rate for each batch", 0.05, lambda _: RateForEachBatch(), CAN_SET_RATE),
            Option("EarlyStopping", 0.1, early_stopping),
            Option("ModelCheckpoint", 0.07, checkpoint),
            Option("CSVLogger", 0.06, lambda s: callbacks.CSVLogger(s.folder / "log.csv")),
            Option(
                "TensorBoard",
                0.05,
                lambda s: callbacks.TensorBoard(s.folder / "board"),
                # It logs scalars only.
                unless("a metric for each class"),
            ),
            Option(
                "BackupAndRestore",
                0.08,
                lambda s: callbacks.BackupAndRestore(str(s.folder / "backup")),
                given(*BUILT),
            ),
            Option("TerminateOnNaN", 0.05, lambda _: callbacks.TerminateOnNaN()),
            Option("SwapEMAWeights", 0.5, lambda _: callbacks.SwapEMAWeights(True), given("EMA")),
            Option("stop within an epoch", 0.04, lambda _: StopWithinEpoch()),
            Option("clip the weights", 0.04, lambda _: ClipWeights()),
            Option(UNFREEZING[0], 0.04, unfreeze(0), can_unfreeze),
            Option(UNFREEZING[1], 0.03, unfreeze(1), both(can_unfreeze, unless(UNFREEZING[0]))),
            # JAX cannot change the trainable weights once the first step has run.
            Option(
                UNFREEZING[2], 0.04, unfreeze(2), both(can_unfreeze, unless("jax", *UNFREEZING[:2]))
            ),
            Option("new optimizer", 0.08, lambda _: NewOptimizer(), can_replace_optimizer),
        ],
    ),
    OneOf(
        "place",
        [
            Option("ours last", 2, lambda others: len(others)),
            Option("ours first", 2, lambda others: 0, lambda c: len(c.callbacks) > 0),
            Option("ours between", 2, lambda others: 1, lambda c: len(c.callbacks) > 1),
        ],
    ),
    AnyOf("ours", [Option("DBCEarlyStopping", 0.8), Option("log_dir", 0.2)]),
]


def freeze(choices, model, layers):
    """Call it after `compile`."""
    if not choices.has("frozen first layers", *UNFREEZING):
        return
    # An optimizer refuses weights that it was not built with. Only TensorFlow builds it as late as
    # the first step.
    builds_late = choices.has("tensorflow") and not choices.has("unfreeze in epoch 2")
    if choices.has(*UNFREEZING) and not builds_late:
        model.optimizer.build(model.trainable_variables)
    for layer in layers:
        layer.trainable = False


def arrange(setting, ours):
    others = [option.value(setting) for option in setting.choices.callbacks]
    random.Random(setting.choices.seed).shuffle(others)
    place = setting.choices.place.value(others)
    fresh = [FreshStatistics()] if setting.choices.has("TorchModuleWrapper") else []
    return [*others[:place], *ours, *others[place:], *fresh]
