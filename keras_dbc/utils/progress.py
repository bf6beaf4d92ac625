"""A progress bar that shows itself only once the work has proved long."""

import time
from collections.abc import Callable

import keras

from keras_dbc.utils import checks

_QUIET_SECONDS = 2.0

Advance = Callable[[float], None]
"""Is told of each finished share of the work."""


def unwatched(share: float) -> None:
    """The `Advance` of work that has no progress bar."""


class Progress:
    """`verbose` is True for always, False for never, or "auto"."""

    def __init__(self, verbose: bool | str) -> None:
        checks.one_of("verbose", verbose, ("auto", True, False, 2))
        delay = _QUIET_SECONDS if verbose == "auto" else 0 if verbose else float("inf")
        self._show_from = time.monotonic() + delay
        self._bar = keras.utils.Progbar(100, unit_name="step")
        self._done, self._shown = 0.0, False

    def advance(self, share: float) -> None:
        self._done += share
        if time.monotonic() >= self._show_from:
            self._shown = True
            self._bar.update(min(99, int(100 * self._done)))

    def finish(self) -> None:
        if self._shown:
            self._bar.update(100)


def scaled(advance: Advance, weight: float) -> Advance:
    """An `advance` for a part that makes up `weight` of the work."""
    return lambda share: advance(share * weight)
