"""What a model's loss says about its output and labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.data.outputs import choose_output
from keras_dbc.utils import randomness

_REGRESSION = ("mse", "mae", "mape", "msle", "huber", "logcosh", "poisson", "cosinesimilarity")
_CLASSIFICATION_WORDS = ("crossentropy", "hinge", "bce", "cce", "kl", "dice", "tversky")
_REGRESSION_PREFIXES = ("meansquared", "meanabsolute")


@dataclass(frozen=True)
class OwnLoss:
    """Calls a loss of the user's own as `fit` does, and leaves no trace of that."""

    loss: Callable[..., Tensor]

    def __call__(self, y: np.ndarray, outputs: np.ndarray) -> float:
        loss = keras_internals.as_loss_object(self.loss)
        with randomness.preserved(), keras_internals.inner_scope([]):
            value = loss(y.astype("float32"), outputs.astype("float32"))
            return float(keras.ops.convert_to_numpy(value).sum())


class Loss(NamedTuple):
    """What is known of the loss of one output.

    Attributes:
        name: In lower case and without underscores, or empty if there is no loss.
        takes_logits: None if the loss does not say.
        ignore_class: The label that it passes over, if any.
        own_function: The loss itself, unless it is one of Keras's.
    """

    name: str = ""
    takes_logits: bool | None = None
    ignore_class: int | None = None
    own_function: OwnLoss | None = None

    @property
    def picks_one_class(self) -> bool:
        return "categorical" in self.name

    @property
    def is_classification(self) -> bool:
        return any(word in self.name for word in _CLASSIFICATION_WORDS)

    @property
    def is_regression(self) -> bool:
        return self.name in _REGRESSION or self.name.startswith(_REGRESSION_PREFIXES)


def output_names(model: keras.Model) -> tuple[str, ...]:
    return tuple(getattr(model, "output_names", None) or ())


def read_loss(model: keras.Model, output: int | str | None) -> Loss:
    try:
        loss = choose_output(getattr(model, "loss", None), output, output_names(model), "loss")
    except ValueError:  # The chosen output has no loss.
        return Loss()
    if loss is None:
        return Loss()
    function = getattr(loss, "func", loss)  # A `functools.partial` keeps its function there.
    name = loss if isinstance(loss, str) else getattr(function, "__name__", type(loss).__name__)
    name = name.lower().replace("_", "")
    settings = {**getattr(loss, "__dict__", {}), **getattr(loss, "keywords", {})}
    if isinstance(loss, keras.losses.SparseCategoricalCrossentropy):
        settings |= loss.get_config()
    takes_logits = settings.get("from_logits")
    if "hinge" in name:
        takes_logits = True
    elif name == "bce" or (name.startswith("binary") and name.endswith("crossentropy")):
        takes_logits = bool(takes_logits)
    is_own = not (isinstance(loss, str) or function.__module__.startswith("keras."))
    return Loss(name, takes_logits, settings.get("ignore_class"), OwnLoss(loss) if is_own else None)
