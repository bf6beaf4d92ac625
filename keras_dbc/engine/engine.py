"""Runs a classifier's forward passes and searches on its device, in chunks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_dbc.backends.arrays import HOST
from keras_dbc.backends.base import Tensors
from keras_dbc.classifier.inputs import as_fed
from keras_dbc.classifier.logits import Classifier
from keras_dbc.data.convert import to_numpy
from keras_dbc.engine import loops
from keras_dbc.engine.bisection import METHODS, Brackets, mix
from keras_dbc.utils.budget import BUDGET, Chunks
from keras_dbc.utils.progress import Advance, unwatched

_MIN_SLOTS = 4
_SIZES_PER_DOUBLING = 8  # of a short chunk, as CPU libraries keep a kernel for each size


class Segments(NamedTuple):
    """Segments from a row of a table to the midpoint of two rows, which may be the same."""

    rows: np.ndarray  # (n, 3)
    classes: np.ndarray  # (n,) predicted at the end and not at the start
    logits_a: np.ndarray  # (n, K) as `deciding` gives them
    logits_b: np.ndarray  # (n, K)


class Engine:
    """A classifier, compiled. A table is a list of arrays that share their first axis.

    On an accelerator they are its tensors, and on a CPU NumPy's.

    Args:
        classifier: The model.
        n_segments: The most that one search is given. It sizes the queue.
        method: One of `bisection.METHODS`.
    """

    def __init__(
        self, classifier: Classifier, n_segments: int = 1, method: str = METHODS[0]
    ) -> None:
        self.classifier, self.method = classifier, method
        self.measuring = classifier.caller.measuring  # every method but `logits_of` needs it
        self._runtime = runtime = classifier.caller.runtime
        self._xp = xp = runtime.arrays if runtime.on_accelerator else HOST
        depth = classifier.values_per_row / classifier.widest
        allowance = BUDGET.limit if runtime.on_accelerator else runtime.cpu_call_bytes(depth)
        # Each step reads all the weights, so wide layers need enough rows to pay for that.
        allowance = max(allowance, 4 * classifier.caller.model.count_params())
        fitting = allowance // (4 * classifier.values_per_row)
        share = -(-n_segments // runtime.replicas)
        slots = _power_of_two(max(_MIN_SLOTS, min(fitting, BUDGET.slots(share))))
        point_size = classifier.values_per_point if runtime.takes_any_rows else None
        rows = min(fitting, BUDGET.call_rows(classifier.values_per_row, point_size))
        self._calls = Chunks(max(slots, _power_of_two(rows)) * runtime.replicas)
        longest = max(1, min(share, BUDGET.queue(slots, classifier.head.n_classes)))
        self._queues = Chunks(longest * runtime.replicas)

        # No closure holds `self`, so that an engine's tables are freed as soon as it is dropped.
        def search(table: Tensors, queue: Tensors) -> Tensors:
            def logits_at(rows: Any, weights: Any) -> Any:
                n_coordinates = classifier.space.n_coordinates
                return classifier.logits(mix(xp, table, n_coordinates, rows, weights))

            count, *segments = queue
            n_slots = max(1, slots * segments[0].shape[0] // longest)  # halved as the queue is
            brackets = Brackets.whole(xp, *segments)
            return [loops.on_device(xp, logits_at, brackets, count, n_slots, method)]

        self._search = runtime.compile(search)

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
        table = self.place(as_fed(inputs, self.classifier.inputs))
        if not self.classifier.space.steps:
            return table

        def encode(part: slice) -> list[Any]:
            points = self.classifier.compiled_points([], self._take(table, self._padded(part)))
            return [leaf[: part.stop - part.start] for leaf in self.place(points)]

        chunks = self._calls.map(encode, len(inputs[0]))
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
            multiple = _power_of_two(size / _SIZES_PER_DOUBLING)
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

    def search(
        self, table: Tensors, segments: Segments, advance: Advance = unwatched
    ) -> np.ndarray:
        """Each segment's crossing."""
        n, search = len(segments.rows), self._on_host if self._xp is HOST else self._on_device

        def search_queue(part: slice) -> np.ndarray:
            crossings = search(table, Segments(*(field[part] for field in segments)))
            advance(len(crossings) / n)
            return crossings

        return np.concatenate([np.empty(0), *self._queues.map(search_queue, n)])

    def _on_host(self, table: Tensors, segments: Segments) -> np.ndarray:
        logits_at = functools.partial(self.mixed_logits, table)
        return loops.on_host(logits_at, Brackets.whole(HOST, *segments), self.method)

    def _on_device(self, table: Tensors, segments: Segments) -> np.ndarray:
        """Each replica gets a queue. Segments are dealt in turn, so that all finish together."""
        n, replicas = len(segments.rows), self._runtime.replicas
        size = -(-self._queues.size // replicas)
        ids = np.arange(replicas * size).reshape(size, replicas).T
        queue = [(ids < n).sum(axis=1), *(field[ids.clip(max=n - 1).ravel()] for field in segments)]
        return to_numpy(self._search(table, queue)[0]).reshape(replicas, size).T.ravel()[:n]


def _power_of_two(most: float) -> int:
    return 1 << (max(1, int(most)).bit_length() - 1)


def predicted(logits: np.ndarray) -> np.ndarray:
    """The winning choice along the last axis, or −1 where the logits are not finite."""
    return np.where(np.isfinite(logits).all(axis=-1), logits.argmax(axis=-1), -1)


def deciding(logits: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The logits of each of `rows` in the decision that its entry of `classes` takes part in."""
    return logits[rows, classes // logits.shape[2]]


def is_inside(logits: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Whether each of `rows` is predicted as its entry of `classes`."""
    return predicted(logits)[rows, classes // logits.shape[2]] == classes % logits.shape[2]
