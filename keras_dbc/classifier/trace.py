"""Eager calls of a model on a few rows, to learn how it behaves before anything is compiled."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_dbc.classifier import patches
from keras_dbc.data.columns import to_numpy
from keras_dbc.data.labels import choose_output
from keras_dbc.utils import keras_internals


def output_names(model: Any) -> tuple[str, ...]:
    return tuple(getattr(model, "output_names", None) or ())


class Caller:
    """Calls a model on a flat list of inputs, and picks the chosen output."""

    def __init__(self, model: Any, structure: Any, output: int | str | None) -> None:
        self.model, self.structure, self.output = model, structure, output

    def __call__(self, leaves: Sequence[Any]) -> Any:
        inputs = keras.tree.pack_sequence_as(self.structure, list(leaves))
        outputs = self.model(inputs, training=False)
        return choose_output(outputs, self.output, output_names(self.model), "The model's output")

    def eager(self, leaves: Sequence[np.ndarray]) -> np.ndarray:
        with keras.StatelessScope():
            outputs = self([keras.ops.convert_to_tensor(leaf) for leaf in leaves])
            return to_numpy(outputs).astype(np.float64)


class Trace:
    """One recorded call.

    Attributes:
        leaves: The inputs.
        outputs: The chosen output.
        calls: (layer, inputs, outputs) of every layer's call, in the order that they ended.
    """

    def __init__(self, caller: Caller, leaves: list[np.ndarray]) -> None:
        self.caller, self.leaves = caller, leaves
        with patches.recorded(keras_internals.all_layers(caller.model)) as self.calls:
            self.outputs = caller.eager(leaves)

    def agrees(self, outputs: np.ndarray, rows: Any = slice(None)) -> bool:
        """Whether `outputs` are the trace's own for these rows, up to rounding."""
        tolerance = 1e-3 * np.ptp(self.outputs, axis=0).max() + 1e-5 * np.abs(self.outputs).max()
        return outputs.shape == self.outputs.shape and np.allclose(
            outputs, self.outputs[rows], rtol=0, atol=np.nan_to_num(tolerance), equal_nan=True
        )

    def is_repeatable(self) -> bool:
        """Whether rows get the same outputs in another place in another batch."""
        rows = [*range(1, len(self.outputs)), 1]
        return self.agrees(self.caller.eager([leaf[rows] for leaf in self.leaves]), rows)

    @property
    def values_per_row(self) -> int:
        """The size of one row's inputs and activations."""
        tensors = keras.tree.flatten([self.leaves, [outputs for _, _, outputs in self.calls]])
        total = sum(math.prod(t.shape) for t in tensors if hasattr(t, "shape"))
        return max(1, total // len(self.outputs))
