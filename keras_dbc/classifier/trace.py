"""An eager call of a model on a few rows, to learn how it behaves before anything is compiled."""

import math
from typing import Any

import keras
import numpy as np

from keras_dbc.classifier import patches
from keras_dbc.classifier.caller import Caller
from keras_dbc.data import Dataset
from keras_dbc.data.convert import is_ragged, to_numpy
from keras_dbc.utils import keras_internals

TRACED_ROWS = 7  # few other axes have this length, so it marks the axis of rows


def rows_to_trace(data: Dataset) -> list[np.ndarray]:
    """The inputs of rows from all over the data, among them one with a gap if there is any."""
    rows = data.order[np.linspace(0, len(data.order) - 1, TRACED_ROWS).astype(int)]
    return data.take(np.r_[data.incomplete_rows[:1], rows][:TRACED_ROWS])


def agree(expected: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether two calls gave the same outputs, up to rounding."""
    tolerance = 1e-3 * np.ptp(expected, axis=0).max() + 1e-5 * np.abs(expected).max()
    return outputs.shape == expected.shape and np.allclose(
        outputs, expected, rtol=0, atol=np.nan_to_num(tolerance), equal_nan=True
    )


def values_of(tensor: Any) -> np.ndarray | None:
    """A recorded tensor's values. None for anything else, such as a step inside an RNN's loop."""
    try:
        return to_numpy(tensor) if keras.ops.is_tensor(tensor) else None
    except (TypeError, NotImplementedError, ValueError):
        return None


class Trace:
    """One recorded call.

    Attributes:
        leaves: The inputs.
        outputs: The chosen output.
        calls: Every layer's calls, in the order that they ended. Ragged outputs are padded.
    """

    def __init__(self, caller: Caller, leaves: list[np.ndarray]) -> None:
        self.caller, self.leaves = caller, leaves
        with patches.recorded(keras_internals.all_layers(caller.model)) as calls:
            self.outputs = caller.eager(leaves)
        self.calls = [call._replace(outputs=padded(call.outputs, leaves)) for call in calls]

    def is_repeatable(self) -> bool:
        """Whether rows get the same outputs in another place in another batch."""
        rows = [*range(1, len(self.outputs)), 1]
        return agree(self.outputs[rows], self.caller.eager([leaf[rows] for leaf in self.leaves]))

    @property
    def values_per_row(self) -> int:
        """The size of one row's inputs and activations."""
        tensors = keras.tree.flatten([self.leaves, [call.outputs for call in self.calls]])
        total = sum(math.prod(n or 1 for n in t.shape) for t in tensors if hasattr(t, "shape"))
        return max(1, total // len(self.outputs))


def padded(outputs: Any, inputs: Any) -> Any:
    """Ragged outputs, padded to the length of the longest of the inputs."""
    if not is_ragged(outputs):
        return outputs
    length = max(leaf.shape[1] for leaf in inputs if len(leaf.shape) > 1)
    return outputs.to_tensor(shape=[inputs[0].shape[0], length, *outputs.shape[2:]])
