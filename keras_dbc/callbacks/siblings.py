"""The other callbacks of a fit: they see our keys wherever they stand, and read them safely.

The running list gets extra turns for our callbacks. The user's callbacks and list are left alone.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras

from keras_dbc.callbacks.keys import KEYS, mode_by_name
from keras_dbc.callbacks.trials import Trial
from keras_dbc.utils import keras_internals
from keras_dbc.utils.keras_internals import monitored_by

Hook = Callable[[int, dict[str, Any]], Any]
_NAMES = "EarlyStopping", "ModelCheckpoint", "OrbaxCheckpoint", "ReduceLROnPlateau"
_MONITORS = tuple(filter(None, (getattr(keras.callbacks, name, None) for name in _NAMES)))


class _Turn(keras.callbacks.Callback):
    """A further place in the list for `owner`, at an epoch's end."""

    def __init__(self, owner: Any, hook: Hook) -> None:
        super().__init__()
        self.owner, self.on_epoch_end = owner, hook


class _Guard:
    """Passes every hook on to `callback`, but no NaN of ours that would mislead it."""

    def __init__(self, owner: Any, callback: Any, worst: dict[str, float]) -> None:
        self.owner, self.callback, self._worst = owner, callback, worst

    def __getattr__(self, name: str) -> Any:
        return getattr(self.callback, name)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        callback = self.callback
        if isinstance(callback, keras.callbacks.History):
            # KerasTuner picks a trial's best epoch from History, where a first NaN would win.
            worst = {key: value for key, value in self._worst.items() if math.isnan(logs[key])}
            callback.on_epoch_end(epoch, logs | worst if worst else logs)
        # A monitor would keep a first NaN as its best for good, and spend its patience on others.
        elif not (
            getattr(callback, "save_best_only", True) and math.isnan(logs[monitored_by(callback)])
        ):
            callback.on_epoch_end(epoch, logs)
        elif isinstance(callback, keras.callbacks.ReduceLROnPlateau):  # it also logs the rate
            rate = callback.model.optimizer.learning_rate
            logs["learning_rate"] = float(keras.ops.convert_to_numpy(rate))


class Siblings:
    """The list that is beginning `owner`. Changes to it count from the next hook on.

    Attributes:
        callbacks: As the user gave them.
    """

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self._list = keras_internals.find_callback_list(owner.model)
        self.leave()  # in case its last run was interrupted
        given = (c for c in self._list.callbacks if not isinstance(c, _Turn))
        self.callbacks = [c.callback if isinstance(c, _Guard) else c for c in given]

    def of_type(self, kind: type) -> list[Any]:
        return [callback for callback in self.callbacks if isinstance(callback, kind)]

    @property
    def trial(self) -> Trial | None:
        return Trial.among(self.callbacks)

    def add_turns(self, kind: type, early: Hook, late: Hook) -> None:
        """Run `early` before each earlier callback of this kind, and `late` after later ones."""
        running = self._list.callbacks
        if self.owner in running:  # it may be run by a callback of the user's own instead
            place, turn = running.index(self.owner), functools.partial(_Turn, self.owner)
            groups = [[turn(early), c] if isinstance(c, kind) else [c] for c in running[:place]]
            groups += [[self.owner], *([c, turn(late)] for c in running[place + 1 :])]
            self._list.callbacks = [callback for group in groups for callback in group]

    def guard(self, logged: list[str]) -> None:
        """Make Keras's monitors and KerasTuner understand our keys."""
        for callback in filter(_monitors_us, self.callbacks):
            if getattr(callback, "mode", None) == "auto":
                callback.mode = mode_by_name(callback.monitor)
        worst = {
            objective.name: math.inf if objective.direction == "min" else -math.inf
            for objective in (getattr(callback, "objective", None) for callback in self.callbacks)
            if getattr(objective, "name", None) in KEYS and objective is not None
        }
        watched = map(monitored_by, self.callbacks)
        if absent := [k for k in (*watched, *worst) if k in [*KEYS] and k not in logged]:
            raise ValueError(
                f"A callback monitors {absent[0]!r}, which is not logged with n_pairs=0. Monitor "
                '"dbc_risk", or leave `n_pairs` out.'
            )

        def guarded(callback: Any) -> Any:
            is_exposed = _monitors_us(callback) or isinstance(callback, keras.callbacks.History)
            return _Guard(self.owner, callback, worst) if is_exposed else callback

        if self.owner in self.callbacks:
            self._list.callbacks = list(map(guarded, self._list.callbacks))

    def leave(self) -> None:
        running = self._list.callbacks
        own = [c for c in running if isinstance(c, _Turn | _Guard) and c.owner is self.owner]
        staying = (c for c in running if not (c in own and isinstance(c, _Turn)))
        self._list.callbacks = [c.callback if c in own else c for c in staying]


def _monitors_us(callback: Any) -> bool:
    """Optuna's pruning callbacks count, as they would end a trial at a NaN."""
    is_pruner = any(kind.__name__.endswith("PruningCallback") for kind in type(callback).__mro__)
    return (is_pruner or isinstance(callback, _MONITORS)) and monitored_by(callback) in KEYS
