"""Where each segment crosses the boundary: one batched, bracketed search, in `keras.ops`.

A fixed number of slots each hold one segment. Every step costs one forward pass over the slots,
and a slot whose bracket has closed takes the next segment in the queue. So shapes never change,
memory is set by the number of slots, and no finished segment is evaluated again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras import ops

HALVINGS = 8
TOLERANCE = 2.0**-HALVINGS
METHODS = ("interpolation", "bisection")
_SPARE_STEPS = 5  # how many more steps than bisection the interpolating search may take
_ROUNDING = 1.0001  # a bracket of exactly the tolerance may be a little wider in float32


class Queue(NamedTuple):
    """S segments, of which the first `count` are real. Each runs from outside a class into it."""

    count: Any  # (1,)
    rows: Any  # (S, 3): from the first row to the midpoint of the other two
    classes: Any  # (S,)
    logits_a: Any  # (S, K) in the decision that holds the class
    logits_b: Any  # (S, K)


class _Slots(NamedTuple):
    """Each slot's bracket and its third point. A margin is the class's logit less each logit."""

    segment: Any
    steps: Any
    low: Any
    high: Any
    third: Any
    margins_low: Any
    margins_high: Any
    margins_third: Any


def mix(table: Sequence[Any], n_coordinates: int, rows: Any, weights: Any) -> list[Any]:
    """The points Σ weights[i, j] · table[rows[i, j]], for (B, 3) rows and weights."""
    points, sources = [], ops.unstack(rows, 3, axis=1)
    for leaf in table[:n_coordinates]:
        shape = (-1, 3) + (1,) * (len(leaf.shape) - 1)
        columns = ops.unstack(ops.reshape(ops.cast(weights, leaf.dtype), shape), 3, axis=1)
        a, b, c = (ops.take(leaf, r, 0) * w for r, w in zip(sources, columns, strict=True))
        points.append(a + b + c)
    if len(table) > n_coordinates:
        end = ops.where(weights[:, 1] >= weights[:, 2], sources[1], sources[2])
        nearest = ops.where(weights[:, 0] >= 0.5, sources[0], end)
        points += [ops.take(leaf, nearest, 0) for leaf in table[n_coordinates:]]
    return points


def find_crossings(
    logits_at: Callable[[Any, Any], Any], queue: Queue, n_slots: int, method: str
) -> Any:
    """(S,) each segment's t, within `TOLERANCE` of a crossing. NaN where the model gave NaN.

    `logits_at(rows, weights)` gives (B, decisions, K) logits at the points that `mix` makes.
    """
    size, n_classes = queue.logits_a.shape
    count, class_ids = queue.count[0], ops.arange(n_classes, dtype="int32")
    # Tracing a lookup is slow, so what is looked up together is stored together.
    targets = ops.concatenate([queue.rows, queue.classes[:, None]], axis=1)
    own = queue.classes[:, None] % n_classes == class_ids
    ends = ops.stack([_margins(logits, own) for logits in (queue.logits_a, queue.logits_b)], axis=1)
    zeros = ops.zeros((n_slots,), "float32")

    def lookup(values: Any, segment: Any) -> Any:
        return ops.take(values, segment % size, 0)

    def start(segment: Any) -> _Slots:
        low, high = ops.unstack(lookup(ends, segment), 2, axis=1)
        return _Slots(segment, zeros, zeros, zeros + 1, zeros - 1, low, high, low)

    def step(crossings: Any, n_started: Any, *state: Any) -> tuple[Any, ...]:
        slots = _Slots(*state)
        t = _next_point(slots) if method == "interpolation" else (slots.low + slots.high) / 2
        weights = ops.stack([1 - t, t / 2, t / 2], axis=1)
        target = lookup(targets, slots.segment)
        rows, wanted = target[:, :3], target[:, 3:]
        logits = _deciding(logits_at(rows, weights), wanted // n_classes)
        wanted = wanted % n_classes
        inside = ops.argmax(logits, axis=1) == wanted[:, 0]
        margins = _margins(logits, wanted == class_ids)
        slots = _narrow(slots, t, margins, inside)

        width, failed = slots.high - slots.low, ~ops.isfinite(ops.sum(margins, axis=1))
        done = (width <= TOLERANCE * _ROUNDING) | failed
        estimate = slots.low + width * ops.max(_secant(slots), axis=1)
        place = ops.where(done & (slots.segment < count), slots.segment, size)
        result = ops.where(failed, zeros + float("nan"), estimate)
        crossings = ops.scatter_update(crossings, place[:, None], result)

        freed = ops.cumsum(ops.cast(done, "int32"))
        slots = _select(done, start(n_started + freed - 1), slots)
        return crossings, n_started + freed[-1], *slots

    def unfinished(crossings: Any, n_started: Any, segment: Any, *state: Any) -> Any:
        return ops.min(segment) < count

    crossings = ops.zeros((size + 1,), "float32")  # the last entry takes the writes of no use
    first = start(ops.arange(n_slots, dtype="int32"))
    state = (crossings, ops.convert_to_tensor(n_slots, "int32"), *first)
    return ops.while_loop(unfinished, step, state)[0][:size]


def _deciding(logits: Any, decisions: Any) -> Any:
    """Each row's logits in its own decision."""
    if logits.shape[1] > 1:
        logits = ops.take_along_axis(logits, decisions[:, :, None], axis=1)
    return ops.squeeze(logits, 1)


