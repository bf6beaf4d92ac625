"""An eager call of a model on a few rows, to learn how it behaves before anything is compiled."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_dbc.classifier import patches
from keras_dbc.classifier.caller import TRACED_ROWS, Caller, as_tensor
from keras_dbc.data import Dataset
from keras_dbc.data.convert import to_numpy
from keras_dbc.utils import keras_internals


def rows_to_trace(data: Dataset) -> list[np.ndarray]:
    """The inputs of rows from all over the data, among them one with a gap if there is any."""
    rows = data.order[np.linspace(0, len(data.order) - 1, TRACED_ROWS).astype(int)]
    return data.take(np.r_[data.incomplete_rows[:1], rows][:TRACED_ROWS])


class Call(NamedTuple):
    """A layer's call, with arrays for tensors. None marks the rest, such as an RNN's inner step."""

    layer: Any
    tensors: dict[int, Any]  # by their place among the flattened arguments
    outputs: Any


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
        self.caller, self.leaves = caller, leaves
        watched, self.calls = caller.layers if steps is None else steps, list[Call]()
        arrays: dict[int, tuple[weakref.ref[Any], np.ndarray | None]] = {}

        def array(tensor: Any) -> np.ndarray | None:
            """Copied at once, so that the device holds no more than in a plain call."""
            if not keras.ops.is_tensor(tensor):
                return None
            if id(tensor) not in arrays or arrays[id(tensor)][0]() is not tensor:
                arrays[id(tensor)] = weakref.ref(tensor), _values(tensor)
            return arrays[id(tensor)][1]

        def record(_: int, layer: Any, call: Any, arguments: patches.Arguments) -> Any:
            flat, outputs = keras.tree.flatten(arguments), call(*arguments[0], **arguments[1])
            tensors = {i: a for i, a in enumerate(flat) if keras.ops.is_tensor(a)}
            # A mask that an earlier layer attached to a tensor travels with it, and is no argument.
            masks = {id(keras_internals.mask_of(tensor)) for tensor in tensors.values()}
            masks.add(id(arguments[1]["mask"] if patches.has_attached_mask(arguments) else None))
            taken = {i: array(tensor) for i, tensor in tensors.items() if id(tensor) not in masks}
            self.calls.append(Call(layer, taken, keras.tree.map_structure(array, outputs)))
            return keras.tree.map_structure(_nan, outputs) if spoils and spoils(layer) else outputs

        in_steps = {id(w) for step in watched for w in getattr(step, "weights", ())}
        loose = [w for w in caller.model.trainable_weights if spoils and id(w) not in in_steps]
        with (
            patches.intercepted(watched, record, nested=steps is None),
            keras.StatelessScope([(weight, _nan(weight.value)) for weight in loose]),
        ):
            outputs = caller.all_outputs([as_tensor(leaf) for leaf in leaves])
        self.outputs = to_numpy(caller.chosen(outputs)).astype(np.float64)

    def agrees_with(self, outputs: np.ndarray, rows: Any = slice(None)) -> bool:
        """Whether another call gave the outputs of these rows, up to rounding."""
        expected = self.outputs[rows]
        tolerance = 1e-3 * np.ptp(expected, axis=0).max() + 1e-5 * np.abs(expected).max()
        close = {"rtol": 0, "atol": np.nan_to_num(tolerance), "equal_nan": True}
        return outputs.shape == expected.shape and np.allclose(outputs, expected, **close)

    def is_repeatable(self) -> bool:
        """Whether rows get the same outputs in another place in another batch."""
        rows = [*range(1, len(self.outputs)), 1]
        again = Trace(self.caller, [leaf[rows] for leaf in self.leaves], steps=())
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


def _values(tensor: Any) -> np.ndarray | None:
    try:
        return to_numpy(tensor)
    except (TypeError, NotImplementedError, ValueError):
        return None


def _nan(tensor: Any) -> Any:
    is_float = keras.ops.is_tensor(tensor) and keras.backend.is_float_dtype(tensor.dtype)
    return tensor * float("nan") if is_float else tensor
