"""Checks of the values that users pass as options."""

import numbers
from collections.abc import Mapping, Sequence, Set

from keras_dbc.utils.aliases import UserArray


def integer(name: str, value: object, low: int, high: int | None = None) -> int:
    """Return `value` as an int, or raise if it is no integer from `low` to `high`."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= low and (high is None or number <= high):
            return number
    span = f"of at least {low}" if high is None else f"from {low} to {high:,}"
    raise ValueError(f"`{name}` must be an integer {span}. Received: {name}={value!r}")


def one_of(name: str, value: object, allowed: Sequence[object]) -> None:
    if value not in allowed:
        options = ", ".join(map(repr, allowed))
        raise ValueError(f"`{name}` must be one of {options}. Received: {name}={value!r}")


def names(argument: str, given: UserArray, count: int) -> list[str] | None:
    """The user's class or feature names as text, in index order.

    A dict may map indices to names, or names to indices.
    """
    if given is None:
        return None
    if isinstance(given, Mapping):
        inverted = zip(given.values(), given.keys(), strict=True)
        for pairs in (given.items(), inverted):
            by_index = {i: name for i, name in pairs if isinstance(i, numbers.Integral)}
            if len(given) == count and set(by_index) == set(range(count)):
                return [str(by_index[index]) for index in sorted(by_index)]
    elif not isinstance(given, str | Set) and hasattr(given, "__len__") and len(given) == count:
        return [str(name) for name in given]
    raise ValueError(
        f"`{argument}` must hold {count} names: a list in index order, or a dict of index: name "
        f"for 0 to {count - 1}. Received: {str(given)[:200]}"
    )
