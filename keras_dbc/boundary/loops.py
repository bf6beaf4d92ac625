"""Two loops around `brackets.step`, which find the same crossings.

On a CPU, NumPy keeps the books, so that only the model is compiled. On an accelerator the whole
loop stays on the device, where a step need not wait for the host.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_dbc.backends.arrays import HOST, Arrays, Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.boundary.brackets import (
    Brackets,
    Crossings,
    LogitsAt,
    crossings_in,
    is_closed,
    step,
)
from keras_dbc.models.engine import Engine, mix, power_of_two
from keras_dbc.models.logits import Classifier
from keras_dbc.models.options import METHODS
from keras_dbc.utils.budget import BUDGET, Chunks
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.progress import Advance, unwatched

_MIN_SLOTS = 4


class Segments(NamedTuple):
    """Segments from a row of a table to the midpoint of two rows, which may be the same."""

    rows: np.ndarray  # (n, 3)
    classes: np.ndarray  # (n,) predicted at the end and not at the start
    at_start: np.ndarray  # (n, K) the logits of the decision that the class takes part in
    at_end: np.ndarray  # (n, K)

    def take(self, which: np.ndarray | slice) -> "Segments":
        return Segments(*(field[which] for field in self))


class Solver:
    """Searches many segments at once.

    Args:
        classifier: The model.
        n_segments: The most that one search is given. It sizes the queue.
        method: One of `METHODS`.
    """

    def __init__(self, classifier: Classifier, n_segments: int, method: str = METHODS[0]) -> None:
        self.engine = Engine(classifier, n_segments)
        self._method = method
        runtime = classifier.caller.runtime
        self._runtime = runtime
        per_replica = math.ceil(n_segments / runtime.replicas)
        affordable_slots = min(self.engine.fitting_rows, BUDGET.slots(per_replica))
        max_slots = power_of_two(max(_MIN_SLOTS, affordable_slots))
        max_queue = max(1, min(per_replica, BUDGET.queue(max_slots, classifier.head.n_classes)))
        self._queues = Chunks(max_queue * runtime.replicas)
        xp = runtime.arrays

        # No closure holds `self`, so that its tables are freed as soon as it is dropped.
        def search(table: Tensors, queue: Tensors) -> Tensors:
            def logits_at(rows: Tensor, weights: Tensor) -> Tensor:
                n_coordinates = classifier.space.n_coordinates
                return classifier.logits(mix(xp, table, n_coordinates, rows, weights))

            count, *segments = queue
            # When memory runs out the queue is halved, and the slots shrink with it.
            n_slots = max(1, max_slots * segments[0].shape[0] // max_queue)
            brackets = Brackets.whole(xp, *segments)
            return list(on_device(xp, logits_at, brackets, count, n_slots, method))

        self._compiled_search = runtime.compile(search)

    def solve(self, table: Tensors, segments: Segments, advance: Advance = unwatched) -> Crossings:
        """The crossing of each segment. One that many sets share is searched only once."""
        starts, ends, other_ends = segments.rows.T
        n_rows = table[0].shape[0]
        keys = (segments.classes * n_rows + starts) * n_rows + ends
        to_midpoint = np.flatnonzero(ends != other_ends)
        keys[to_midpoint] = -1 - to_midpoint  # Each segment to a midpoint counts as distinct.
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        found = self._solve_each(table, segments.take(first), advance)
        return Crossings(found.t[inverse], found.rivals[inverse])

    def _solve_each(self, table: Tensors, segments: Segments, advance: Advance) -> Crossings:
        n_segments = len(segments.rows)
        found = Crossings(np.empty(n_segments), np.empty(n_segments, int))
        loop = self._on_device if self._runtime.on_accelerator else self._on_host

        def solve_queue(part: slice) -> None:
            found.t[part], found.rivals[part] = loop(table, segments.take(part))
            advance((part.stop - part.start) / n_segments)

        list(self._queues.map(solve_queue, n_segments))
        return found

    def _on_host(self, table: Tensors, segments: Segments) -> Crossings:
        logits_at = functools.partial(self.engine.mixed_logits, table)
        return on_host(logits_at, Brackets.whole(HOST, *segments), self._method)

    def _on_device(self, table: Tensors, segments: Segments) -> Crossings:
        """Each replica gets a queue. Segments are dealt like cards, so that all finish together."""
        n_segments = len(segments.rows)
        replicas = self._runtime.replicas
        size = math.ceil(self._queues.size / replicas)
        dealt = np.arange(replicas * size).reshape(size, replicas).T
        counts = (dealt < n_segments).sum(axis=1)
        queues = segments.take(dealt.clip(max=n_segments - 1).ravel())

        def in_order(values: Tensor) -> np.ndarray:
            return to_numpy(values).reshape(replicas, size).T.ravel()[:n_segments]

        t, rivals = self._compiled_search(table, [counts, *queues])
        return Crossings(in_order(t), in_order(rivals))


def on_host(logits_at: LogitsAt, brackets: Brackets, method: str) -> Crossings:
    """Step all the open brackets together, until none is left."""
    n_segments = len(brackets.rows)
    found = Crossings(np.empty(n_segments), np.empty(n_segments, int))
    segments = np.arange(n_segments)
    with np.errstate(all="ignore"):  # `step` discards the parabolas that have no root.
        while len(segments):
            brackets = step(HOST, logits_at, brackets, method)
            closed = is_closed(brackets)
            if closed.any():
                done = np.flatnonzero(closed)
                t, rivals = crossings_in(HOST, brackets.take(HOST, done))
                found.t[segments[done]] = t
                found.rivals[segments[done]] = rivals
                still_open = np.flatnonzero(~closed)
                segments = segments[still_open]
                brackets = brackets.take(HOST, still_open)
    return found


def on_device(
    xp: Arrays, logits_at: LogitsAt, queue: Brackets, count: Tensor, n_slots: int, method: str
) -> Crossings:
    """The crossings of the first `count` segments of `queue`, and padding.

    Each slot holds one segment, and takes the next in the queue when its bracket has closed. So
    shapes never change, and no finished segment is evaluated again.
    """
    size = queue.rows.shape[0]
    first = ops.arange(n_slots, dtype=count.dtype)
    # Every slot writes in every step, so those with nothing to keep write past the queue's end.
    spare = xp.zeros_like(first) + size

    def start(segments: Tensor) -> Brackets:
        return queue.take(xp, xp.minimum(segments, spare - 1))

    def is_unfinished(t: Tensor, rivals: Tensor, segments: Tensor, *slots: Tensor) -> Tensor:
        return xp.any(segments < count)

    def step_slots(t: Tensor, rivals: Tensor, segments: Tensor, *slots: Tensor) -> Tensors:
        brackets = step(xp, logits_at, Brackets(*slots), method)
        closed = is_closed(brackets)
        found = crossings_in(xp, brackets)
        places = xp.where(closed & (segments < count), segments, spare)
        t = xp.put(t, places, found.t)
        rivals = xp.put(rivals, places, xp.cast(found.rivals, rivals.dtype))

        # The slots whose brackets have closed take the next segments of the queue.
        following = xp.amax(segments, 0) + xp.cumsum(xp.cast(closed, segments.dtype), 0)
        segments = xp.where(closed, following, segments)
        refilled = []
        for new, old in zip(start(segments), brackets, strict=True):
            is_replaced = closed[:, None] if len(old.shape) > 1 else closed
            refilled.append(xp.where(is_replaced, new, old))
        return t, rivals, segments, *refilled

    no_t = ops.zeros((size + 1,), "float32")
    no_rivals = ops.zeros((size + 1,), count.dtype)
    state = no_t, no_rivals, first, *start(first)
    t, rivals, *_ = ops.while_loop(is_unfinished, step_slots, state)
    return Crossings(t[:size], rivals[:size])
