"""Runs a classifier's forward passes and searches on its device, in chunks of one size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from keras import ops

from keras_dbc.backends.base import Tensors, is_out_of_memory
from keras_dbc.classifier.logits import Classifier
from keras_dbc.data.convert import to_numpy
from keras_dbc.engine import bisection
from keras_dbc.utils.progress import Advance, unwatched

_T = TypeVar("_T")
_CPU_CHUNK_BYTES = 2**24  # of activations: about what a CPU's cache holds
_ACCELERATOR_CHUNK_BYTES = 2**30
_QUEUE_LOGITS = 2**22
_MAX_QUEUE = 2**17
_MIN_SLOTS, _USUAL_SLOTS, _MAX_SLOTS = 4, 256, 8192
_SEGMENTS_PER_SLOT = 8  # with fewer, many slots would idle while the last segments finish
_CHEAP_CALL_VALUES, _MAX_CHEAP_ROWS = 2**19, 1024  # activations that cost less than a call does
_MAX_TURNS = 128  # segments per slot in one call, which cannot be interrupted or report progress


@dataclass(frozen=True)
class Segments:
    """Segments from a row of a table to the midpoint of two rows, which may be the same."""

    rows: np.ndarray  # (n, 3)
    classes: np.ndarray  # (n,) predicted at the end and not at the start
    logits_a: np.ndarray  # (n, K) as `deciding` gives them
    logits_b: np.ndarray  # (n, K)


class Engine:
    """A classifier, compiled. A table is a list of device tensors that share their first axis.

    Args:
        classifier: The model.
        n_segments: The most that one search is given. It sizes the queue.
        method: One of `bisection.METHODS`.
    """

    def __init__(self, classifier: Classifier, n_segments: int, method: str) -> None:
        self.classifier, self.method = classifier, method
        self._runtime = runtime = classifier.caller.runtime
        budget = _ACCELERATOR_CHUNK_BYTES if runtime.on_accelerator else _CPU_CHUNK_BYTES
        # Each step reads all the weights, so wide layers need enough rows to pay for that.
        budget = max(budget * runtime.call_cost, 4 * classifier.caller.model.count_params())
        share = -(-n_segments // runtime.replicas)
        wanted = np.clip(share // _SEGMENTS_PER_SLOT, _USUAL_SLOTS, _MAX_SLOTS)
        slots = max(_MIN_SLOTS, min(budget // (4 * classifier.values_per_row), int(wanted)))
        self._slots = _power_of_two(slots)
        self._queue_size = max(
            1, min(share, _MAX_QUEUE, _QUEUE_LOGITS // classifier.head.n_classes)
        )
        self.memory_share = 1.0
        self._compile()

    @property
    def chunk(self) -> int:
        """Rows per forward pass, over all replicas."""
        cheap = _CHEAP_CALL_VALUES * self.memory_share / self.classifier.values_per_row
        return max(self._slots, _power_of_two(min(cheap, _MAX_CHEAP_ROWS))) * self._runtime.replicas

    def _compile(self) -> None:
        # No closure holds `self`, so that an engine's tables are freed as soon as it is dropped.
        classifier, slots, method = self.classifier, self._slots, self.method

        def search(table: Tensors, queue: Tensors) -> Tensors:
            def logits_at(rows: Any, weights: Any) -> Any:
                n_coordinates = classifier.space.n_coordinates
                return classifier.logits(bisection.mix(table, n_coordinates, rows, weights))

            return [bisection.find_crossings(logits_at, bisection.Queue(*queue), slots, method)]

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

    def place(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        """Move rows of the model's inputs to the device."""
        return [self._runtime.place(leaf) for leaf in self.classifier.prepare(inputs)]

    def encode(self, inputs: Tensors) -> list[Any]:
        """A table of inputs as a table of points."""
        if not self.classifier.space.cuts:
            return list(inputs)
        n_rows = inputs[0].shape[0]
        chunks = [self._encode([], _cut(inputs, rows)) for rows in self._chunks(n_rows)]
        return [ops.concatenate(parts)[:n_rows] for parts in zip(*chunks, strict=True)]

    def logits(self, table: Tensors, n_rows: int) -> np.ndarray:
        """(n, decisions, choices) logits at the table's first rows."""
        return self._gather(n_rows, lambda rows: _cut(table, rows))

    def logits_of(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The logits at rows of inputs that are needed only once."""
        return self.run(lambda: self.logits(self.encode(self.place(inputs)), len(inputs[0])))

    def mixed_logits(self, table: Tensors, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The logits at weighted sums of three rows each."""
        n_coordinates = self.classifier.space.n_coordinates

        def points(chunk: np.ndarray) -> Tensors:
            recipe = rows[chunk].astype("int32"), weights[chunk].astype("float32")
            return bisection.mix(table, n_coordinates, *map(self._runtime.place, recipe))

        return self._gather(len(rows), points)

    def _chunks(self, n_rows: int) -> Iterator[np.ndarray]:
        for start in range(0, n_rows, self.chunk):
            yield np.arange(start, start + self.chunk, dtype="int32").clip(max=n_rows - 1)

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
        self,
        table: Tensors,
        segments: Segments,
        advance: Advance = unwatched,
    ) -> np.ndarray:
        """Each segment's crossing."""
        n, replicas = len(segments.rows), self._runtime.replicas
        size = min(self._queue_size, _MAX_TURNS * self._slots)
        crossings = np.empty(n)
        for start in range(0, n, replicas * size):
            # Deal the segments out in turn, so that the replicas finish together.
            ids = start + np.arange(replicas * size).reshape(size, replicas).T
            real = ids < n
            padded = ids.clip(max=n - 1).ravel()
            queue = [
                real.sum(axis=1).astype("int32"),
                segments.rows[padded].astype("int32"),
                segments.classes[padded].astype("int32"),
                segments.logits_a[padded],
                segments.logits_b[padded],
            ]
            crossings[ids[real]] = to_numpy(self._search(table, queue)[0])[real.ravel()]
            advance(real.sum() / n)
        return crossings


def _power_of_two(most: float) -> int:
    return 1 << (max(1, int(most)).bit_length() - 1)


def _cut(table: Tensors, rows: np.ndarray) -> list[Any]:
    """A chunk of consecutive rows. Only the last chunk, which repeats a row, needs a gather."""
    if rows[-1] - rows[0] == len(rows) - 1:
        return [_copy_rows(leaf, int(rows[0]), len(rows)) for leaf in table]
    indices = ops.convert_to_tensor(rows)
    return [ops.take(leaf, indices, 0) for leaf in table]


def _copy_rows(leaf: Any, start: int, n_rows: int) -> Any:
    """On torch a slice is a view, which a layer that works in place would write through."""
    rest = tuple(leaf.shape[1:])
    return ops.copy(ops.slice(leaf, (start, *[0] * len(rest)), (n_rows, *rest)))


def predicted(logits: np.ndarray) -> np.ndarray:
    """The winning choice along the last axis, or −1 where the logits are not finite."""
    return np.where(np.isfinite(logits).all(axis=-1), logits.argmax(axis=-1), -1)


def deciding(logits: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The logits of each of `rows` in the decision that its entry of `classes` takes part in."""
    return logits[rows, classes // logits.shape[2]]


def is_inside(logits: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Whether each of `rows` is predicted as its entry of `classes`."""
    return predicted(logits)[rows, classes // logits.shape[2]] == classes % logits.shape[2]
