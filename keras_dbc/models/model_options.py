"""The user's options for how to read a model, and what the model says about its data."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any, Self

import keras

from keras_dbc import data
from keras_dbc.data.labels import LabelFormat, Targets
from keras_dbc.data.loading import Preprocess
from keras_dbc.models.losses import Loss, output_names, read_loss
from keras_dbc.utils import checks

AUTO = "auto"


@dataclass(frozen=True)
class CopiedLayer:
    """A layer in a copy of a callback, which may be used with the same model or with a twin."""

    name: str
    original: Any = None


@dataclass(frozen=True)
class ModelOptions:
    """`local_dbc` describes them."""

    layer: Any = None
    from_logits: bool | None = None
    threshold: float | None = None
    output: int | str | None = None

    def __post_init__(self) -> None:
        checks.one_of("from_logits", self.from_logits, (None, True, False))
        threshold: Any = self.threshold
        is_number = isinstance(threshold, numbers.Real) and math.isfinite(threshold)
        if not (threshold is None or is_number):
            raise ValueError(
                "`threshold` must be a probability between 0 and 1 or, for regression, a value of "
                f"the target. Received: {threshold=}"
            )
        if not isinstance(self.layer, str | int | keras.Layer | CopiedLayer | None):
            raise ValueError(
                f'`layer` must be a layer, its name, its index or "auto". Received: {self.layer!r}'
            )
        if not isinstance(self.output, str | numbers.Integral | None):
            raise ValueError(
                f"`output` must be the name or the index of one output. Received: {self.output!r}"
            )
        if not isinstance(self.output, str | None):
            checks.integer("output", self.output, 0)

    def for_a_copy(self) -> Self:
        """A copy of a callback may be used with a twin of the model, whose layers are others."""
        if isinstance(self.layer, keras.Layer):
            return replace(self, layer=CopiedLayer(self.layer.name, self.layer))
        return self

    def label_format(self, model: keras.Model, class_weight: Any = None) -> LabelFormat:
        loss = read_loss(model, self.output)
        layer = _output_layer(model, self.output)
        first = None
        if self.output is None:
            first = replace(self, output=0).label_format(model)
        return LabelFormat(
            targets=self._targets(loss, layer),
            output=self.output,
            output_names=output_names(model),
            output_width=getattr(layer, "units", None),
            takes_logits=loss.takes_logits if self.from_logits is None else self.from_logits,
            ignore_class=loss.ignore_class,
            is_sparse="sparse" in loss.name,
            picks_one_class=loss.picks_one_class,
            threshold=self.threshold,
            class_weight=class_weight,
            first=first,
        )

    def _targets(self, loss: Loss, layer: keras.Layer | None) -> Targets:
        activation = activation_of(layer)
        if loss.is_classification or self.from_logits is not None or activation == "softmax":
            return Targets.CLASSES
        if loss.is_regression:
            return Targets.NUMBERS_UNLESS_BINARY if activation == "sigmoid" else Targets.NUMBERS
        is_unbounded = bool(loss.name) and activation != "sigmoid"
        return Targets.NUMBERS_UNLESS_PROBABILITIES if is_unbounded else Targets.CLASSES

    def load(
        self, model: Any, x: Any, y: Any, class_weight: Any = None, **more: Any
    ) -> data.Dataset:
        """Read data that the user passed, as `model.fit` would. `more` is for `data.load`."""
        label_format, preprocess = self.label_format(model, class_weight), preprocessing_of(model)
        return data.load(x, y, label_format=label_format, preprocess=preprocess, **more)


def activation_of(layer: keras.Layer | None) -> str:
    if isinstance(layer, keras.layers.Softmax):
        return "softmax"
    return getattr(getattr(layer, "activation", None), "__name__", "")


def _output_layer(model: keras.Model, output: int | str | None) -> keras.Layer | None:
    """The one that makes this output, as far as can be told without a call."""
    layers = {layer.name: layer for layer in model.layers}
    names = output_names(model)
    if isinstance(output, int) and output < len(names):
        output = names[output]
    layer = layers.get(output, model.layers[-1] if layers else None)
    return _output_layer(layer, None) if isinstance(layer, keras.Model) else layer


def preprocessing_of(model: Any) -> Preprocess | None:
    """What a KerasHub model does to its data in `fit`, and not in a direct call."""
    if getattr(model, "preprocessor", True) is None:
        return None
    return getattr(model, "preprocess_samples", None)


def check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise ValueError(f"Expected a keras.Model. Received a {type(model).__name__}.")
    if not model.built:
        raise ValueError(
            f"The model {model.name!r} is not built, so it has no weights and no boundary yet. "
            "Train it, or build it and load its weights."
        )
