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
    BISECTION,
    INTERPOLATION,
    TOLERANCE,
    Brackets,
    Crossings,
    LogitsAt,
    crossings_in,
    is_closed,
    step,
)
from keras_dbc.models.engine import Engine, mix, power_of_two, require_finite
from keras_dbc.models.logits import Classifier
from keras_dbc.utils.budget import BUDGET, Chunks
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.progress import Advance, unwatched

_MIN_SLOTS = 4


class Segments(NamedTuple):
    """Segments from a row of a table to the midpoint of two rows, which may be the same."""

    rows: np.ndarray  # (n, 3)
    classes: np.ndarray  # (n,) predicted at `high` and not at `low`
    at_low: np.ndarray  # (n, K) the logits of the decision that the class takes part in
    at_high: np.ndarray  # (n, K)
    guess: np.ndarray  # (n,) the t at which the search starts
    slope: np.ndarray  # (n,) what the margin is expected to have there, or 0
    low: np.ndarray  # (n,) the crossing is sought from this t
    high: np.ndarray  # (n,) up to this one

    def take(self, which: np.ndarray | slice) -> "Segments":
        return Segments(*(field[which] for field in self))


class Solver:
    """Searches many segments at once.

    Args:
        classifier: The model.
        n_segments: The most that one search is given. It sizes the queue.
        method: One of those in `brackets.py`.
    """

    def __init__(
        self, classifier: Classifier, n_segments: int, method: str = INTERPOLATION
    ) -> None:
        self.engine = Engine(classifier, n_segments)
        self._method = method
        runtime = classifier.caller.runtime
        self._runtime = runtime
        per_replica = math.ceil(n_segments / runtime.replicas)
        affordable_slots = min(self.engine.fitting_rows, BUDGET.slots(per_replica))
        max_slots = power_of_two(max(_MIN_SLOTS, affordable_slots))
        max_queue = max(1, min(per_replica, BUDGET.queue(max_slots, classifier.head.n_classes)))
        if not runtime.on_accelerator:
            max_queue = min(max_queue, BUDGET.host_queue(classifier.head.n_classes))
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
            brackets = Brackets.initial(xp, *segments)
            return list(on_device(xp, logits_at, brackets, count, n_slots, method))

        self._compiled_search = runtime.compile(search)

    def solve(
        self, table: Tensors, segments: Segments, advance: Advance = unwatched, halves: bool = False
    ) -> Crossings:
        """The crossing of each segment. One that many sets share is searched only once.

        With `halves` it looks at the middle first. Of several crossings, it then finds one in the
        same half as bisection does.
        """
        starts, ends, other_ends = segments.rows.T
        n_rows = table[0].shape[0]
        keys = (segments.classes * n_rows + starts) * n_rows + ends
        to_midpoint = np.flatnonzero(ends != other_ends)
        keys[to_midpoint] = -1 - to_midpoint  # Each segment to a midpoint counts as distinct.
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        has_masks = len(table) > self.engine.classifier.space.n_coordinates
        loop = self._on_device if self._runtime.on_accelerator else self._on_host
        found = Crossings.blank(len(first))

        def solve_queue(part: slice) -> None:
            queue = segments.take(first[part])
            if (halves or has_masks) and self._method != BISECTION:
                self._narrow(table, queue, 0.5)
                if has_masks:  # They jump half way, and no slope may be read across that.
                    self._narrow(table, queue, 0.5 + TOLERANCE)
            found.put(part, loop(table, queue))
            advance(len(queue.rows) / len(first))

        list(self._queues.map(solve_queue, len(first)))
        return found.take(inverse)

    def logits_at(self, table: Tensors, segments: Segments, t: float) -> np.ndarray:
        """(n, K) those of each segment's own decision."""
        weights = np.tile([1 - t, t / 2, t / 2], (len(segments.rows), 1))
        logits = require_finite(self.engine.mixed_logits(table, segments.rows, weights))
        return logits[np.arange(len(logits)), segments.classes // logits.shape[2]]

    def _narrow(self, table: Tensors, segments: Segments, t: float) -> None:
        """Move an end to `t`, in each bracket that holds it."""
        held = np.flatnonzero((segments.low < t) & (t < segments.high))
        at_t = self.logits_at(table, segments.take(held), t)
        is_inside = at_t.argmax(axis=1) == segments.classes[held] % at_t.shape[1]
        segments.high[held[is_inside]] = t
        segments.at_high[held[is_inside]] = at_t[is_inside]
        segments.low[held[~is_inside]] = t
        segments.at_low[held[~is_inside]] = at_t[~is_inside]

    def _on_host(self, table: Tensors, segments: Segments) -> Crossings:
        logits_at = functools.partial(self.engine.mixed_logits, table)
        return on_host(logits_at, Brackets.initial(HOST, *segments), self._method)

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

        return Crossings(*map(in_order, self._compiled_search(table, [counts, *queues])))


def on_host(logits_at: LogitsAt, brackets: Brackets, method: str) -> Crossings:
    """Step all the open brackets together, until none is left."""
    n_segments = len(brackets.rows)
    found = Crossings.blank(n_segments)
    segments = np.arange(n_segments)
    with np.errstate(all="ignore"):  # `step` discards the parabolas that have no root.
        while len(segments):
            brackets = step(HOST, logits_at, brackets, method)
            closed = is_closed(brackets)
            if closed.any():
                done = np.flatnonzero(closed)
                found.put(segments[done], crossings_in(HOST, brackets.take(HOST, done)))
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

    def is_unfinished(segments: Tensor, *rest: Tensor) -> Tensor:
        return xp.any(segments < count)

    def step_slots(
        segments: Tensor, t: Tensor, rivals: Tensor, slopes: Tensor, *slots: Tensor
    ) -> Tensors:
        brackets = step(xp, logits_at, Brackets(*slots), method)
        closed = is_closed(brackets)
        found = crossings_in(xp, brackets)
        indices = xp.where(closed & (segments < count), segments, spare)
        t = xp.put(t, indices, found.t)
        rivals = xp.put(rivals, indices, xp.cast(found.rivals, rivals.dtype))
        slopes = xp.put(slopes, indices, found.slopes)

        # The slots whose brackets have closed take the next segments of the queue.
        following = xp.amax(segments, 0) + xp.cumsum(xp.cast(closed, segments.dtype), 0)
        segments = xp.where(closed, following, segments)
        refilled = []
        for new, old in zip(start(segments), brackets, strict=True):
            is_replaced = closed[:, None] if len(old.shape) > 1 else closed
            refilled.append(xp.where(is_replaced, new, old))
        return segments, t, rivals, slopes, *refilled

    no_t = ops.zeros((size + 1,), "float32")
    no_rivals = ops.zeros((size + 1,), count.dtype)
    no_slopes = ops.zeros((size + 1,), "float32")
    state = first, no_t, no_rivals, no_slopes, *start(first)
    _, t, rivals, slopes, *_ = ops.while_loop(is_unfinished, step_slots, state)
    return Crossings(t[:size], rivals[:size], slopes[:size])
