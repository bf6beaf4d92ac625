"""Stamps what users store with its format, and checks the stamp when it is loaded."""

import dataclasses
from typing import Any, TypeVar

import numpy as np

_Class = TypeVar("_Class", bound=type)


def public(cls: _Class) -> _Class:
    """Have pickles name the class as `keras_dbc.Name`, so that its file is free to move."""
    cls.__module__ = "keras_dbc"
    return cls


def check_format(what: str, found: int, newest: int) -> None:
    if found > newest:
        raise ValueError(
            f"This {what} is in format {found}, which a newer keras_dbc wrote. This release reads "
            f"formats up to {newest}. Upgrade keras_dbc to open it."
        )


class FrozenResult:
    """Makes a dataclass's arrays read-only, and stamps its pickles with `format_version`.

    A field that an older format lacks must have a default.
    """

    format_version = 1

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)

    def __getstate__(self) -> dict[str, object]:
        return {"format_version": self.format_version, **vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        kind = type(self)
        check_format(kind.__name__, state.get("format_version", 1), kind.format_version)
        for known in dataclasses.fields(kind):  # type: ignore[arg-type]
            if known.default_factory is not dataclasses.MISSING:
                vars(self)[known.name] = known.default_factory()
        vars(self).update(state)
        self.__post_init__()
