"""One step of the search for where segments cross the boundary, in any library's arrays.

Each segment has a bracket around its crossing, and each step costs one forward pass.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras_dbc.backends.arrays import Arrays

HALVINGS = 8
TOLERANCE = 2.0**-HALVINGS
METHODS = ("interpolation", "bisection")
_SPARE_STEPS = 5  # how many more steps than bisection the interpolating search may take
_ROUNDING = 1.0001  # a bracket of exactly the tolerance may be a little wider in float32
_TINY = 1e-30

LogitsAt = Callable[[Any, Any], Any]
"""Gives (B, decisions, K) logits at the points that `mix` makes of `(rows, weights)`."""


class Brackets(NamedTuple):
    """B segments, each from outside a class into it, and what is known of their crossings.

    A margin is the class's logit less each of the K logits in its decision.
    """

    rows: Any  # (B, 3): t runs from the first row to the midpoint of the other two
    decision: Any
    choice: Any  # the class's place in its decision
    reach: Any  # the widest that the bracket may be after its next step
    low: Any  # t outside the class
    high: Any  # t inside it
    third: Any  # the end that was last replaced, or −1 before the first step
    margins_low: Any  # (B, K)
    margins_high: Any
    margins_third: Any

    @classmethod
    def whole(cls, xp: Arrays, rows: Any, classes: Any, at_start: Any, at_end: Any) -> "Brackets":
        """Brackets from t = 0 to 1, given the (B, K) logits there."""
        decision, choice = classes // at_start.shape[1], classes % at_start.shape[1]
        low, high = (_margins(xp, logits, choice) for logits in (at_start, at_end))
        zero, reach = xp.zeros_like(low[:, 0]), 2.0 ** (_SPARE_STEPS - 1)
        return cls(rows, decision, choice, zero + reach, zero, zero + 1, zero - 1, low, high, low)

    def take(self, xp: Arrays, which: Any) -> "Brackets":
        return Brackets(*(xp.take(field, which) for field in self))


def mix(xp: Arrays, table: Sequence[Any], n_coordinates: int, rows: Any, weights: Any) -> list[Any]:
    """The points Σ weights[i, j] · table[rows[i, j]], for (B, 3) rows and weights."""
    points = [xp.weighted_sums(leaf, rows, weights) for leaf in table[:n_coordinates]]
    if len(table) > n_coordinates:
        end = xp.where(weights[:, 1] >= weights[:, 2], rows[:, 1], rows[:, 2])
        nearest = xp.where(weights[:, 0] >= 0.5, rows[:, 0], end)
        points += [xp.take(leaf, nearest) for leaf in table[n_coordinates:]]
    return points


def step(xp: Arrays, logits_at: LogitsAt, s: Brackets, method: str) -> tuple[Brackets, Any, Any]:
    """The narrowed brackets, whether each is done, and its crossing.

    A done crossing is within `TOLERANCE` of a true one, or NaN where the model gave NaN.
    """
    t = _next_point(xp, s) if method == "interpolation" else (s.low + s.high) / 2
    logits = xp.pick(logits_at(s.rows, xp.stack([1 - t, t / 2, t / 2], 1)), s.decision)
    margins = _margins(xp, logits, s.choice)
    s = _narrow(xp, s, t, margins, xp.argmax(logits, 1) == s.choice)
    width, failed = s.high - s.low, ~xp.isfinite(xp.sum(margins, 1))
    crossing = s.low + width * xp.amax(_secant(xp, s), 1)
    done = (width <= TOLERANCE * _ROUNDING) | failed
    return s, done, xp.where(failed, t + float("nan"), crossing)


def _margins(xp: Arrays, logits: Any, choice: Any) -> Any:
    return xp.pick(logits, choice)[:, None] - logits


def _narrow(xp: Arrays, s: Brackets, t: Any, margins: Any, inside: Any) -> Brackets:
    """Move one end of each bracket to t. The end that it replaces becomes the third point."""
    wide = inside[:, None]
    return s._replace(
        reach=s.reach / 2,
        low=xp.where(inside, s.low, t),
        high=xp.where(inside, t, s.high),
        third=xp.where(inside, s.high, s.low),
        margins_low=xp.where(wide, s.margins_low, margins),
        margins_high=xp.where(wide, margins, s.margins_high),
        margins_third=xp.where(wide, s.margins_high, s.margins_low),
    )


def _secant(xp: Arrays, s: Brackets) -> Any:
    """(B, K) the share of the bracket at which the class overtakes each rival, if linear.

    The largest is the crossing. Taken rival by rival, it is exact for a linear model even where
    the runner-up changes inside the bracket.
    """
    zero = xp.zeros_like(s.margins_low)
    behind, ahead = xp.maximum(-s.margins_low, zero), xp.maximum(s.margins_high, zero)
    return behind / (behind + ahead + _TINY)


def _next_point(xp: Arrays, s: Brackets) -> Any:
    """The root of a parabola through three points (Muller), kept safe as in the ITP method."""
    width, rival = s.high - s.low, xp.argmax(_secant(xp, s), 1)
    a, b, c = (xp.pick(m, rival) for m in (s.margins_low, s.margins_high, s.margins_third))
    u = (s.third - s.low) / width
    curvature = ((c - a) / u - (b - a)) / (u - 1)
    slope = b - a - curvature
    root = -2 * a / (slope + xp.sqrt(abs(slope * slope - 4 * curvature * a)))
    usable = (root >= 0) & (root <= 1) & (s.third >= 0)
    t = s.low + xp.where(usable, width * root, width / 2)
    # Stay a full tolerance from both ends, so that a good estimate closes the bracket next.
    t = xp.minimum(xp.maximum(t, s.low + TOLERANCE), s.high - TOLERANCE)
    # Leave a bracket that halving could still close in the steps that remain.
    return xp.minimum(xp.maximum(t, s.high - s.reach), s.low + s.reach)
