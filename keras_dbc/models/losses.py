"""What a model's loss says about its output and labels."""

from typing import NamedTuple

import keras

from keras_dbc.data.outputs import choose_output

_REGRESSION = ("mse", "mae", "mape", "msle", "huber", "logcosh", "poisson", "cosinesimilarity")
_CLASSIFICATION_WORDS = ("crossentropy", "hinge", "bce", "cce", "kl", "dice", "tversky")
_REGRESSION_PREFIXES = ("meansquared", "meanabsolute")


class Loss(NamedTuple):
    """What is known of the loss of one output.

    Attributes:
        name: In lower case and without underscores, or empty if there is no loss.
        takes_logits: None if the loss does not say.
        ignore_class: The label that it passes over, if any.
    """

    name: str = ""
    takes_logits: bool | None = None
    ignore_class: int | None = None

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
    return Loss(name, takes_logits, settings.get("ignore_class"))
