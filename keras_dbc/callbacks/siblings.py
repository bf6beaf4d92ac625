"""Makes the other callbacks of a fit see our keys, wherever they stand, and read them safely.

The fit's own list gets a `Relay` in place of each. The user's callbacks and list are left alone.
"""

import math
from collections.abc import Callable
from typing import Any

import keras

from keras_dbc.callbacks.keys import KEYS, mode_by_name
from keras_dbc.utils.keras_internals import FitCall

Hook = Callable[[int, dict[str, Any]], None]
_MONITORS = tuple(
    getattr(keras.callbacks, name)
    for name in ("EarlyStopping", "ModelCheckpoint", "OrbaxCheckpoint", "ReduceLROnPlateau")
    if hasattr(keras.callbacks, name)
)


class Relay:
    """Passes every hook on to `callback`. At an epoch's end it runs `before` first."""

    def __init__(self, callback: Any, before: Hook, objectives: dict[str, float]) -> None:
        self.callback, self._before = callback, before
        # KerasTuner picks a trial's best epoch from History, where a first NaN would win.
        self._worst = objectives if isinstance(callback, keras.callbacks.History) else {}
        self._skips_nan = _monitors_us(callback) and getattr(callback, "save_best_only", True)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.callback, name)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        self._before(epoch, logs)
        callback = self.callback
        if worst := {key: value for key, value in self._worst.items() if math.isnan(logs[key])}:
            logs = logs | worst
        # A monitor would keep a first NaN as its best for good, and spend its patience on others.
        if not (self._skips_nan and math.isnan(logs[callback.monitor])):
            callback.on_epoch_end(epoch, logs)
        elif isinstance(callback, keras.callbacks.ReduceLROnPlateau):  # it also logs the rate
            logs["learning_rate"] = float(
                keras.ops.convert_to_numpy(callback.model.optimizer.learning_rate)
            )


def callbacks_of(fit: FitCall | None) -> list[Any]:
    """The fit's callbacks as the user gave them."""
    return [c.callback if isinstance(c, Relay) else c for c in (fit.callbacks if fit else [])]


def install_relays(fit: FitCall, ours: Any, before_earlier: Hook, before_later: Hook) -> None:
    """The hooks run ahead of each callback that is listed before `ours`, or after it."""
    callbacks = callbacks_of(fit)
    if sum(isinstance(c, type(ours)) for c in callbacks) > 1:
        raise ValueError(
            "The callbacks list has more than one DBCCallback, and they would overwrite each "
            "other's logs. Keep one, and call local_dbc for other settings."
        )
    for callback in filter(_monitors_us, callbacks):
        if callback.mode == "auto":
            callback.mode = mode_by_name(callback.monitor)
    objectives = {
        objective.name: math.inf if objective.direction == "min" else -math.inf
        for objective in (getattr(callback, "objective", None) for callback in callbacks)
        if getattr(objective, "name", None) in KEYS and objective is not None
    }
    place = next((i for i, callback in enumerate(callbacks) if callback is ours), None)
    if place is not None:  # it may be run by a callback of the user's own instead
        earlier = [Relay(c, before_earlier, objectives) for c in callbacks[:place]]
        later = [Relay(c, before_later, objectives) for c in callbacks[place + 1 :]]
        fit.replace_callbacks([*earlier, ours, *later])


def _monitors_us(callback: Any) -> bool:
    return isinstance(callback, _MONITORS) and getattr(callback, "monitor", None) in KEYS


class SkipNanOfRelease1:
    """Release 1 left one of these on each of Keras's monitors, so their pickles name it."""

    monitor: Any

    def __call__(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        type(self.monitor).on_epoch_end(self.monitor, epoch, logs)
