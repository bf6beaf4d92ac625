"""Runs a classifier's forward passes on its device, in chunks."""

from collections.abc import Callable, Sequence

import numpy as np

from keras_dbc.backends.arrays import HOST, Arrays, Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.models.inputs import as_fed
from keras_dbc.models.logits import Classifier
from keras_dbc.utils.budget import BUDGET, Chunks, round_up
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.errors import DivergedError

_MIN_ROWS = 4
# CPU libraries keep a kernel for each size, so short chunks are rounded up to a few sizes.
_SIZES_PER_DOUBLING = 8


class Engine:
    """A classifier, compiled. A table is a list of arrays that share their first axis.

    On an accelerator they are its tensors, and on a CPU NumPy's.

    Args:
        classifier: The model.
        n_rows: About how many a pass will have.

    Attributes:
        measuring: The context that every method but `logits_of` must be called in.
        fitting_rows: How many rows' activations fit the allowance for one call.
    """

    def __init__(self, classifier: Classifier, n_rows: int = 1) -> None:
        self.classifier = classifier
        self.measuring = classifier.caller.measuring
        self._runtime = classifier.caller.runtime
        self._xp = self._runtime.arrays if self._runtime.on_accelerator else HOST
        self.fitting_rows = self._bytes_per_call() // (4 * classifier.values_per_row)
        rows = min(self.fitting_rows, self._rows_worth_a_call(n_rows))
        rows_per_replica = power_of_two(max(_MIN_ROWS, rows))
        self._calls = Chunks(rows_per_replica * self._runtime.replicas)

    def _bytes_per_call(self) -> int:
        """The allowance for the activations of one call."""
        classifier = self.classifier
        if self._runtime.on_accelerator:
            allowance = BUDGET.limit
        else:
            depth = classifier.values_per_row / classifier.widest
            allowance = self._runtime.cpu_call_bytes(depth)
        # Each call reads all the weights, so wide layers need enough rows to pay for that.
        return max(allowance, 4 * classifier.caller.model.count_params())

    def _rows_worth_a_call(self, n_rows: int) -> int:
        classifier = self.classifier
        point_size = classifier.values_per_point if self._runtime.takes_any_rows else None
        rows = max(BUDGET.call_rows(classifier.values_per_row, point_size), BUDGET.slots(n_rows))
        if self._runtime.on_accelerator:
            return max(rows, BUDGET.device_call_rows(n_rows))
        return rows

    def _as_table_array(self, values: Tensor) -> Tensor:
        """A tensor on the accelerator if there is one, and otherwise a NumPy array."""
        if self._xp is HOST:
            return np.ascontiguousarray(to_numpy(values))
        return self._runtime.place(values)

    def place(self, table: Tensors) -> list[Tensor]:
        """Move a table to the device."""
        return list(map(self._as_table_array, table))

    def points(self, inputs: Sequence[np.ndarray]) -> list[Tensor]:
        """A table of the points at these rows of the model's inputs."""
        return self.encode(self.place(as_fed(inputs, self.classifier.inputs)))

    def encode(self, table: Tensors) -> list[Tensor]:
        """`points`, for inputs that have been placed."""
        if not self.classifier.space.steps:
            return list(table)

        def encode(part: slice) -> list[Tensor]:
            inputs = self._take(table, self._padded(part))
            points = self.classifier.compiled_points([], inputs)
            return [leaf[: part.stop - part.start] for leaf in self.place(points)]

        chunks = self._calls.map(encode, table[0].shape[0])
        return [self._xp.concatenate(parts, 0) for parts in zip(*chunks, strict=True)]

    def logits(self, table: Tensors, n_rows: int) -> np.ndarray:
        """(n, decisions, choices) logits at the table's first rows."""
        return self.logits_at(table, np.arange(n_rows))

    def logits_at(self, table: Tensors, rows: np.ndarray) -> np.ndarray:
        return self._gather(len(rows), lambda chunk: self._take(table, rows[chunk]))

    def logits_of(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The logits at rows of inputs that are needed only once."""
        with self.measuring():
            return self.logits(self.points(inputs), len(inputs[0]))

    def mixed_logits(self, table: Tensors, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The logits at weighted sums of three rows each."""
        n_coordinates = self.classifier.space.n_coordinates
        weights = weights.astype("float32")

        def points(chunk: np.ndarray) -> Tensors:
            if (weights[chunk] == [1, 0, 0]).all():
                return self._take(table, rows[chunk, 0])
            chunk_rows, chunk_weights = self.place([rows[chunk], weights[chunk]])
            return mix(self._xp, table, n_coordinates, chunk_rows, chunk_weights)

        return self._gather(len(rows), points)

    def _padded(self, part: slice) -> np.ndarray:
        """Row numbers. The last is repeated to fill its chunk, as each new size has a cost."""
        if self._runtime.takes_any_rows:
            n_rows = part.stop - part.start
            size = round_up(n_rows, power_of_two(n_rows / _SIZES_PER_DOUBLING))
        else:
            size = round_up(self._calls.size, self._runtime.replicas)
        return np.minimum(part.start + np.arange(size), part.stop - 1)

    def _take(self, table: Tensors, rows: np.ndarray) -> list[Tensor]:
        """A copy, which a layer that works in place is free to change."""
        rows = self._as_table_array(rows)
        return [self._xp.take(leaf, rows) for leaf in table]

    def _gather(self, n_rows: int, points: Callable[[np.ndarray], Tensors]) -> np.ndarray:
        """The logits at what `points` gives for each chunk of the numbers below `n_rows`."""

        def forward(part: slice) -> np.ndarray:
            (logits,) = self.classifier.compiled_logits([], points(self._padded(part)))
            return to_numpy(logits)[: part.stop - part.start]

        head = self.classifier.head
        no_rows = np.empty((0, head.n_decisions, head.n_choices), "float32")
        return np.concatenate([no_rows, *self._calls.map(forward, n_rows)])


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
    """The largest power of two that does not exceed `most`, and at least 1."""
    return 1 << (max(1, int(most)).bit_length() - 1)


def predicted(logits: np.ndarray) -> np.ndarray:
    """The winning choice along the last axis, or −1 where the logits are not finite."""
    return np.where(np.isfinite(logits).all(axis=-1), logits.argmax(axis=-1), -1)


def require_finite(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise DivergedError
    return logits
