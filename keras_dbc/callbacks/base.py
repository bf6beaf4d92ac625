"""What our callbacks share: they can be copied and pickled at any time."""

from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import keras

from keras_dbc.utils.formats import check_format

Logs: TypeAlias = dict[str, Any]
"""What Keras passes to a hook. A value may be a number, an array or a tensor."""

Hook: TypeAlias = Callable[[int, Logs], object]
"""A method such as `on_epoch_end`, which takes the number of an epoch or a step."""

PickledState: TypeAlias = dict[str, Any]
"""A callback's attributes by name."""

_FORMAT_VERSION = 5
_VERSION_KEY = "_STATE_VERSION"


class CopyableCallback(keras.callbacks.Callback):
    """A copy keeps the options and results, and leaves behind the model and the running fit."""

    # A subclass keeps here all that belongs to one call of `fit`.
    _fit: object = None

    def _from_older_format(self, state: PickledState, version: int) -> PickledState:
        """Convert what an earlier release pickled."""
        raise NotImplementedError

    def __getstate__(self) -> PickledState:
        return {**vars(self), "_model": None, "_fit": None, _VERSION_KEY: _FORMAT_VERSION}

    def __setstate__(self, state: PickledState) -> None:
        version = state.pop(_VERSION_KEY)
        check_format(type(self).__name__, version, _FORMAT_VERSION)
        if version < 4:  # Format 4 lacks only fields that have a default.
            state = self._from_older_format(state, version)
        self.__dict__.update(state)


class MeasuringCallback(CopyableCallback):
    """What the parts of a `DBCCallback` need to know of the others in the same list."""

    name: str | None = None  # An earlier release's pickle has none.
    log_dir: str | None
    fixed_keys: Collection[str]  # those that its measurements declare
