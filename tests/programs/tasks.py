"""What a program learns: its targets, its last layers, its loss, and the truth about them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
from keras.losses import BinaryCrossentropy, CategoricalCrossentropy, SparseCategoricalCrossentropy

from tests.programs import losses, targets
from tests.programs.choices import OneOf, Option, unless
from tests.programs.layers import Reconstruction

TRUTHS = ("classes", "tags", "numbers", "positions", "several", "opaque")
SPARSE = "sparse_categorical_crossentropy"
BINARY = "binary_crossentropy"


@dataclass(frozen=True)
class Task:
    truth: str
    targets: Callable
    head: Callable  # makes the last layer, or a list or dict of them
    loss: Any  # what `compile` takes, or a `partial` that makes it
    metrics: str | None = None  # the family of Keras's metrics that suit it
    inputs: str = "any"
    row_weights: bool = True  # whether the loss gives one value for each row
    class_weights: bool = False

    @property
    def has_own_loss(self):
        return callable(self.loss) and not isinstance(self.loss, partial)


def dense(units, activation=None, name=None):
    # Under mixed precision, users keep the last layer in float32.
    return partial(keras.layers.Dense, units, activation, name=name, dtype="float32")


def list_head():
    return [dense(3, "softmax", "kind")(), dense(1, name="size")()]


def dict_head():
    return {layer.name: layer for layer in list_head()}


def own(base, targets, loss, **changes):
    return replace(base, targets=targets, loss=loss, **changes)


def opaque(targets, head, loss, **changes):
    return Task("opaque", targets, head, loss, **changes)


def joint(targets, head, loss, **changes):
    """An opaque task whose loss takes the batch as a whole."""
    return opaque(targets, head, loss, row_weights=False, **changes)


def several(targets, head, loss):
    return Task("several", targets, head, loss, row_weights=False)


def unlabelled(head):
    return joint(targets.nothing, head, None, inputs="table")


SOFTMAX = dense(3, "softmax")
SIGMOIDS = dense(3, "sigmoid")
CLASSES = Task("classes", targets.classes, SOFTMAX, SPARSE, "sparse", class_weights=True)
ONE_HOT = own(CLASSES, targets.one_hot, "categorical_crossentropy", metrics="one-hot")
TWO = own(CLASSES, targets.binary, BINARY, head=dense(1, "sigmoid"), metrics="binary")
NUMBER = Task("numbers", targets.number, dense(1), "mse", "numbers")
TOKENS = Task("positions", targets.token_classes, SOFTMAX, SPARSE, "sparse", "ids", False)
PIXELS = replace(TOKENS, targets=targets.pixel_classes, inputs="image")
FLAT = opaque(targets.inputs, dense(6, "sigmoid"), BINARY, metrics="numbers", inputs="table")
GREY = replace(FLAT, head=dense(1, "sigmoid"), inputs="image", row_weights=False)

SPARSE_LOGITS = partial(SparseCategoricalCrossentropy, from_logits=True)
BINARY_LOGIT = partial(BinaryCrossentropy, from_logits=True)
SMOOTHING = partial(CategoricalCrossentropy, label_smoothing=0.1)
IGNORING = partial(SparseCategoricalCrossentropy, ignore_class=255)
SUMMED_SQUARES = partial(keras.losses.MeanSquaredError, reduction="sum")

CLASSIFICATION = [
    Option("sparse classes", 9, CLASSES),
    Option("sparse logits", 3, replace(CLASSES, head=dense(3), loss=SPARSE_LOGITS)),
    Option("classes in a float column", 1, replace(CLASSES, targets=targets.class_column)),
    Option("one-hot classes", 5, ONE_HOT),
    Option("smoothed labels", 1, replace(ONE_HOT, targets=targets.smoothed)),
    Option("smoothing loss", 1, replace(ONE_HOT, loss=SMOOTHING)),
    Option("binary sigmoid", 5, TWO),
    Option("boolean labels", 1, replace(TWO, targets=targets.booleans, class_weights=False)),
    Option("binary logit", 2, replace(TWO, head=dense(1), loss=BINARY_LOGIT, metrics="logit")),
    Option("hinge", 1, Task("classes", targets.signs, dense(1), "hinge")),
    Option("ignore_class", 1, Task("classes", targets.classes_or_255, SOFTMAX, IGNORING)),
    Option("one class only", 1, replace(CLASSES, targets=targets.one_class)),
    Option("a class of one row", 1, replace(CLASSES, targets=targets.lone_row)),
    Option("own cross-entropy", 1, replace(CLASSES, loss=losses.cross_entropy)),
    Option("own focal loss", 1, replace(CLASSES, loss=losses.focal)),
    Option(
        "own summed loss",
        1,
        replace(CLASSES, loss=losses.summed_cross_entropy, row_weights=False, class_weights=False),
    ),
    Option("tags", 4, Task("tags", targets.tags, SIGMOIDS, BINARY, "tags")),
    Option("a class per token", 2, TOKENS),
    Option("padding tag 0", 1.5, replace(TOKENS, loss=losses.unpadded_tokens)),
    # On torch, Keras's sparse loss fails in the backward pass for images.
    Option("a class per pixel", 1.5, PIXELS, unless("torch")),
    Option(
        "one-hot pixels", 1, own(PIXELS, targets.one_hot_pixels, ONE_HOT.loss, metrics="one-hot")
    ),
]
REGRESSION = [
    Option("one number", 5, NUMBER),
    Option("huber", 1, replace(NUMBER, loss=partial(keras.losses.Huber))),
    Option("reduction by sum", 1, replace(NUMBER, loss=SUMMED_SQUARES)),
    Option("own regression loss", 1.5, replace(NUMBER, loss=losses.smooth_absolute)),
    Option("several numbers", 2, own(NUMBER, targets.numbers, "mae", head=dense(3))),
    Option("counts", 1.5, own(NUMBER, targets.counts, "poisson", head=dense(1, "softplus"))),
]
SEVERAL = [
    Option("outputs in a list", 2, several(targets.class_and_number, list_head, [SPARSE, "mse"])),
    Option(
        "outputs in a dict",
        2,
        several(targets.named_class_and_number, dict_head, {"kind": SPARSE, "size": "mse"}),
    ),
    Option("an output with no loss", 1, several(targets.named_class, dict_head, {"kind": SPARSE})),
]
# A code for "unknown" makes targets opaque, since only the loss's own code tells it from a value.
OPAQUE = [
    Option(
        "unknown class -1", 1, joint(targets.classes_or_minus_one, SOFTMAX, losses.known_classes)
    ),
    Option("unknown tag -1", 1, joint(targets.tags_or_minus_one, SIGMOIDS, losses.known_tags)),
    Option("unknown number NaN", 1, joint(targets.number_or_nan, dense(1), losses.numbers_but_nan)),
    Option(
        "unknown number -999", 1, joint(targets.number_or_code, dense(1), losses.numbers_but_code)
    ),
    # The embedding is as wide as there are classes, so that it can be mistaken for logits.
    Option("triplet", 1, joint(targets.classes, dense(3), losses.triplet)),
    Option("contrastive", 1, joint(targets.classes, dense(4), losses.contrastive)),
    Option("Cox", 1, joint(targets.survival, dense(1), losses.cox)),
    Option("ranking", 1, joint(targets.grades, dense(1), losses.ranking)),
    Option("quantiles", 1, opaque(targets.number, dense(3), losses.quantiles)),
    Option("mean and variance", 1, opaque(targets.number, dense(2), losses.gaussian)),
    Option("ordinal", 1, opaque(targets.grades, SIGMOIDS, losses.ordinal)),
    Option("flat autoencoder", 1, FLAT),
    Option("mse autoencoder", 1, replace(FLAT, head=dense(6), loss="mse")),
    Option("grey autoencoder", 1, GREY),
    Option("denoising autoencoder", 1, own(GREY, targets.clean_inputs, "mse")),
    Option("add_loss alone", 1, unlabelled(Reconstruction)),
    Option("variational", 1, unlabelled(partial(Reconstruction, variational=True))),
    Option("own compute_loss", 1, unlabelled(dense(6))),
]

QUESTIONS = [
    OneOf("task", [*CLASSIFICATION, *REGRESSION, *SEVERAL, *OPAQUE]),
    OneOf(
        "loss_form",
        [
            Option("Keras's loss", 1, when=lambda c: not c.task.value.has_own_loss),
            Option("loss function", 1, when=lambda c: c.task.value.has_own_loss),
            Option("Loss subclass", 1, when=lambda c: c.task.value.has_own_loss),
        ],
    ),
]


def make_loss(choices):
    loss = choices.task.value.loss
    if choices.has("Loss subclass"):
        return losses.OwnLoss(loss)
    if isinstance(loss, partial):
        return loss()
    return loss
