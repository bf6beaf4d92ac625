"""A progress bar that shows itself only once the work has proved long."""

import sys
from collections.abc import Callable
from typing import Self

from tqdm import tqdm

from keras_dbc.utils import checks

_QUIET_SECONDS = 2.0

Advance = Callable[[float], None]
"""Is told of each finished share of the work."""


def unwatched(share: float) -> None:
    """The `Advance` of work that has no progress bar."""


class Progress:
    """A context. `verbose` is True for always, False for never, or "auto"."""

    def __init__(self, verbose: bool | str, description: str | None = None) -> None:
        checks.one_of("verbose", verbose, ("auto", True, False, 2))
        self._verbose = verbose
        self._description = description

    def __enter__(self) -> Self:
        self._bar = tqdm(
            desc=self._description,
            total=1,
            file=sys.stdout,
            disable=not self._verbose,
            delay=_QUIET_SECONDS if self._verbose == "auto" else 0,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
        )
        return self

    def advance(self, share: float) -> None:
        self._bar.update(min(share, 1 - self._bar.n))

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:
            self.advance(1)
        self._bar.close()


def scaled(advance: Advance, weight: float) -> Advance:
    """An `advance` for a part that makes up `weight` of the work."""
    return lambda share: advance(share * weight)
