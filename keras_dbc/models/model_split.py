"""Runs a model up to a cut, or from it onwards.

The model is never rebuilt. It is called whole, while the calls of some of its layers, numbered in
order, are watched, skipped or given other arguments. So a cut works inside any model.
"""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbc.backends import keras_internals
from keras_dbc.models import patches
from keras_dbc.models.caller import Caller, as_tensor
from keras_dbc.utils.convert import is_ragged


class _Reached(BaseException):
    """Ends a call of the model early. Keras lets only an `Exception` be rewrapped."""


@dataclass(frozen=True)
class ModelSplit:
    """A point is a list of tensors: those that cross the cut, free inputs, and any carried ones.

    Attributes:
        caller: The model.
        steps: The layers and operations whose calls are numbered. None at the inputs.
        shapes: Those of a row of each tensor that crosses.
        taken: By call, the tensors that it takes: {place among its flattened arguments: number}.
        skipped: By call, what it gives without running: tensors by number, or a row of values.
        free: The inputs that are coordinates themselves.
        filler: One row of inputs, to call the model with. None if the layers before the cut also
            make a padding mask: then each point carries its nearer end's inputs.
        fixed_weights: The weights that set a row's coordinates, or None if training moves them.
        given: By call, the tensors that it is known to make: {place among its outputs: number}. A
            mask may be taken only at the model's end, and need not wait for that.
    """

    caller: Caller
    steps: Sequence[Any] = ()
    shapes: Sequence[tuple[int, ...]] = ()
    taken: dict[int, dict[int, int]] = field(default_factory=dict)
    skipped: dict[int, Any] = field(default_factory=dict)
    free: Sequence[int] = ()
    filler: Sequence[np.ndarray] | None = None
    fixed_weights: Sequence[Any] | None = ()
    given: dict[int, dict[int, int]] = field(default_factory=dict)

    @property
    def n_coordinates(self) -> int:
        return len(self.shapes) + len(self.free)

    def points(self, inputs: Sequence[Any]) -> list[Any]:
        """Run the model up to the cut."""
        found: dict[int, Any] = {}

        def collect(number: int, layer: Any, call: Any, arguments: patches.Arguments) -> Any:
            for place, index in self.taken.get(number, {}).items():
                found[index] = keras.tree.flatten(arguments)[place]
            if len(found) < len(self.shapes):
                outputs = call(*arguments[0], **arguments[1])
                given = keras.tree.flatten(self.skipped.get(number))
                pairs = zip(given, keras.tree.flatten(outputs), strict=False)
                found.update((i, _plain(t, inputs)) for i, t in pairs if isinstance(i, int))
                for place, index in self.given.get(number, {}).items():
                    found[index] = keras.tree.flatten(outputs)[place]
            if len(found) == len(self.shapes):
                raise _Reached
            return outputs

        with patches.intercepted(self.steps, collect), contextlib.suppress(_Reached):
            self.caller.all_outputs(inputs)
        carried = inputs if self.filler is None else ()
        return [*(found[i] for i in sorted(found)), *(inputs[i] for i in self.free), *carried]

    def all_outputs(self, point: Sequence[Any], training: bool = False) -> Any:
        """Run the model from the cut onwards."""
        constant = functools.partial(self.caller.runtime.constant, convert=as_tensor)

        def substitute(number: int, layer: Any, call: Any, arguments: patches.Arguments) -> Any:
            args, kwargs = arguments
            if isinstance(index := self.skipped.get(number), int) and args and is_ragged(args[0]):
                return type(args[0]).from_tensor(point[index], args[0].row_lengths())
            if number in self.skipped:
                return keras.tree.map_structure(tensor_for, self.skipped[number])
            if patches.has_attached_mask(arguments):  # older Keras takes it from the filler
                kwargs["mask"] = keras_internals.mask_of(args[0])
            if number not in self.taken:
                return call(*args, **kwargs)
            flat = keras.tree.flatten(arguments)
            for place, index in self.taken[number].items():
                flat[place] = point[index]
            args, kwargs = keras.tree.pack_sequence_as(arguments, flat)
            return layer(*args, **kwargs)  # not `call`, so that masks come from the point

        def tensor_for(output: int | np.ndarray) -> Any:
            return point[output] if isinstance(output, int) else constant(output)

        if not self.steps:
            return self.caller.all_outputs(point, training)
        inputs = [*map(constant, self.filler or ()), *point[self.n_coordinates :]]
        for index, value in zip(self.free, point[len(self.shapes) :], strict=False):
            inputs[index] = value
        with patches.intercepted(self.steps, substitute):
            return self.caller.all_outputs(inputs, training)


class After(Caller):
    """The model after a cut, as a model whose inputs are points."""

    def __init__(self, cut: ModelSplit) -> None:
        vars(self).update(vars(cut.caller))
        self.cut = cut

    def all_outputs(self, leaves: Sequence[Any], training: bool = False) -> Any:
        return self.cut.all_outputs(leaves, training)


def _plain(hidden: Any, inputs: Sequence[Any]) -> Any:
    """In full precision and, if ragged, padded to the length of the longest of the inputs."""
    if is_ragged(hidden):
        length = max(leaf.shape[1] for leaf in inputs if len(leaf.shape) > 1)
        hidden = hidden.to_tensor(shape=[inputs[0].shape[0], length, *hidden.shape[2:]])
    return ops.cast(hidden, "float32") if "16" in str(hidden.dtype) else hidden
