"""Makes the other callbacks of a fit see our keys, and read them safely."""

from typing import Any

import keras

from keras_dbc.callbacks.keys import KEYS, mode_of
from keras_dbc.utils import keras_internals

_LOGGERS = (
    keras.callbacks.CSVLogger,
    keras.callbacks.History,
    keras.callbacks.ModelCheckpoint,  # its file name may hold a key
    keras.callbacks.ProgbarLogger,
    keras.callbacks.RemoteMonitor,
    keras.callbacks.TensorBoard,
)
_MONITORS = (
    keras.callbacks.EarlyStopping,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.ReduceLROnPlateau,
)


def _monitors_us(callback: Any) -> bool:
    monitor = getattr(callback, "monitor", None)
    return isinstance(monitor, str) and monitor in KEYS


def arrange(fit: keras_internals.FitCall, producer: Any) -> None:
    """Run `producer` before the first callback that reads its keys, and fix Keras's monitors."""
    callbacks = fit.callbacks
    if sum(isinstance(c, type(producer)) for c in callbacks) > 1:
        raise ValueError(
            "The callbacks list has more than one DBCCallback, and they would overwrite each "
            "other's logs. Keep one, and call local_dbc for other settings."
        )
    first = next(
        (
            i
            for i, c in enumerate(callbacks)
            if c is producer or isinstance(c, _LOGGERS) or _monitors_us(c)
        ),
        0,
    )
    if any(c is producer for c in callbacks):
        others = [c for c in callbacks if c is not producer]
        fit.reorder([*others[:first], producer, *others[first:]])
    for callback in callbacks:
        if isinstance(callback, _MONITORS) and _monitors_us(callback):
            if callback.mode == "auto":
                callback.mode = mode_of(callback.monitor)
            if getattr(callback, "save_best_only", True):
                keras_internals.skip_nan(callback)
