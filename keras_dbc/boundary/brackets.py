"""One step of the search for where segments cross the boundary, in any library's arrays.

Each segment has a bracket around its crossing and a guess inside it. A step costs one forward pass.
The methods differ in the point that they try, and in when they end:

- `BISECTION` tries the middle, until the bracket is within the tolerance.
- `BRACKETING` tries the guess, until the same.
- `INTERPOLATION` also ends when a step moves the guess by less than the tolerance.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from keras_dbc.backends.arrays import HOST, Arrays, Tensor

INTERPOLATION = "interpolation"
BRACKETING = "bracketing"
BISECTION = "bisection"

HALVINGS = 8
TOLERANCE = 2.0**-HALVINGS
# The interpolating search may take this many more steps than bisection.
_SPARE_STEPS = 5
_FIRST_REACH = 2.0 ** (_SPARE_STEPS - 1)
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
    margins_low: Tensor  # (B, K)
    margins_high: Tensor
    guess: Tensor  # of the crossing
    slope: Tensor  # of the deciding margin there, or 0 if it is unknown
    move: Tensor  # of the guess in the last step, or 1 if that says nothing of its error

    @classmethod
    def initial(
        cls,
        xp: Arrays,
        rows: Tensor,
        classes: Tensor,
        at_start: Tensor,
        at_end: Tensor,
        guess: Tensor,
        slope: Tensor,
        low: Tensor,
        high: Tensor,
    ) -> Self:
        """Brackets from `low` to `high`, given the (B, K) logits there."""
        n_choices = at_start.shape[1]
        choice = classes % n_choices
        zeros = xp.zeros_like(guess)
        return cls(
            rows=rows,
            decision=classes // n_choices,
            choice=choice,
            reach=zeros + _FIRST_REACH,
            low=low,
            high=high,
            margins_low=_margins(xp, at_start, choice),
            margins_high=_margins(xp, at_end, choice),
            guess=guess,
            slope=slope,
            move=zeros + 1,
        )

    def take(self, xp: Arrays, which: Tensor) -> "Brackets":
        return Brackets(*(xp.take(field, which) for field in self))


class Crossings(NamedTuple):
    t: Tensor  # (B,) NaN where the model gave NaN
    rivals: Tensor  # (B,) the choice that wins just outside the class
    slopes: Tensor  # (B,) of the margin over that choice, or 0 if it is unknown

    @classmethod
    def blank(cls, n_segments: int) -> Self:
        """On the host, as are the other two methods."""
        return cls(np.empty(n_segments), np.empty(n_segments, int), np.empty(n_segments))

    def take(self, which: np.ndarray) -> "Crossings":
        return Crossings(*(field[which] for field in self))

    def put(self, which: np.ndarray | slice, new: "Crossings") -> None:
        for field, values in zip(self, new, strict=True):
            field[which] = values


def if_linear(at_start: np.ndarray, at_end: np.ndarray, classes: np.ndarray) -> Crossings:
    """The crossings of a model whose (B, K) logits are linear between the segments' ends."""
    choice = classes % at_start.shape[1]
    margins_low = _margins(HOST, at_start, choice)
    margins_high = _margins(HOST, at_end, choice)
    shares = _secant(HOST, margins_low, margins_high)
    rivals = shares.argmax(axis=1)
    slopes = HOST.pick(margins_high - margins_low, rivals)
    return Crossings(HOST.pick(shares, rivals), rivals, slopes)


def step(xp: Arrays, logits_at: LogitsAt, brackets: Brackets, method: str) -> Brackets:
    """Try one point in each bracket, move an end there, and guess again."""
    t = (brackets.low + brackets.high) / 2 if method == BISECTION else _safe_guess(xp, brackets)
    weights = xp.stack([1 - t, t / 2, t / 2], 1)
    logits = xp.pick(logits_at(brackets.rows, weights), brackets.decision)
    margins = _margins(xp, logits, brackets.choice)
    # A bracket in which the model gives NaN gets NaN for an end, which closes it.
    t = xp.where(xp.isfinite(xp.sum(margins, 1)), t, t + float("nan"))
    is_inside = xp.argmax(logits, 1) == brackets.choice
    as_column = is_inside[:, None]
    narrowed = brackets._replace(
        reach=brackets.reach / 2,
        low=xp.where(is_inside, brackets.low, t),
        high=xp.where(is_inside, t, brackets.high),
        margins_low=xp.where(as_column, brackets.margins_low, margins),
        margins_high=xp.where(as_column, margins, brackets.margins_high),
    )
    if method == BISECTION:
        return narrowed
    guess, slope = _next_guess(xp, brackets, narrowed, is_inside)
    is_usable = (guess >= narrowed.low) & (guess <= narrowed.high) & (slope > 0)
    narrowed = narrowed._replace(
        guess=xp.where(is_usable, guess, (narrowed.low + narrowed.high) / 2),
        slope=xp.where(is_usable, slope, xp.zeros_like(slope)),
    )
    if method == BRACKETING:
        return narrowed
    return narrowed._replace(move=xp.where(is_usable, abs(guess - t), xp.ones_like(t)))


