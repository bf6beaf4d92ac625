"""Runs a model up to a split, or from the split onwards.

The model is never rebuilt. It is called whole, while the calls of some of its layers, numbered in
order, are watched, skipped or given other arguments. So a split works inside any model.
"""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import keras
import numpy as np
from keras import ops

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.models import patches
from keras_dbc.models.caller import Caller, as_tensor
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import is_ragged


class _Reached(BaseException):
    """Ends a call of the model early. It is no `Exception`, which Keras would wrap in another."""


@dataclass(frozen=True)
class ModelSplit:
    """A place where a model is split in two.

    A *point* is what the second half takes. It is a list of tensors: those that cross the split,
    then the free inputs, and then all the inputs again if there is no `filler`. Tensors that cross
    are known by their *index* in the point, and calls by their *number*.

    Attributes:
        caller: The model.
        steps: The layers and operations whose calls are numbered. Empty for a split at the inputs.
        shapes: The shape of one row of each tensor that crosses.
        taken: By call, the crossing tensors that it takes, as {index among its flattened
            arguments: index}.
        skipped: By call, what it gives without running: the indices of crossing tensors, or one
            row of values.
        free: The inputs that are coordinates of a point themselves.
        filler: One row of inputs, to call the model with. None if the layers before the split also
            make a padding mask: then each point carries the inputs of its segment's nearer end.
        fixed_weights: The weights that set a row's coordinates, or None if training moves them.
        given: By call, the crossing tensors that it is known to make, as {index among its outputs:
            index}. A mask may be taken only at the model's end, and need not wait for that.
    """

    caller: Caller
    steps: Sequence[keras.Operation] = ()
    shapes: Sequence[tuple[int, ...]] = ()
    taken: dict[int, dict[int, int]] = field(default_factory=dict)
    skipped: dict[int, Nested] = field(default_factory=dict)
    free: Sequence[int] = ()
    filler: Sequence[np.ndarray] | None = None
    fixed_weights: Sequence[keras.Variable] | None = ()
    given: dict[int, dict[int, int]] = field(default_factory=dict)

    @property
    def n_coordinates(self) -> int:
        """How many of a point's tensors can be interpolated."""
        return len(self.shapes) + len(self.free)

    def points(self, inputs: Tensors) -> list[Tensor]:
        """Run the model up to the split."""
        found: dict[int, Tensor] = {}

        def collect(
            number: int, _: keras.Operation, call: patches.LayerCall, arguments: patches.Arguments
        ) -> Nested:
            for position, index in self.taken.get(number, {}).items():
                found[index] = keras.tree.flatten(arguments)[position]
            if len(found) == len(self.shapes):
                raise _Reached
            args, kwargs = arguments
            outputs = call(*args, **kwargs)
            found.update(self._crossing_outputs(number, outputs, inputs))
            if len(found) == len(self.shapes):
                raise _Reached
            return outputs

        with patches.intercepted(self.steps, collect), contextlib.suppress(_Reached):
            self.caller.all_outputs(inputs)
        point = [found[index] for index in sorted(found)]
        point += [inputs[index] for index in self.free]
        if self.filler is None:
            point += inputs
        return point

    def _crossing_outputs(self, number: int, outputs: Nested, inputs: Tensors) -> dict[int, Tensor]:
        """Those of a call's outputs that cross the split, by their index."""
        flat_outputs = keras.tree.flatten(outputs)
        replacements = keras.tree.flatten(self.skipped.get(number))
        crossing = {}
        for replacement, output in zip(replacements, flat_outputs, strict=False):
            if isinstance(replacement, int):
                crossing[replacement] = _dense_and_precise(output, inputs)
        for position, index in self.given.get(number, {}).items():
            crossing[index] = flat_outputs[position]
        return crossing

    def all_outputs(self, point: Tensors, training: bool = False) -> Nested:
        """Run the model from the split onwards."""
        if not self.steps:
            return self.caller.all_outputs(point, training)
        inputs = [self._constant(leaf) for leaf in self.filler or ()]
        inputs += point[self.n_coordinates :]
        for index, value in zip(self.free, point[len(self.shapes) :], strict=False):
            inputs[index] = value
        with patches.intercepted(self.steps, functools.partial(self._call_at, point)):
            return self.caller.all_outputs(inputs, training)

    def _call_at(
        self,
        point: Tensors,
        number: int,
        layer: keras.Operation,
        call: patches.LayerCall,
        arguments: patches.Arguments,
    ) -> Nested:
        """Make or skip one call, with the point's tensors in place of those that cross."""
        args, kwargs = arguments
        if number in self.skipped:
            return self._outputs_without_running(point, self.skipped[number], args)
        if patches.has_attached_mask(arguments):
            # Older versions of Keras would take the mask from the filler.
            kwargs["mask"] = keras_internals.mask_of(args[0])
        if number not in self.taken:
            return call(*args, **kwargs)
        flat = keras.tree.flatten(arguments)
        for position, index in self.taken[number].items():
            flat[position] = point[index]
        args, kwargs = keras.tree.pack_sequence_as(arguments, flat)
        # Going through `__call__` makes Keras take the masks from the point.
        return layer(*args, **kwargs)

    def _outputs_without_running(
        self, point: Tensors, replacements: Nested, args: Sequence[Nested]
    ) -> Nested:
        if isinstance(replacements, int) and args and is_ragged(args[0]):
            ragged = args[0]
            return type(ragged).from_tensor(point[replacements], ragged.row_lengths())

        def tensor_for(replacement: int | np.ndarray) -> Tensor:
            if isinstance(replacement, int):
                return point[replacement]
            return self._constant(replacement)

        return keras.tree.map_structure(tensor_for, replacements)

    def _constant(self, array: np.ndarray) -> Tensor:
        return self.caller.runtime.constant(array, as_tensor)


class AfterSplit(Caller):
    """The model after a split, as a model whose inputs are points."""

    def __init__(self, split: ModelSplit) -> None:
        # It starts with all that the whole model's caller has found out.
        vars(self).update(vars(split.caller))
        self.split = split

    def all_outputs(self, leaves: Tensors, training: bool = False) -> Nested:
        return self.split.all_outputs(leaves, training)


def _dense_and_precise(hidden: Tensor, inputs: Tensors) -> Tensor:
    """In full precision and, if ragged, padded to the length of the longest of the inputs."""
    if is_ragged(hidden):
        length = max(leaf.shape[1] for leaf in inputs if len(leaf.shape) > 1)
        hidden = hidden.to_tensor(shape=[inputs[0].shape[0], length, *hidden.shape[2:]])
    if "16" in str(hidden.dtype):
        return ops.cast(hidden, "float32")
    return hidden
