"""The keys of a named `DBCCallback`, which are the boundary's own after its name."""

import re

_BOUNDARY_KEY = re.compile(r"(\w+_)?(dbc(?:_stderr|_median|_valid|_bend|_flat)?)")


def prefix_of(name: str | None) -> str:
    return "" if name is None else f"{name}_"


def split_key(key: str) -> tuple[str, str]:
    """("val_", "dbc_bend") for "val_dbc_bend". Any other kind of key has no prefix."""
    match = _BOUNDARY_KEY.fullmatch(key)
    return (match[1] or "", match[2]) if match else ("", key)
