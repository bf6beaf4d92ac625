"""A recorded call of a model on a few rows, to learn how it behaves."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.data import Dataset
from keras_dbc.models import patches
from keras_dbc.models.caller import TRACED_ROWS, Caller, as_tensor
from keras_dbc.utils.convert import to_numpy


def rows_to_trace(data: Dataset) -> list[np.ndarray]:
    """The inputs of rows from all over the data, among them one with a gap if there is any."""
    rows = data.order[np.linspace(0, len(data.order) - 1, TRACED_ROWS).astype(int)]
    return data.take(np.r_[data.incomplete_rows[:1], rows][:TRACED_ROWS])


class Call(NamedTuple):
    """A layer's call, with arrays for tensors. None marks the rest, such as an RNN's inner step."""

    layer: Any
    tensors: dict[int, Any]  # by their place among the flattened arguments
    outputs: Any


class _Recording:
    """The calls of a `Trace` while it runs. Each tensor is named by its place in the result."""

    def __init__(
        self, caller: Caller, steps: Sequence[Any] | None, spoils: Callable[[Any], bool] | None
    ) -> None:
        self._caller = caller
        self._steps = steps
        self._spoils = spoils
        self.calls: list[Call] = []

    def run(self, inputs: Tensors) -> Tensors:
        """Gives the recorded tensors, and then the output."""
        caller = self._caller
        kept: list[Tensor | None] = []
        places: dict[int, tuple[weakref.ref[Tensor], int]] = {}
        self.calls = []

        def place_of(tensor: Any) -> int | None:
            if not keras.ops.is_tensor(tensor):
                return None
            if id(tensor) not in places or places[id(tensor)][0]() is not tensor:
                places[id(tensor)] = weakref.ref(tensor), len(kept)
                kept.append(caller.runtime.keep(tensor))
            return places[id(tensor)][1]

        def record(_: int, layer: Any, call: Any, arguments: patches.Arguments) -> Any:
            outputs = call(*arguments[0], **arguments[1])
            taken = {i: place_of(tensor) for i, tensor in _tensors_in(arguments).items()}
            self.calls.append(Call(layer, taken, keras.tree.map_structure(place_of, outputs)))
            if self._spoils and self._spoils(layer):
                return keras.tree.map_structure(_nan, outputs)
            return outputs

        watched = caller.layers if self._steps is None else self._steps
        in_steps = {id(weight) for step in watched for weight in getattr(step, "weights", ())}
        loose = [w for w in caller.model.trainable_weights if id(w) not in in_steps]
        spoiled = [(weight, _nan(weight.value)) for weight in loose if self._spoils]
        with (
            patches.intercepted(watched, record, nested=self._steps is None),
            keras_internals.inner_scope(spoiled),
        ):
            outputs = caller.all_outputs([as_tensor(leaf) for leaf in inputs])
        return [*kept, caller.chosen(outputs)]


def _tensors_in(arguments: patches.Arguments) -> dict[int, Tensor]:
    """By place. A mask that an earlier layer attached to a tensor travels with it, and is none."""
    flat = keras.tree.flatten(arguments)
    tensors = {place: value for place, value in enumerate(flat) if keras.ops.is_tensor(value)}
    masks = {id(keras_internals.mask_of(tensor)) for tensor in tensors.values()}
    if patches.has_attached_mask(arguments):
        masks.add(id(arguments[1]["mask"]))
    return {place: tensor for place, tensor in tensors.items() if id(tensor) not in masks}


class Trace:
    """One recorded call.

    Args:
        caller, leaves: The model, and its inputs.
        steps: The layers whose outermost calls to record. By default, every layer's every call.
        spoils: Which of them are to give NaN. So do trainable weights outside any of them.

    Attributes:
        outputs: The chosen output.
        calls: In the order that they ended. A tensor that occurs twice is one array.
    """

    def __init__(
        self,
        caller: Caller,
        leaves: Sequence[np.ndarray],
        steps: Sequence[Any] | None = None,
        spoils: Callable[[Any], bool] | None = None,
    ) -> None:
        self.caller = caller
        self.leaves = leaves
        recording = _Recording(caller, steps, spoils)
        *values, outputs = caller.runtime.run_once(recording.run, leaves)
        arrays = [None if value is None else to_numpy(value) for value in values]

        def with_arrays(places: Any) -> Any:
            return keras.tree.map_structure(lambda at: None if at is None else arrays[at], places)

        self.outputs = to_numpy(outputs).astype(np.float64)
        self.calls = [
            Call(layer, {i: arrays[at] for i, at in tensors.items()}, with_arrays(outputs))
            for layer, tensors, outputs in recording.calls
        ]

    def agrees_with(self, outputs: np.ndarray, rows: Any = slice(None)) -> bool:
        """Whether another call gave the outputs of these rows, up to rounding."""
        expected = self.outputs[rows]
        tolerance = 1e-3 * np.ptp(expected, axis=0).max() + 1e-5 * np.abs(expected).max()
        close = {"rtol": 0, "atol": np.nan_to_num(tolerance), "equal_nan": True}
        return outputs.shape == expected.shape and np.allclose(outputs, expected, **close)

    def is_repeatable(self) -> bool:
        """Whether rows get the same outputs in another place in another batch."""
        rows = [*range(1, len(self.outputs)), 1]
        again = Trace(self.caller, [leaf[rows] for leaf in self.leaves])
        return self.agrees_with(again.outputs, rows)

    def _sizes(self) -> list[int]:
        arrays = keras.tree.flatten([list(self.leaves), [call.outputs for call in self.calls]])
        return list(map(np.size, arrays))

    @property
    def values_per_row(self) -> int:
        """The size of one row's inputs and activations."""
        return max(1, sum(self._sizes()) // len(self.outputs))

    @property
    def widest(self) -> int:
        """The size of the largest of those."""
        return max(1, max(self._sizes()) // len(self.outputs))

    @property
    def work_per_row(self) -> int:
        """About its multiply-adds: each kernel's size, times the places where it is applied."""
        return self.values_per_row + sum(map(_multiply_adds, self.calls)) // len(self.outputs)


def _multiply_adds(call: Call) -> int:
    layer, is_recurrent = call.layer, isinstance(call.layer, keras.layers.RNN)
    inner = [] if is_recurrent else keras_internals.all_layers(layer)
    is_cell = hasattr(layer, "state_size") and not is_recurrent  # it is counted with its RNN
    if is_cell or isinstance(layer, keras.layers.Embedding):
        return 0
    theirs = {id(weight) for part in inner for weight in part.weights}
    size = sum(math.prod(w.shape) for w in layer.weights if w.ndim > 1 and id(w) not in theirs)
    # A strided layer has fewer places in its output, and one that splits heads has in its input.
    ends = [*call.tensors.values(), *([] if is_recurrent else keras.tree.flatten(call.outputs))]
    places = (math.prod(end.shape[:-1]) for end in ends if np.ndim(end) > 1)
    return size * (max if is_recurrent else min)(places, default=0)


def _nan(tensor: Any) -> Any:
    is_float = keras.ops.is_tensor(tensor) and keras.backend.is_float_dtype(tensor.dtype)
    return tensor * float("nan") if is_float else tensor
