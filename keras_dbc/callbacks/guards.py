"""What some other callbacks need in order to read our keys rightly, at an epoch's end."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_dbc.backends.keras_internals import monitored_by
from keras_dbc.callbacks.base import CopyableCallback
from keras_dbc.callbacks.final_weights import as_if_ended
from keras_dbc.callbacks.keys import KEYS, mode_by_name

Logs = dict[str, Any]
Hook = Callable[[int, Logs], Any]

_NAMES = "EarlyStopping", "ModelCheckpoint", "OrbaxCheckpoint", "ReduceLROnPlateau"
_MONITORS = tuple(filter(None, (getattr(keras.callbacks, name, None) for name in _NAMES)))
_WORST = {"min": 1.0, "max": 0.0}  # all our keys lie between 0 and 1


def prepare_monitors(callbacks: Sequence[Any], logged: Sequence[str]) -> None:
    """Tell them which way our keys are better, and refuse a key that will not be logged."""
    for callback in callbacks:
        if _is_monitor(callback) and getattr(callback, "mode", None) == "auto":
            callback.mode = mode_by_name(callback.monitor)
        for key in _watched_keys(callback):
            if key not in logged:
                raise ValueError(
                    f"A callback monitors {key!r}, which is not logged with n_pairs=0. Monitor "
                    '"dbc_risk", or leave `n_pairs` out.'
                )


def guarded_hook(callback: Any, callbacks: Sequence[Any]) -> Hook | None:
    """What takes the place of `callback.on_epoch_end`, or None if it needs no help."""
    hook = callback.on_epoch_end
    if isinstance(callback, keras.callbacks.RemoteMonitor):
        return functools.partial(_without_nan, hook)
    if isinstance(callback, keras.callbacks.History):  # from which KerasTuner scores a trial
        objectives = {key: way for each in callbacks for key, way in _objectives(each).items()}
        return functools.partial(_with_worst_for_nan, hook, objectives) if objectives else None
    if not _watched_keys(callback) or isinstance(callback, CopyableCallback):
        return None
    hook = functools.partial(_on_measured_weights, callback, callbacks)
    if _is_monitor(callback):
        return functools.partial(_unless_nan, hook, callback)
    return functools.partial(_with_worst_for_nan, hook, _objectives(callback))


def _objectives(callback: Any) -> dict[str, str]:
    """{key: direction} of our keys in the objective of one of KerasTuner's callbacks."""
    objective = getattr(callback, "objective", None)
    parts: list[Any] = getattr(objective, "objectives", [objective])
    return {part.name: part.direction for part in parts if getattr(part, "name", None) in [*KEYS]}


def _watched_keys(callback: Any) -> list[str]:
    return [key for key in (monitored_by(callback), *_objectives(callback)) if key in [*KEYS]]


def _is_monitor(callback: Any) -> bool:
    """Of one of our keys. Optuna's pruning callbacks count, as they would end a trial at a NaN."""
    is_pruner = any(kind.__name__.endswith("PruningCallback") for kind in type(callback).__mro__)
    return (is_pruner or isinstance(callback, _MONITORS)) and bool(_watched_keys(callback))


def _without_nan(hook: Hook, epoch: int, logs: Logs) -> None:
    """JSON has no NaN, and one would cost the whole epoch."""
    hook(epoch, {key: v for key, v in logs.items() if not (key in KEYS and math.isnan(v))})


def _with_worst_for_nan(hook: Hook, objectives: dict[str, str], epoch: int, logs: Logs) -> None:
    """KerasTuner takes a first NaN for the best value, and its Bayesian search infinity for 0."""
    worst = {key: _WORST[way] for key, way in objectives.items() if math.isnan(logs[key])}
    hook(epoch, logs | worst if worst else logs)


def _on_measured_weights(callback: Any, callbacks: Sequence[Any], epoch: int, logs: Logs) -> None:
    """Weights that are saved for one of our values must be those that had it."""
    with as_if_ended(callback.model, callbacks):
        callback.on_epoch_end(epoch, logs)


def _unless_nan(hook: Hook, monitor: Any, epoch: int, logs: Logs) -> None:
    """A monitor would keep a first NaN as its best for good, and spend its patience on others."""
    saves_every_epoch = not getattr(monitor, "save_best_only", True)
    if saves_every_epoch or not math.isnan(logs[monitored_by(monitor)]):
        hook(epoch, logs)
    elif isinstance(monitor, keras.callbacks.ReduceLROnPlateau):  # which also logs the rate
        rate = monitor.model.optimizer.learning_rate
        logs["learning_rate"] = float(keras.ops.convert_to_numpy(rate))
