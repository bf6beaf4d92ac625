"""The one policy for failure. No other module catches `Exception`.

The user's layers, losses, data sets and file systems may raise anything. That becomes an error
which says what to pass (`explained`), or another way is tried (`attempt`). It must not cost the
user a fit, so there it is noted (`Failure`), and the measurement is left out or logged as NaN.

A slip in our own code is caught in the same way, unless `STRICT` is set, as it is in the tests.
"""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Self, TypeVar

from keras_dbc.utils.errors import (
    DivergedError,
    LeftOutError,
    as_reason,
    describe,
    is_out_of_memory,
)

STRICT = False

_PACKAGE = str(Path(__file__).parents[1])
_SLIPS = (AssertionError, AttributeError, LookupError, NameError, TypeError)
_T = TypeVar("_T")


def _is_caught(error: BaseException | None) -> bool:
    if not isinstance(error, Exception):
        return False
    raised_in = traceback.extract_tb(error.__traceback__)[-1].filename
    is_our_slip = isinstance(error, _SLIPS) and raised_in.startswith(_PACKAGE)
    return not (STRICT and is_our_slip)


class Failure:
    """A context that notes what went wrong in it, and goes on. It is true if anything did.

    It keeps only words, as an exception would keep its tensors on the device.
    """

    def __init__(self) -> None:
        self.description = ""
        self.reason = ""  # in words that can follow "because"
        self.is_expected = False
        self.has_diverged = False
        self.is_out_of_memory = False

    def __bool__(self) -> bool:
        return bool(self.description)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if error is None or not _is_caught(error):
            return False
        self.description = describe(error)
        self.reason = as_reason(error)
        self.is_expected = isinstance(error, LeftOutError) and error.is_expected
        self.has_diverged = isinstance(error, DivergedError)
        self.is_out_of_memory = is_out_of_memory(error)
        return True


class _Tolerance:
    """Unlike a generator's frame, this keeps no exception alive, and so none of its tensors."""

    def __init__(self, is_tolerated: Callable[[Exception], bool]) -> None:
        self._is_tolerated = is_tolerated

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        return isinstance(error, Exception) and _is_caught(error) and self._is_tolerated(error)


def tolerating(
    is_tolerated: Callable[[Exception], bool],
) -> contextlib.AbstractContextManager[None]:
    """A context that goes on after the errors that `is_tolerated` accepts, and raises the rest."""
    return _Tolerance(is_tolerated)


def attempt(work: Callable[[], _T]) -> _T | None:
    """None if it fails, so that another way can be tried. A lack of memory is raised."""
    with tolerating(lambda error: not is_out_of_memory(error)):
        return work()
    return None


@contextlib.contextmanager
def explained(explain: Callable[[Exception], Exception]) -> Iterator[None]:
    """Raise what `explain` makes of any error, except a lack of memory."""
    try:
        yield
    except Exception as error:
        if not _is_caught(error) or is_out_of_memory(error):
            raise
        raise explain(error) from error
