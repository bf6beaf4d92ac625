"""What our callbacks share: they can be copied and pickled at any time."""

from typing import Any

import keras


class CopyableCallback(keras.callbacks.Callback):
    """A copy keeps the options and results, and leaves behind the model and the running fit."""

    _STATE_VERSION = 1
    _fit: Any = None  # all that belongs to one call of `fit`

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_model": None, "_fit": None, "_STATE_VERSION": self._STATE_VERSION}
