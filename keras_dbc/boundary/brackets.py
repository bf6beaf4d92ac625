"""One step of the search for where segments cross the boundary, in any library's arrays.

Each segment has a bracket around its crossing, and each step costs one forward pass.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

from keras_dbc.backends.arrays import Arrays, Tensor

HALVINGS = 8
TOLERANCE = 2.0**-HALVINGS
# The interpolating search may take this many more steps than bisection.
_SPARE_STEPS = 5
# A bracket of exactly the tolerance may be a little wider in float32.
_ROUNDING = 1.0001
_TINY = 1e-30

LogitsAt = Callable[[Tensor, Tensor], Tensor]
"""Gives (B, decisions, K) logits at the points that `engine.mix` makes of `(rows, weights)`."""


class Brackets(NamedTuple):
    """B segments, each from outside a class into it, and what is known of their crossings.

    A margin is the class's logit less each of the K logits in its decision.
    """

    rows: Tensor  # (B, 3): t runs from the first row to the midpoint of the other two
    decision: Tensor  # the decision that the class takes part in
    choice: Tensor  # the class's index among the choices of its decision
    reach: Tensor  # the widest that the bracket may be after its next step
    low: Tensor  # t outside the class
    high: Tensor  # t inside it
    third: Tensor  # the end that was last replaced, or −1 before the first step
    margins_low: Tensor  # (B, K)
    margins_high: Tensor
    margins_third: Tensor

    @classmethod
    def whole(
        cls, xp: Arrays, rows: Tensor, classes: Tensor, at_start: Tensor, at_end: Tensor
    ) -> Self:
        """Brackets from t = 0 to 1, given the (B, K) logits there."""
        n_choices = at_start.shape[1]
        choice = classes % n_choices
        margins_low = _margins(xp, at_start, choice)
        zeros = xp.zeros_like(margins_low[:, 0])
        return cls(
            rows=rows,
            decision=classes // n_choices,
            choice=choice,
            reach=zeros + 2.0 ** (_SPARE_STEPS - 1),
            low=zeros,
            high=zeros + 1,
            third=zeros - 1,
            margins_low=margins_low,
            margins_high=_margins(xp, at_end, choice),
            margins_third=margins_low,
        )

    def take(self, xp: Arrays, which: Tensor) -> "Brackets":
        return Brackets(*(xp.take(field, which) for field in self))


class Crossings(NamedTuple):
    t: Tensor  # (B,) NaN where the model gave NaN
    rivals: Tensor  # (B,) the choice that wins just outside the class


def step(xp: Arrays, logits_at: LogitsAt, brackets: Brackets, method: str) -> Brackets:
    """Try one point in each bracket, and move an end there. The old end becomes the third point."""
    if method == "interpolation":
        t = _next_point(xp, brackets)
    else:
        t = (brackets.low + brackets.high) / 2
    weights = xp.stack([1 - t, t / 2, t / 2], 1)
    logits = xp.pick(logits_at(brackets.rows, weights), brackets.decision)
    margins = _margins(xp, logits, brackets.choice)
    # A bracket in which the model gives NaN gets NaN for an end, which closes it.
    t = xp.where(xp.isfinite(xp.sum(margins, 1)), t, t + float("nan"))
    is_inside = xp.argmax(logits, 1) == brackets.choice
    as_column = is_inside[:, None]
    return brackets._replace(
        reach=brackets.reach / 2,
        low=xp.where(is_inside, brackets.low, t),
        high=xp.where(is_inside, t, brackets.high),
        third=xp.where(is_inside, brackets.high, brackets.low),
        margins_low=xp.where(as_column, brackets.margins_low, margins),
        margins_high=xp.where(as_column, margins, brackets.margins_high),
        margins_third=xp.where(as_column, brackets.margins_high, brackets.margins_low),
    )


def is_closed(brackets: Brackets) -> Tensor:
    """Whether each bracket is within the tolerance, or has NaN for an end."""
    return ~(brackets.high - brackets.low > TOLERANCE * _ROUNDING)


def crossings_in(xp: Arrays, brackets: Brackets) -> Crossings:
    """Estimate the crossing in each bracket. In a closed one, the error is within `TOLERANCE`."""
    shares = _secant(xp, brackets)
    t = brackets.low + (brackets.high - brackets.low) * xp.amax(shares, 1)
    return Crossings(t, xp.argmax(shares, 1))


def _margins(xp: Arrays, logits: Tensor, choice: Tensor) -> Tensor:
    return xp.pick(logits, choice)[:, None] - logits


def _secant(xp: Arrays, brackets: Brackets) -> Tensor:
    """(B, K) the share of the bracket at which the class overtakes each rival, if linear.

    The largest is the crossing. Taken rival by rival, it is exact for a linear model even where
    the runner-up changes inside the bracket.
    """
    zeros = xp.zeros_like(brackets.margins_low)
    behind = xp.maximum(-brackets.margins_low, zeros)
    ahead = xp.maximum(brackets.margins_high, zeros)
    return behind / (behind + ahead + _TINY)


def _next_point(xp: Arrays, brackets: Brackets) -> Tensor:
    """The root of a parabola through three points (Muller), kept safe as in the ITP method."""
    low = brackets.low
    high = brackets.high
    width = high - low
    rival = xp.argmax(_secant(xp, brackets), 1)
    at_low = xp.pick(brackets.margins_low, rival)
    at_high = xp.pick(brackets.margins_high, rival)
    at_third = xp.pick(brackets.margins_third, rival)

    # The parabola is in units of the bracket, which runs from 0 to 1.
    third = (brackets.third - low) / width
    curvature = ((at_third - at_low) / third - (at_high - at_low)) / (third - 1)
    slope = at_high - at_low - curvature
    root = -2 * at_low / (slope + xp.sqrt(abs(slope * slope - 4 * curvature * at_low)))
    is_usable = (root >= 0) & (root <= 1) & (brackets.third >= 0)
    t = low + xp.where(is_usable, width * root, width / 2)

    # Stay a full tolerance from both ends, so that a good estimate closes the bracket next.
    t = xp.minimum(xp.maximum(t, low + TOLERANCE), high - TOLERANCE)
    # Leave a bracket that halving could still close in the steps that remain.
    return xp.minimum(xp.maximum(t, high - brackets.reach), low + brackets.reach)
