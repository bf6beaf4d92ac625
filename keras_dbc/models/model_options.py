"""The user's options for how to read a model, and what the model says about its data."""

import numbers
from dataclasses import dataclass, replace
from typing import Any, Self

import keras

from keras_dbc import data
from keras_dbc.data.labels import LabelFormat
from keras_dbc.data.loading import Preprocess
from keras_dbc.models.losses import output_names, read_loss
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
        if not (threshold is None or (isinstance(threshold, numbers.Real) and 0 < threshold < 1)):  # type: ignore[operator]
            raise ValueError(
                f"`threshold` must be a probability between 0 and 1. Received: {threshold=}"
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

    def label_format(self, model: Any, class_weight: Any = None) -> LabelFormat:
        loss, names = read_loss(model, self.output), output_names(model)
        return LabelFormat(
            output=self.output,
            output_names=names,
            ignore_class=loss.ignore_class,
            ignores_zeros=loss.picks_one_class and "sparse" not in loss.name,
            takes_fractions=not loss.is_regression,
            class_weight=class_weight,
        )

    def load(
        self, model: Any, x: Any, y: Any, class_weight: Any = None, **more: Any
    ) -> data.Dataset:
        """Read data that the user passed, as `model.fit` would. `more` is for `data.load`."""
        label_format, preprocess = self.label_format(model, class_weight), preprocessing_of(model)
        return data.load(x, y, label_format=label_format, preprocess=preprocess, **more)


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
