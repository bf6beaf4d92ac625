"""Checks on option values."""

import numbers
from collections.abc import Mapping, Sequence, Set
from typing import Any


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


def names(argument: str, given: Any, count: int) -> list[str] | None:
    """The user's class or feature names as text, in index order.

    A dict may map indices to names, or names to indices.
    """
    if given is None:
        return None
    if isinstance(given, Mapping):
        for pairs in (given.items(), zip(given.values(), given, strict=True)):
            by_index = {i: name for i, name in pairs if isinstance(i, numbers.Integral)}
            if len(given) == count and set(by_index) == set(range(count)):
                return [str(by_index[index]) for index in sorted(by_index)]
    elif not isinstance(given, str | Set) and hasattr(given, "__len__") and len(given) == count:
        return [str(name) for name in given]
    raise ValueError(
        f"`{argument}` must hold {count} names: a list in index order, or a dict of index: name "
        f"for 0 to {count - 1}. Received: {str(given)[:200]}"
    )
