"""Runs a classifier's forward passes on its device, in chunks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_dbc.backends.arrays import HOST, Arrays, Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.models.inputs import as_fed
from keras_dbc.models.logits import Classifier
from keras_dbc.utils.budget import BUDGET, Chunks
from keras_dbc.utils.convert import to_numpy

_MIN_ROWS = 4
_SIZES_PER_DOUBLING = 8  # of a short chunk, as CPU libraries keep a kernel for each size


class Engine:
    """A classifier, compiled. A table is a list of arrays that share their first axis.

    On an accelerator they are its tensors, and on a CPU NumPy's.

    Args:
        classifier: The model.
        n_rows: About how many a pass will have.

    Attributes:
        fitting_rows: How many rows' activations fit the allowance for one call.
    """

    def __init__(self, classifier: Classifier, n_rows: int = 1) -> None:
        self.classifier = classifier
        self.measuring = classifier.caller.measuring  # every method but `logits_of` needs it
        self._runtime = runtime = classifier.caller.runtime
        self._xp = runtime.arrays if runtime.on_accelerator else HOST
        depth = classifier.values_per_row / classifier.widest
        allowance = BUDGET.limit if runtime.on_accelerator else runtime.cpu_call_bytes(depth)
        # Each step reads all the weights, so wide layers need enough rows to pay for that.
        allowance = max(allowance, 4 * classifier.caller.model.count_params())
        self.fitting_rows = allowance // (4 * classifier.values_per_row)
        point_size = classifier.values_per_point if runtime.takes_any_rows else None
        worth = max(BUDGET.call_rows(classifier.values_per_row, point_size), BUDGET.slots(n_rows))
        if runtime.on_accelerator:
            worth = max(worth, BUDGET.device_call_rows(n_rows))
        rows = power_of_two(max(_MIN_ROWS, min(self.fitting_rows, worth)))
        self._calls = Chunks(rows * runtime.replicas)

    def _own(self, values: Any) -> Any:
        """As an array of the kind that tables hold."""
        if self._xp is HOST:
            return np.ascontiguousarray(to_numpy(values))
        return self._runtime.place(values)

    def place(self, table: Tensors) -> list[Any]:
        """Move a table to the device."""
        return list(map(self._own, table))

    def points(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        """A table of the points at these rows of the model's inputs."""
        return self.encode(self.place(as_fed(inputs, self.classifier.inputs)))

    def encode(self, table: Tensors) -> list[Any]:
        """`points`, for inputs that have been placed."""
        if not self.classifier.space.steps:
            return list(table)

        def encode(part: slice) -> list[Any]:
            points = self.classifier.compiled_points([], self._take(table, self._padded(part)))
            return [leaf[: part.stop - part.start] for leaf in self.place(points)]

        chunks = self._calls.map(encode, table[0].shape[0])
        return [self._xp.concatenate(parts, 0) for parts in zip(*chunks, strict=True)]

    def logits(self, table: Tensors, n_rows: int) -> np.ndarray:
        """(n, decisions, choices) logits at the table's first rows."""
        return self._gather(n_rows, lambda rows: self._take(table, rows))

    def logits_of(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The logits at rows of inputs that are needed only once."""
        with self.measuring():
            return self.logits(self.points(inputs), len(inputs[0]))

    def mixed_logits(self, table: Tensors, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The logits at weighted sums of three rows each."""
        n_coordinates, weights = self.classifier.space.n_coordinates, weights.astype("float32")

        def points(chunk: np.ndarray) -> Tensors:
            if (weights[chunk] == [1, 0, 0]).all():
                return self._take(table, rows[chunk, 0])
            recipe = self.place([rows[chunk], weights[chunk]])
            return mix(self._xp, table, n_coordinates, *recipe)

        return self._gather(len(rows), points)

    def _padded(self, part: slice) -> np.ndarray:
        """Row numbers. The last is repeated to fill its chunk, as each new size has a cost."""
        size, multiple = self._calls.size, self._runtime.replicas
        if self._runtime.takes_any_rows:
            size = part.stop - part.start
            multiple = power_of_two(size / _SIZES_PER_DOUBLING)
        return np.minimum(part.start + np.arange(size + -size % multiple), part.stop - 1)

    def _take(self, table: Tensors, rows: np.ndarray) -> list[Any]:
        """A copy, which a layer that works in place is free to change."""
        rows = self._own(rows)
        return [self._xp.take(leaf, rows) for leaf in table]

    def _gather(self, n_rows: int, points: Callable[[np.ndarray], Tensors]) -> np.ndarray:
        def forward(part: slice) -> np.ndarray:
            (logits,) = self.classifier.compiled_logits([], points(self._padded(part)))
            return to_numpy(logits)[: part.stop - part.start]

        head = self.classifier.head
        none = np.empty((0, head.n_decisions, head.n_choices), "float32")
        return np.concatenate([none, *self._calls.map(forward, n_rows)])


def mix(xp: Arrays, table: Tensors, n_coordinates: int, rows: Tensor, weights: Tensor) -> Tensors:
    """The points Σ weights[i, j] · table[rows[i, j]], for (B, 3) rows and weights.

    What is no coordinate, such as a padding mask, comes from the nearest of the three rows.
    """
    points = [xp.weighted_sums(leaf, rows, weights) for leaf in table[:n_coordinates]]
    if len(table) > n_coordinates:
        end = xp.where(weights[:, 1] >= weights[:, 2], rows[:, 1], rows[:, 2])
        nearest = xp.where(weights[:, 0] >= 0.5, rows[:, 0], end)
        points += [xp.take(leaf, nearest) for leaf in table[n_coordinates:]]
    return points


def power_of_two(most: float) -> int:
    return 1 << (max(1, int(most)).bit_length() - 1)


def predicted(logits: np.ndarray) -> np.ndarray:
    """The winning choice along the last axis, or −1 where the logits are not finite."""
    return np.where(np.isfinite(logits).all(axis=-1), logits.argmax(axis=-1), -1)
