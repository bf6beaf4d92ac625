"""Checks on option values, and the library's warning."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any

MAX_PAIRS = 100_000
MAX_NEIGHBORS = 255
MAX_GRAM_BYTES = 2**30


class DBCWarning(UserWarning):
    """A measurement failed, or means less than it seems to."""


def warn(message: str) -> None:
    warnings.warn(message, DBCWarning, stacklevel=3)


def describe(error: BaseException) -> str:
    """An exception in one line, for a message of ours that quotes it."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def integer(name: str, value: Any, low: int, high: int | None = None) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or int(value) < low
        or (high is not None and int(value) > high)
    ):
        span = f"of at least {low}" if high is None else f"from {low} to {high:,}"
        raise ValueError(f"`{name}` must be an integer {span}. Received: {name}={value!r}")
    return int(value)


def one_of(name: str, value: Any, allowed: Sequence[Any]) -> None:
    if value not in allowed:
        options = ", ".join(map(repr, allowed))
        raise ValueError(f"`{name}` must be one of {options}. Received: {name}={value!r}")


def set_options(n_pairs: Any, n_neighbors: Any, seed: Any) -> None:
    """Check the options that size the local sets. `n_pairs` may be "auto"."""
    k = integer("n_neighbors", n_neighbors, 1, MAX_NEIGHBORS)
    integer("seed", seed, 0)
    if isinstance(n_pairs, str):
        if n_pairs != "auto":
            raise ValueError(f'`n_pairs` must be "auto" or an integer. Received: {n_pairs=}')
        return
    most = MAX_GRAM_BYTES // (8 * (k + 1) ** 2)
    if integer("n_pairs", n_pairs, 1, MAX_PAIRS) > most:
        raise ValueError(
            f"n_pairs={n_pairs} with n_neighbors={k} needs more than the limit of 1 GiB for the "
            f"sets' Gram matrices. Pass n_pairs={most} or fewer, or a smaller `n_neighbors`."
        )


def names(argument: str, given: Sequence[Any] | None, count: int) -> list[str] | None:
    """The user's class or feature names as text, one per class or feature."""
    if given is None:
        return None
    if isinstance(given, str) or len(given) != count:
        raise ValueError(
            f"`{argument}` must hold {count} names, in index order. "
            f"Received {len(given)}: {str(given)[:200]}"
        )
    return [str(name) for name in given]
