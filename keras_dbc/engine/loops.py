"""Two loops around `bisection.step`, which find the same crossings.

On a CPU, NumPy keeps the books, so that only the model is compiled. On an accelerator the whole
loop stays on the device, where a step need not wait for the host.
"""

from typing import Any

import numpy as np
from keras import ops

from keras_dbc.backends.arrays import HOST, Arrays
from keras_dbc.engine.bisection import Brackets, LogitsAt, step


def on_host(logits_at: LogitsAt, brackets: Brackets, method: str) -> np.ndarray:
    """Step all the open brackets together, until none is left."""
    crossings = np.empty(len(brackets.rows))
    segments = np.arange(len(crossings))
    while len(segments):
        with np.errstate(all="ignore"):  # `step` discards the parabolas that have no root
            brackets, done, found = step(HOST, logits_at, brackets, method)
        crossings[segments[done]] = found[done]
        segments, brackets = segments[~done], brackets.take(HOST, np.flatnonzero(~done))
    return crossings


def on_device(
    xp: Arrays, logits_at: LogitsAt, queue: Brackets, count: Any, n_slots: int, method: str
) -> Any:
    """The crossings of the first `count` segments of `queue`, and padding.

    Each slot holds one segment, and takes the next in the queue when its bracket has closed. So
    shapes never change, and no finished segment is evaluated again.
    """
    size, first = queue.rows.shape[0], ops.arange(n_slots, dtype=count.dtype)
    spare = xp.zeros_like(first) + size  # the place of the crossings that are of no use

    def start(segments: Any) -> Brackets:
        return queue.take(xp, xp.minimum(segments, spare - 1))

    def is_unfinished(crossings: Any, segments: Any, *brackets: Any) -> Any:
        return xp.any(segments < count)

    def step_slots(crossings: Any, segments: Any, *brackets: Any) -> tuple[Any, ...]:
        slots, done, found = step(xp, logits_at, Brackets(*brackets), method)
        crossings = xp.put(crossings, xp.where(done & (segments < count), segments, spare), found)
        following = xp.amax(segments, 0) + xp.cumsum(xp.cast(done, segments.dtype), 0)
        segments = xp.where(done, following, segments)
        refilled = (
            xp.where(done[:, None] if len(old.shape) > 1 else done, new, old)
            for new, old in zip(start(segments), slots, strict=True)
        )
        return crossings, segments, *refilled

    state = (ops.zeros((size + 1,), "float32"), first, *start(first))
    return ops.while_loop(is_unfinished, step_slots, state)[0][:size]
