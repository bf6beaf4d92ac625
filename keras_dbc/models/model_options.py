"""The user's options for how to read a model, and what the model says about its data."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import keras

from keras_dbc import data
from keras_dbc.backends import keras_internals
from keras_dbc.data.label_format import TASKS, LabelFormat, Targets
from keras_dbc.data.loading import Preprocess
from keras_dbc.models.losses import Loss, output_names, read_loss
from keras_dbc.utils import checks
from keras_dbc.utils.aliases import FitData, Nested

AUTO = "auto"


@dataclass(frozen=True)
class CopiedLayer:
    """A layer in a copy of a callback, which may be used with the same model or with a clone."""

    name: str
    original: keras.Layer | None = None


LayerChoice: TypeAlias = str | int | keras.Layer | CopiedLayer
"""A layer, its name, its index in `model.layers`, or "auto"."""

Augment: TypeAlias = Callable[..., Nested]
"""Gives a variant of each row of a batch of inputs. A layer is called with `training=True`."""

InputKey: TypeAlias = Any
"""An input's key or index in `x`, or the name of its `Input`."""

StandInNames: TypeAlias = str | Mapping[InputKey, str]
"""The name of the stand-ins to make for all inputs, or a name for each."""


@dataclass(frozen=True)
class ModelOptions:
    """How to read a model. The docstring of `local_dbc` describes each option."""

    layer: LayerChoice | None = None
    from_logits: bool | None = None
    threshold: float | None = None
    output: int | str | None = None
    task: str = AUTO

    def __post_init__(self) -> None:
        checks.one_of("task", self.task, TASKS)
        checks.one_of("from_logits", self.from_logits, (None, True, False))
        threshold = self.threshold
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

    @property
    def describes_targets(self) -> bool:
        """Whether the user has passed an option that opaque targets cannot meet."""
        if self.task != AUTO:
            return self.task != "opaque"
        return self.threshold is not None or self.from_logits is not None

    def for_a_copy(self) -> Self:
        """A copy of a callback may be used with a clone of the model, whose layers are others."""
        if isinstance(self.layer, keras.Layer):
            return replace(self, layer=CopiedLayer(self.layer.name, self.layer))
        return self

    def label_format(
        self, model: keras.Model, class_weight: Mapping[int, float] | None = None
    ) -> LabelFormat:
        """What the model's loss and last layer say about its labels."""
        loss = read_loss(model, self.output)
        layer = _output_layer(model, self.output)
        first = None
        if self.output is None:
            first = replace(self, output=0).label_format(model)
        targets = self._targets(model, loss, activation_of(layer))
        return LabelFormat(
            targets=targets,
            task=self.task,
            output=self.output,
            output_names=output_names(model),
            output_width=getattr(layer, "units", getattr(layer, "filters", None)),
            activation=activation_of(layer),
            own_loss=loss.own_function if targets is Targets.BY_OWN_LOSS else None,
            takes_logits=loss.takes_logits if self.from_logits is None else self.from_logits,
            ignore_class=loss.ignore_class,
            is_sparse="sparse" in loss.name,
            picks_one_class=loss.picks_one_class,
            threshold=self.threshold,
            class_weight=class_weight,
            first=first,
        )

    def _targets(self, model: keras.Model, loss: Loss, activation: str) -> Targets:
        is_output_unnamed = self.output is None and len(output_names(model)) > 1
        if self.from_logits is not None or not model.compiled or is_output_unnamed:
            return Targets.CLASSES
        if loss.own_function is not None:
            return Targets.BY_OWN_LOSS
        if loss.is_classification:
            return Targets.CLASSES
        if loss.is_regression and activation != "softmax":
            return Targets.NUMBERS_UNLESS_BINARY if activation == "sigmoid" else Targets.NUMBERS
        is_classifier = activation in ("sigmoid", "softmax") or keras_internals.has_accuracy(model)
        has_other_loss = bool(loss.name) and not loss.is_regression
        return Targets.CLASSES if is_classifier and not has_other_loss else Targets.UNKNOWN

    def load(
        self,
        model: keras.Model,
        x: FitData,
        y: FitData,
        class_weight: Mapping[int, float] | None = None,
        **more: Any,
    ) -> data.Dataset:
        """Read data that the user passed, as `model.fit` would. `more` is for `data.load`."""
        label_format = self.label_format(model, class_weight)
        preprocess = preprocessing_of(model)
        return data.load(x, y, label_format=label_format, preprocess=preprocess, **more)


def activation_of(layer: keras.Layer | None) -> str:
    """The name of the layer's activation, or an empty string if it has none."""
    if isinstance(layer, keras.layers.Softmax):
        return "softmax"
    return getattr(getattr(layer, "activation", None), "__name__", "")


def _output_layer(model: keras.Model, output: int | str | None) -> keras.Layer | None:
    """The layer that makes this output, as far as can be told without a call."""
    layers = {layer.name: layer for layer in model.layers}
    names = output_names(model)
    if isinstance(output, int) and output < len(names):
        output = names[output]
    last_layer = model.layers[-1] if layers else None
    layer = layers.get(output, last_layer)
    if isinstance(layer, keras.Model):
        return _output_layer(layer, None)
    return layer


def preprocessing_of(model: keras.Model) -> Preprocess | None:
    """What a KerasHub model does to its data in `fit`, and not in a direct call."""
    if hasattr(model, "preprocessor") and model.preprocessor is None:
        return None
    return getattr(model, "preprocess_samples", None)


def check_model(model: object) -> None:
    if not isinstance(model, keras.Model):
        raise ValueError(f"Expected a keras.Model. Received a {type(model).__name__}.")
    if not model.built:
        raise ValueError(
            f"The model {model.name!r} is not built, so it has no weights and no boundary yet. "
            "Train it, or build it and load its weights."
        )
