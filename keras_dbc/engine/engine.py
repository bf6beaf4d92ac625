"""Runs a classifier's forward passes and searches on its device, in chunks."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keras_dbc.backends.arrays import HOST
from keras_dbc.backends.base import RECYCLED_BYTES, Tensors, is_out_of_memory
from keras_dbc.classifier.logits import Classifier
from keras_dbc.data.convert import to_numpy
from keras_dbc.engine import loops
from keras_dbc.engine.bisection import Brackets, mix
from keras_dbc.utils.progress import Advance, unwatched

_T = TypeVar("_T")
_ACCELERATOR_CHUNK_BYTES = 2**30  # of activations
_QUEUE_LOGITS = 2**22
_MAX_QUEUE = 2**17
_MIN_SLOTS, _USUAL_SLOTS, _MAX_SLOTS = 4, 256, 8192
_SEGMENTS_PER_SLOT = 8  # with fewer, many slots would idle while the last segments finish
_CHEAP_CALL_VALUES = 2**21  # activations that cost less than a call does
_MAX_PADDED_ROWS = 1024
_SIZES_PER_DOUBLING = 8  # of a short chunk, as CPU libraries keep a kernel for each size
_MAX_TURNS = 128  # segments per slot in one call, which cannot be interrupted or report progress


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

    def __init__(self, classifier: Classifier, n_segments: int, method: str) -> None:
        self.classifier, self.method = classifier, method
        self._runtime = runtime = classifier.caller.runtime
        self._xp = runtime.arrays if runtime.on_accelerator else HOST
        budget = _ACCELERATOR_CHUNK_BYTES if runtime.on_accelerator else runtime.cpu_chunk_bytes
        # Each step reads all the weights, so wide layers need enough rows to pay for that.
        budget = max(budget, 4 * classifier.caller.model.count_params())
        fitting = budget // (4 * classifier.values_per_row)
        share = -(-n_segments // runtime.replicas)
        wanted = np.clip(share // _SEGMENTS_PER_SLOT, _USUAL_SLOTS, _MAX_SLOTS)
        self._slots = _power_of_two(max(_MIN_SLOTS, min(fitting, wanted)))
        if runtime.takes_any_rows:
            most_points = RECYCLED_BYTES // (4 * classifier.values_per_point)
            self._rows = min(fitting, most_points, _MAX_SLOTS)
        else:  # every call is padded to a whole chunk
            self._rows = min(_CHEAP_CALL_VALUES // classifier.values_per_row, _MAX_PADDED_ROWS)
        self._queue_size = max(
            1, min(share, _MAX_QUEUE, _QUEUE_LOGITS // classifier.head.n_classes)
        )
        self.memory_share = 1.0
        self._compile()

    @property
    def chunk(self) -> int:
        """Rows per forward pass, over all replicas."""
        rows = max(self._slots, _power_of_two(self._rows * self.memory_share))
        return rows * self._runtime.replicas

    def _compile(self) -> None:
        # No closure holds `self`, so that an engine's tables are freed as soon as it is dropped.
        classifier, xp, slots, method = self.classifier, self._xp, self._slots, self.method

        def search(table: Tensors, queue: Tensors) -> Tensors:
            def logits_at(rows: Any, weights: Any) -> Any:
                n_coordinates = classifier.space.n_coordinates
                return classifier.logits(mix(xp, table, n_coordinates, rows, weights))

            count, *segments = queue
            brackets = Brackets.whole(xp, *segments)
            return [loops.on_device(xp, logits_at, brackets, count, slots, method)]

        self._search = self._runtime.compile(search)
        self._forward = self._runtime.compile(lambda _, point: [classifier.logits(point)])
        self._encode = self._runtime.compile(lambda _, inputs: classifier.encode(inputs))

    def run(self, work: Callable[[], _T]) -> _T:
        """Do `work` with the model set up for measuring. Out of memory, shrink and try again."""
        while True:
            try:
                with self.classifier.caller.measuring():
                    return work()
            except Exception as error:
                if not is_out_of_memory(error) or self._slots == 1:
                    raise
            self._slots = max(1, self._slots // 2)
            self.memory_share /= 2
            self._compile()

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
        table = self.place(self.classifier.prepare(inputs))
        if not self.classifier.space.cuts:
            return table
        n_rows = len(inputs[0])
        chunks = [self.place(self._encode([], self._take(table, r))) for r in self._chunks(n_rows)]
        return [self._xp.concatenate(parts, 0)[:n_rows] for parts in zip(*chunks, strict=True)]

    def logits(self, table: Tensors, n_rows: int) -> np.ndarray:
        """(n, decisions, choices) logits at the table's first rows."""
        return self._gather(n_rows, lambda rows: self._take(table, rows))

    def logits_of(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The logits at rows of inputs that are needed only once."""
        return self.run(lambda: self.logits(self.points(inputs), len(inputs[0])))

    def mixed_logits(self, table: Tensors, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The logits at weighted sums of three rows each."""
        n_coordinates, weights = self.classifier.space.n_coordinates, weights.astype("float32")

        def points(chunk: np.ndarray) -> Tensors:
            recipe = self.place([rows[chunk], weights[chunk]])
            return mix(self._xp, table, n_coordinates, *recipe)

        return self._gather(len(rows), points)

    def _chunks(self, n_rows: int) -> Iterator[np.ndarray]:
        """Row numbers. The last is repeated to fill its chunk, as each new size has a cost."""
        for start in range(0, n_rows, size := self.chunk):
            if (left := n_rows - start) < size and self._runtime.takes_any_rows:
                size = left + -left % _power_of_two(left / _SIZES_PER_DOUBLING)
            yield np.minimum(np.arange(start, start + size), n_rows - 1)

    def _take(self, table: Tensors, rows: np.ndarray) -> list[Any]:
        """A copy, which a layer that works in place is free to change."""
        rows = self._own(rows)
        return [self._xp.take(leaf, rows) for leaf in table]

    def _gather(self, n_rows: int, points: Callable[[np.ndarray], Tensors]) -> np.ndarray:
        head = self.classifier.head
        parts = [np.empty((0, head.n_decisions, head.n_choices), "float32")]
        pending: list[Any] = []
        for chunk in self._chunks(n_rows):
            pending.append(self._forward([], points(chunk))[0])
            if len(pending) > 1:  # stay one chunk ahead of the device, and no further
                parts.append(to_numpy(pending.pop(0)))
        return np.concatenate([*parts, *map(to_numpy, pending)])[:n_rows]

    def search(
        self, table: Tensors, segments: Segments, advance: Advance = unwatched
    ) -> np.ndarray:
        """Each segment's crossing."""
        n, search = len(segments.rows), self._on_host if self._xp is HOST else self._on_device
        size = min(self._queue_size, _MAX_TURNS * self._slots)
        crossings = np.empty(n)
        for start in range(0, n, size * self._runtime.replicas):
            part = slice(start, start + size * self._runtime.replicas)
            crossings[part] = search(table, Segments(*(field[part] for field in segments)), size)
            advance(len(crossings[part]) / n)
        return crossings

    def _on_host(self, table: Tensors, segments: Segments, size: int) -> np.ndarray:
        logits_at = functools.partial(self.mixed_logits, table)
        return loops.on_host(logits_at, Brackets.whole(HOST, *segments), self.method)

    def _on_device(self, table: Tensors, segments: Segments, size: int) -> np.ndarray:
        """Each replica gets a queue of `size`. They are dealt in turn, to finish together."""
        n, replicas = len(segments.rows), self._runtime.replicas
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