def is_closed(brackets: Brackets) -> Tensor:
    """Whether each search has ended."""
    return _is_narrow(brackets) | (brackets.move < TOLERANCE)


def crossings_in(xp: Arrays, brackets: Brackets) -> Crossings:
    """Estimate the crossing in each closed bracket."""
    shares = _secant(xp, brackets.margins_low, brackets.margins_high)
    between_ends = brackets.low + (brackets.high - brackets.low) * xp.amax(shares, 1)
    t = xp.where(_is_narrow(brackets), between_ends, brackets.guess)
    return Crossings(t, xp.argmax(shares, 1), brackets.slope)


def _is_narrow(brackets: Brackets) -> Tensor:
    """Whether each bracket is within the tolerance, or has NaN for an end."""
    return ~(brackets.high - brackets.low > TOLERANCE * _ROUNDING)


def _margins(xp: Arrays, logits: Tensor, choice: Tensor) -> Tensor:
    return xp.pick(logits, choice)[:, None] - logits


def _secant(xp: Arrays, margins_low: Tensor, margins_high: Tensor) -> Tensor:
    """(B, K) the share of the bracket at which the class overtakes each rival, if linear.

    The largest is the crossing. Taken rival by rival, it is exact for a linear model even where
    the runner-up changes inside the bracket.
    """
    zeros = xp.zeros_like(margins_low)
    behind = xp.maximum(-margins_low, zeros)
    ahead = xp.maximum(margins_high, zeros)
    return behind / (behind + ahead + _TINY)


def _safe_guess(xp: Arrays, brackets: Brackets) -> Tensor:
    """The guess, kept safe as in the ITP method."""
    low = brackets.low
    high = brackets.high
    # Stay a full tolerance from both ends, so that a good guess closes the bracket next.
    t = xp.minimum(xp.maximum(brackets.guess, low + TOLERANCE), high - TOLERANCE)
    # Leave a bracket that halving could still close in the steps that remain.
    return xp.minimum(xp.maximum(t, high - brackets.reach), low + brackets.reach)


def _next_guess(
    xp: Arrays, before: Brackets, after: Brackets, is_inside: Tensor
) -> tuple[Tensor, Tensor]:
    """The root and slope of a parabola through both ends and the one that was replaced (Muller)."""
    width = after.high - after.low
    rival = xp.argmax(_secant(xp, after.margins_low, after.margins_high), 1)
    at_low = xp.pick(after.margins_low, rival)
    at_high = xp.pick(after.margins_high, rival)
    old_margins = xp.where(is_inside[:, None], before.margins_high, before.margins_low)
    at_old = xp.pick(old_margins, rival)

    # The parabola is in units of the bracket, which runs from 0 to 1.
    old = (xp.where(is_inside, before.high, before.low) - after.low) / width
    curvature = ((at_old - at_low) / old - (at_high - at_low)) / (old - 1)
    rise_at_low = at_high - at_low - curvature
    rise_at_root = xp.sqrt(abs(rise_at_low * rise_at_low - 4 * curvature * at_low))
    root = after.low - 2 * width * at_low / (rise_at_low + rise_at_root)
    slope = rise_at_root / width

    # In the first step the other two points are far away, so a slope that was given counts too.
    is_given = (before.reach == _FIRST_REACH) & (before.slope > 0)
    mean_slope = xp.sqrt(slope) * xp.sqrt(before.slope)
    by_slope = xp.where(
        is_inside, after.high - at_high / mean_slope, after.low - at_low / mean_slope
    )
    return xp.where(is_given, by_slope, root), xp.where(is_given, mean_slope, slope)
