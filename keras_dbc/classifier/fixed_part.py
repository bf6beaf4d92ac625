"""Runs a model in two parts: what training cannot change, and the rest.

The fixed part's outputs are the rows' features. The model is never rebuilt. It is called whole,
while the calls of its layers, numbered in order, are watched, skipped or given other arguments.
"""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_dbc.classifier import patches
from keras_dbc.classifier.caller import Caller, as_tensor
from keras_dbc.data.convert import to_numpy
from keras_dbc.utils import keras_internals

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Use(NamedTuple):
    """A feature as the argument of a call."""

    argument: int  # its place among the flattened arguments
    feature: int
    shape: tuple[int, ...] | None  # of a row, if the layer takes it reshaped


class _AllFeaturesMade(BaseException):
    """Ends a call of the model early. Keras lets only an `Exception` be rewrapped."""


def steered(
    layers: Sequence[Any], handle: Callable[[int, Any, Any, Arguments], Any]
) -> contextlib.AbstractContextManager[None]:
    """Send the outermost calls of `layers` to `handle(number, layer, its call, arguments)`."""
    numbers, is_inside = itertools.count(), False

    def outermost(layer: Any, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal is_inside
        if is_inside:
            return call(*args, **kwargs)
        is_inside = True
        try:
            return handle(next(numbers), layer, call, (args, kwargs))
        finally:
            is_inside = False

    return patches.intercepted(layers, outermost)


def has_attached_mask(arguments: Arguments) -> bool:
    """Whether a call has a `mask`, and its input carries one that Keras would pass in its place."""
    args, kwargs = arguments
    return (
        "mask" in kwargs
        and bool(args)
        and ops.is_tensor(args[0])
        and keras_internals.mask_of(args[0]) is not None
    )


def has_learned_weights(layer: Any) -> bool:
    """Whether it holds weights other than the statistics of preprocessing or normalisation."""
    return any(
        part.weights
        and not keras_internals.all_layers(part)
        and not any(kind in type(part).__module__ for kind in ("preprocessing", "normalization"))
        for part in (layer, *keras_internals.all_layers(layer))
    )


@dataclass(frozen=True)
class FixedPart:
    """Where a model divides.

    Attributes:
        caller: The whole model.
        steps: The layers and operations whose calls are numbered.
        layers: The layers of the fixed part, in the order that they run.
        example: The features of a few rows.
        uses: By the number of a call in the trained part, the features that it takes.
        skipped: By the number of a call in the fixed part, one row of its outputs.
        filler: One row of inputs, to call the model with when it is given features.
    """

    caller: Caller
    steps: list[Any]
    layers: list[Any]
    example: list[np.ndarray]
    uses: dict[int, list[Use]]
    skipped: dict[int, Any]
    filler: list[np.ndarray]

    @property
    def weights(self) -> list[Any]:
        return [weight for layer in self.layers for weight in layer.weights]

    @property
    def backbone(self) -> Any:
        """The last of its layers with learned weights, or None."""
        return next(filter(has_learned_weights, reversed(self.layers)), None)

    def features(self, leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Run the fixed part on rows of the model's inputs."""
        found: dict[int, np.ndarray] = {}

        def collect(number: int, layer: Any, call: Any, arguments: Arguments) -> Any:
            for argument, feature, shape in self.uses.get(number, ()):
                values = to_numpy(keras.tree.flatten(arguments)[argument])
                own_shape = self.example[feature].shape[1:]
                found[feature] = values if shape is None else values.reshape(-1, *own_shape)
            if len(found) == len(self.example):
                raise _AllFeaturesMade
            return call(*arguments[0], **arguments[1])

        with steered(self.steps, collect), contextlib.suppress(_AllFeaturesMade):
            self.caller.eager(self.caller.as_in_fit(leaves))
        return [found[feature] for feature in sorted(found)]

    def outputs_from(self, features: Sequence[Any]) -> Any:
        """Run the trained part on tensors of features."""

        def substitute(number: int, layer: Any, call: Any, arguments: Arguments) -> Any:
            if number in self.skipped:
                return keras.tree.map_structure(as_tensor, self.skipped[number])
            if has_attached_mask(arguments):  # older Keras computes it again, from the filler
                arguments[1]["mask"] = keras_internals.mask_of(arguments[0][0])
            if number not in self.uses:
                return call(*arguments[0], **arguments[1])
            flat = keras.tree.flatten(arguments)
            for argument, feature, shape in self.uses[number]:
                given = features[feature]
                flat[argument] = given if shape is None else ops.reshape(given, (-1, *shape))
            args, kwargs = keras.tree.pack_sequence_as(arguments, flat)
            return layer(*args, **kwargs)  # not `call`, so that masks come from the features

        with steered(self.steps, substitute):
            return self.caller.all_outputs([as_tensor(leaf) for leaf in self.filler])


class TrainedPart(Caller):
    """A caller whose inputs are the features."""

    def __init__(self, fixed: FixedPart) -> None:
        super().__init__(fixed.caller.model, None, fixed.caller.output)
        self._fixed = fixed

    def all_outputs(self, leaves: Sequence[Any]) -> Any:
        return self._fixed.outputs_from(leaves)
