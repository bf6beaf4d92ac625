"""Runs a classifier's forward passes and searches on its device, in chunks of one size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from keras import ops

from keras_dbc.backends.base import Tensors, is_out_of_memory
from keras_dbc.classifier import Classifier
from keras_dbc.data.columns import to_numpy
from keras_dbc.engine import bisection

_T = TypeVar("_T")
_CPU_CHUNK_BYTES = 2**24  # of activations: about what a CPU's cache holds
_ACCELERATOR_CHUNK_BYTES = 2**30
_QUEUE_LOGITS = 2**22
_MAX_QUEUE = 2**17


@dataclass(frozen=True)
class Segments:
    """Segments from a row of a table to the midpoint of two rows, which may be the same."""

    rows: np.ndarray  # (n, 3)
    classes: np.ndarray  # (n,) predicted at the end and not at the start
    logits_a: np.ndarray  # (n, K)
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
        self._runtime = runtime = classifier.runtime
        budget = _ACCELERATOR_CHUNK_BYTES if runtime.on_accelerator else _CPU_CHUNK_BYTES
        # Each step reads all the weights, so wide layers need enough rows to pay for that.
        budget = max(budget * runtime.call_cost, 4 * classifier.model.count_params())
        share = -(-n_segments // runtime.replicas)
        slots = min(budget // (4 * classifier.values_per_row), max(256, share // 8), 8192)
        self._slots = 1 << (max(4, slots).bit_length() - 1)
        self._queue_size = max(
            1, min(share, _MAX_QUEUE, _QUEUE_LOGITS // classifier.head.n_classes)
        )
        self.memory_share = 1.0
        self._compile()

    @property
    def chunk(self) -> int:
        """Rows per forward pass, over all replicas."""
        return self._slots * self._runtime.replicas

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

    def run(self, work: Callable[[], _T], on_shrink: Callable[[], None] = lambda: None) -> _T:
        """Do `work` with the model set up for measuring. Out of memory, shrink and try again."""
        while True:
            try:
                with self.classifier.measuring():
                    return work()
            except Exception as error:
                if not is_out_of_memory(error) or self._slots == 1:
                    raise
            self._slots = max(1, self._slots // 2)
            self.memory_share /= 2
            self._compile()
            on_shrink()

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
        """The logits at the table's first rows."""
        return self._gather(n_rows, lambda rows: _cut(table, rows))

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
        parts = [np.empty((0, self.classifier.head.n_classes), "float32")]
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
        advance: Callable[[float], None] = lambda share: None,
    ) -> np.ndarray:
        """Each segment's crossing. `advance` is told of each finished share of the work."""
        n, replicas = len(segments.rows), self._runtime.replicas
        # A call cannot be interrupted or report progress, so it gets a few hundred steps at most.
        size = min(self._queue_size, 128 * self._slots)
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
    """The class of each row of logits, or −1 where they are not finite."""
    return np.where(np.isfinite(logits).all(axis=-1), logits.argmax(axis=-1), -1)