def _margins(logits: Any, own: Any) -> Any:
    return ops.sum(logits * ops.cast(own, logits.dtype), axis=1, keepdims=True) - logits


def _select(condition: Any, chosen: _Slots, other: _Slots) -> _Slots:
    wide = condition[:, None]
    pairs = zip(chosen, other, strict=True)
    return _Slots(*(ops.where(wide if len(a.shape) == 2 else condition, a, b) for a, b in pairs))


def _narrow(s: _Slots, t: Any, margins: Any, inside: Any) -> _Slots:
    """Move one end of each bracket to t. The end that it replaces becomes the third point."""
    wide = inside[:, None]
    return _Slots(
        s.segment,
        s.steps + 1,
        ops.where(inside, s.low, t),
        ops.where(inside, t, s.high),
        ops.where(inside, s.high, s.low),
        ops.where(wide, s.margins_low, margins),
        ops.where(wide, margins, s.margins_high),
        ops.where(wide, s.margins_high, s.margins_low),
    )


def _secant(s: _Slots) -> Any:
    """(B, K) the share of the bracket at which the class overtakes each rival, if linear.

    The largest is the crossing. Taken rival by rival, it is exact for a linear model even where
    the runner-up changes inside the bracket.
    """
    behind = ops.relu(-s.margins_low)
    return behind / (behind + ops.relu(s.margins_high) + 1e-30)


def _next_point(s: _Slots) -> Any:
    """The root of a parabola through three points (Muller), kept safe as in the ITP method."""
    width, rival = s.high - s.low, ops.argmax(_secant(s), axis=1)
    rivals = ops.arange(s.margins_low.shape[1], dtype="int32")
    chosen = ops.cast(rival[:, None] == rivals, "float32")
    a, b, c = (
        ops.sum(m * chosen, axis=1) for m in (s.margins_low, s.margins_high, s.margins_third)
    )
    u = (s.third - s.low) / width
    curvature = ((c - a) / u - (b - a)) / (u - 1)
    slope = b - a - curvature
    root = -2 * a / (slope + ops.sqrt(ops.abs(slope * slope - 4 * curvature * a)))
    usable = (root >= 0) & (root <= 1) & (s.steps > 0)
    t = s.low + width * ops.where(usable, root, ops.full_like(root, 0.5))
    # Stay a full tolerance from both ends, so that a good estimate closes the bracket next.
    t = ops.minimum(ops.maximum(t, s.low + TOLERANCE), s.high - TOLERANCE)
    # Leave a bracket that halving could still close in the steps that remain.
    reach = ops.exp2(_SPARE_STEPS - 1 - s.steps)
    return ops.minimum(ops.maximum(t, s.high - reach), s.low + reach)
