"""A recorded call of a model on a few rows, to learn how it behaves."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.data import Dataset
from keras_dbc.models import patches
from keras_dbc.models.caller import TRACED_ROWS, Caller, as_tensor
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import to_numpy

Predicate = Callable[[keras.Operation], bool]
"""Answers a question about a layer or an operation."""


def rows_to_trace(data: Dataset) -> list[np.ndarray]:
    """The inputs of rows from all over the data, among them one with a gap if there is any."""
    rows = data.order[np.linspace(0, len(data.order) - 1, TRACED_ROWS).astype(int)]
    return data.take(np.r_[data.incomplete_rows[:1], rows][:TRACED_ROWS])


class Call(NamedTuple):
    """A layer's call, with arrays for tensors. None marks the rest, such as an RNN's inner step.

    Attributes:
        layer: The layer, or an operation.
        tensors: Its tensor arguments, by their index among the flattened arguments.
        outputs: What it returned.
    """

    layer: keras.Operation
    tensors: dict[int, Tensor]
    outputs: Nested


class _Recording:
    """The calls of a `Trace` while it runs. Each tensor is named by its index in the result."""

    def __init__(
        self, caller: Caller, steps: Sequence[keras.Operation] | None, gives_nan: Predicate | None
    ) -> None:
        self._caller = caller
        self._steps = steps
        self._gives_nan = gives_nan
        self.calls: list[Call] = []

    def run(self, inputs: Tensors) -> Tensors:
        """Gives the recorded tensors, and then the output."""
        caller = self._caller
        kept: list[Tensor | None] = []
        indices: dict[int, tuple[weakref.ref[Tensor], int]] = {}
        self.calls = []

        def index_of(tensor: object) -> int | None:
            if not keras.ops.is_tensor(tensor):
                return None
            if id(tensor) in indices:
                reference, index = indices[id(tensor)]
                # A new tensor may have the id of one that has been freed.
                if reference() is tensor:
                    return index
            index = len(kept)
            indices[id(tensor)] = (weakref.ref(tensor), index)
            kept.append(caller.runtime.keep(tensor))
            return index

        def record(
            _: int, layer: keras.Operation, call: patches.LayerCall, arguments: patches.Arguments
        ) -> Nested:
            args, kwargs = arguments
            outputs = call(*args, **kwargs)
            taken = {i: index_of(tensor) for i, tensor in _tensors_in(arguments).items()}
            self.calls.append(Call(layer, taken, keras.tree.map_structure(index_of, outputs)))
            if self._gives_nan and self._gives_nan(layer):
                return keras.tree.map_structure(_nan, outputs)
            return outputs

        watched = caller.layers if self._steps is None else self._steps
        nan_weights = []
        if self._gives_nan is not None:
            outside = _trainable_weights_outside(watched, caller.model)
            nan_weights = [(weight, _nan(weight.value)) for weight in outside]
        with (
            patches.intercepted(watched, record, nested=self._steps is None),
            keras_internals.inner_scope(nan_weights),
        ):
            outputs = caller.all_outputs([as_tensor(leaf) for leaf in inputs])
        return [*kept, caller.chosen(outputs)]


def _trainable_weights_outside(
    steps: Sequence[keras.Operation], model: keras.Model
) -> list[keras.Variable]:
    inside: set[int] = set()
    for step in steps:
        inside.update(map(id, getattr(step, "weights", ())))
    return [weight for weight in model.trainable_weights if id(weight) not in inside]


def _tensors_in(arguments: patches.Arguments) -> dict[int, Tensor]:
    """The tensors by their index, without the masks that travel attached to another tensor."""
    flat = keras.tree.flatten(arguments)
    tensors = {index: value for index, value in enumerate(flat) if keras.ops.is_tensor(value)}
    masks = {id(keras_internals.mask_of(tensor)) for tensor in tensors.values()}
    if patches.has_attached_mask(arguments):
        _, kwargs = arguments
        masks.add(id(kwargs["mask"]))
    return {index: tensor for index, tensor in tensors.items() if id(tensor) not in masks}


class Trace:
    """One recorded call.

    Args:
        caller, leaves: The model, and its inputs.
        steps: The layers whose outermost calls to record. By default, every layer's every call.
        gives_nan: Which of them are to give NaN. So do trainable weights outside any of them.

    Attributes:
        outputs: The chosen output.
        calls: In the order that they ended. A tensor that occurs twice is one array.
    """

    def __init__(
        self,
        caller: Caller,
        leaves: Sequence[np.ndarray],
        steps: Sequence[keras.Operation] | None = None,
        gives_nan: Predicate | None = None,
    ) -> None:
        self.caller = caller
        self.leaves = leaves
        recording = _Recording(caller, steps, gives_nan)
        *values, outputs = caller.runtime.run_once(recording.run, leaves)
        arrays = [None if value is None else to_numpy(value) for value in values]

        def array_at(index: int | None) -> np.ndarray | None:
            return None if index is None else arrays[index]

        self.outputs = to_numpy(outputs).astype(np.float64)
        self.calls: list[Call] = []
        for call in recording.calls:
            tensors = {argument: arrays[index] for argument, index in call.tensors.items()}
            results = keras.tree.map_structure(array_at, call.outputs)
            self.calls.append(Call(call.layer, tensors, results))

    def agrees_with(self, outputs: np.ndarray, rows: slice | list[int] = slice(None)) -> bool:
        """Whether another call gave the outputs of these rows, up to rounding."""
        expected = self.outputs[rows]
        tolerance = 1e-3 * np.ptp(expected, axis=0).max() + 1e-5 * np.abs(expected).max()
        if outputs.shape != expected.shape:
            return False
        return np.allclose(outputs, expected, rtol=0, atol=np.nan_to_num(tolerance), equal_nan=True)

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
    """The work of a layer's own kernels, for all the rows of the call."""
    layer = call.layer
    is_recurrent = isinstance(layer, keras.layers.RNN)
    is_cell = hasattr(layer, "state_size") and not is_recurrent  # It is counted with its RNN.
    if is_cell or isinstance(layer, keras.layers.Embedding):
        return 0
    inputs = list(call.tensors.values())
    if is_recurrent:
        return _kernel_size(layer.weights) * max(_n_positions(inputs), default=0)

    of_sublayers: set[int] = set()
    for sublayer in keras_internals.all_layers(layer):
        of_sublayers.update(map(id, sublayer.weights))
    own_weights = [weight for weight in layer.weights if id(weight) not in of_sublayers]
    # A strided layer has fewer places in its output, and one that splits heads has in its input.
    positions = _n_positions([*inputs, *keras.tree.flatten(call.outputs)])
    return _kernel_size(own_weights) * min(positions, default=0)


def _kernel_size(weights: Sequence[keras.Variable]) -> int:
    return sum(math.prod(weight.shape) for weight in weights if weight.ndim > 1)


def _n_positions(arrays: Tensors) -> list[int]:
    """For each array that has channels, the number of places at which a kernel would be applied."""
    return [math.prod(array.shape[:-1]) for array in arrays if np.ndim(array) > 1]


def _nan(tensor: Tensor) -> Tensor:
    is_float = keras.ops.is_tensor(tensor) and keras.backend.is_float_dtype(tensor.dtype)
    return tensor * float("nan") if is_float else tensor
