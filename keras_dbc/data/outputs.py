"""Picks one of a model's several outputs, or what belongs to it."""

from collections.abc import Sequence

from keras_dbc.utils.aliases import Nested


def choose_output(
    values: Nested, output: int | str | None, names: Sequence[str], what: str
) -> Nested:
    """Pick one of several outputs, targets or losses, by name or by position."""
    if not isinstance(values, dict | list | tuple):
        return values
    by_key = values if isinstance(values, dict) else dict(enumerate(values))
    keys = list(by_key)
    if output is None and len(keys) == 1:
        return by_key[keys[0]]
    if isinstance(values, dict) and isinstance(output, int):
        order = list(names) if set(names) == set(keys) else sorted(keys)
        output = order[output] if output < len(order) else output
    elif not isinstance(values, dict) and isinstance(output, str) and output in names:
        output = list(names).index(output)
    if output not in keys:
        options = list(names) if names and not isinstance(values, dict) else keys
        raise ValueError(
            f"{what} has {len(keys)} parts, and output={output!r} picks none of them. "
            f"Name one with `output=`, one of {options}."
        )
    return by_key[output]
