"""What our callbacks share: they can be copied and pickled at any time."""

from typing import Any

import keras

from keras_dbc.utils.formats import check_format

_FORMAT_VERSION = 4
_VERSION_KEY = "_STATE_VERSION"


class CopyableCallback(keras.callbacks.Callback):
    """A copy keeps the options and results, and leaves behind the model and the running fit."""

    _fit: Any = None  # all that belongs to one call of `fit`

    def _from_older_format(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_model": None, "_fit": None, _VERSION_KEY: _FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.pop(_VERSION_KEY)
        check_format(type(self).__name__, version, _FORMAT_VERSION)
        if version < _FORMAT_VERSION:
            state = self._from_older_format(state, version)
        self.__dict__.update(state)
