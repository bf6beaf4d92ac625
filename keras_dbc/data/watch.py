"""Shows us the batches that `fit` takes, as it takes them. We read none of our own."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Self

from keras_dbc.backends import keras_internals
from keras_dbc.backends.base import Runtime
from keras_dbc.backends.keras_internals import KerasPrivate
from keras_dbc.data.streams import replica_shares
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.errors import LeftOutError, NotWantedError
from keras_dbc.utils.failures import Failure


class Viewer:
    """Passes each batch to `view`. No error may reach training, so the first waits for `check`."""

    def __init__(self, view: Callable[[Nested], None]) -> None:
        self._view = view
        self._failure = Failure()

    def __call__(self, batches: Callable[[], list[Nested]]) -> None:
        if not self._failure:
            with self._failure:
                for batch in batches():
                    self._view(batch)

    def check(self) -> None:
        if self._failure:
            error = NotWantedError if self._failure.is_expected else LeftOutError
            raise error(self._failure.reason)


class BatchWatch:
    """Make it before the first epoch. A step that has no viewer gets Keras's own iterator.

    Attributes:
        viewers: Add and remove them at any time.
        peeks: Whether `first_batch` is needed, though there may be no viewer.
    """

    def __init__(self, epoch_iterator: KerasPrivate, runtime: Runtime) -> None:
        self._epoch_iterator = epoch_iterator
        self._runtime = runtime
        self._first_step: _Watched | None = None
        self._has_begun = False
        self.viewers: list[Viewer] = []
        self.peeks = False
        self._undo = contextlib.ExitStack()
        self._undo.enter_context(keras_internals.wrapping_steps(epoch_iterator, self._wrap))

    def _wrap(self, batches: Iterator[Nested]) -> Iterator[Nested]:
        is_first = not self._has_begun
        self._has_begun = True
        is_watched = self.viewers or (is_first and self.peeks)
        watched = _Watched(batches, self._show) if is_watched else None
        self._first_step = watched if is_first else None
        return watched or batches

    def _batches_in(self, drawn: Nested) -> list[Nested]:
        batches = keras_internals.batches_in(self._runtime.gathered(drawn), self._epoch_iterator)
        return [share for batch in batches for share in replica_shares(batch)]

    def _show(self, drawn: Nested) -> None:
        for viewer in self.viewers:
            viewer(lambda: self._batches_in(drawn))

    def first_batch(self) -> Nested:
        """Just before the first step, the batch that it will get. None if it is not watched."""
        drawn = self._first_step.peek() if self._first_step else None
        return None if drawn is None else self._batches_in(drawn)[0]

    def close(self) -> None:
        self._first_step = None
        self.viewers = []
        self._undo.close()


class _Watched:
    """The batches of one step. It draws one early only for `peek`."""

    def __init__(self, batches: Iterator[Nested], show: Callable[[Nested], None]) -> None:
        self._batches = batches
        self._show = show
        self._first: Nested = None
        self._is_ahead = False

    def peek(self) -> Nested:
        if self._first is None:
            self._first = next(self._batches, None)
            self._is_ahead = self._first is not None
        return self._first

    def __iter__(self) -> Self:
        """TensorFlow's step calls this, and takes `StopIteration` for the end of the data."""
        if self.peek() is None:
            raise StopIteration
        return self

    def __next__(self) -> Nested:
        batch = self._first if self._is_ahead else next(self._batches)
        self._is_ahead = False
        if self._first is None:
            self._first = batch
        self._show(batch)
        return batch
