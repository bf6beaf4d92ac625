"""What some other callbacks need in order to read our keys rightly, at an epoch's end."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_dbc.backends.keras_internals import monitored_by
from keras_dbc.callbacks.base import CopyableCallback
from keras_dbc.callbacks.final_weights import as_if_ended
from keras_dbc.callbacks.keys import KEYS, is_our_key, mode_of
from keras_dbc.stopping.curves import CV_PREFIX, RISK

Logs = dict[str, Any]
Hook = Callable[[int, Logs], Any]

_NAMES = "EarlyStopping", "ModelCheckpoint", "OrbaxCheckpoint", "ReduceLROnPlateau"
_MONITORS = tuple(filter(None, (getattr(keras.callbacks, name, None) for name in _NAMES)))
_WORST = {"min": 1.0, "max": 0.0}  # of the keys that start with "dbc"
_WORST_METRIC = {"min": 1e9, "max": -1e9}


def prepare_monitors(callbacks: Sequence[Any], logged: Sequence[str], model: keras.Model) -> None:
    """Tell them which way our keys are better, and refuse a key that will not be logged."""
    for callback in callbacks:
        for key in watched_keys(callback, model):
            if key == RISK and isinstance(callback, CopyableCallback):
                continue  # our stopper's default, which reads whatever signal there is
            if key in KEYS and key not in logged:
                raise ValueError(
                    f"A callback monitors {key!r}, which is not logged with n_pairs=0, nor for "
                    f"every kind of target. Monitor one of {list(logged)}, or leave `n_pairs` out."
                )
            if key not in logged:
                raise ValueError(
                    f"A callback monitors {key!r}, which is not logged. Compile the model with "
                    f"that metric, or monitor one of {list(logged)}."
                )
        if _is_monitor(callback, model) and getattr(callback, "mode", None) == "auto":
            callback.mode = mode_of(callback.monitor, model)


def guarded_hook(callback: Any, callbacks: Sequence[Any], model: keras.Model) -> Hook | None:
    """What takes the place of `callback.on_epoch_end`, or None if it needs no help."""
    hook = callback.on_epoch_end
    if isinstance(callback, keras.callbacks.RemoteMonitor):
        return functools.partial(_without_nan, hook)
    if isinstance(callback, keras.callbacks.History):  # from which KerasTuner scores a trial
        objectives: dict[str, str] = {}
        for each in callbacks:
            objectives |= _objectives(each, model)
        return functools.partial(_with_worst_for_nan, hook, objectives) if objectives else None
    if not watched_keys(callback, model) or isinstance(callback, CopyableCallback):
        return None
    hook = functools.partial(_on_measured_weights, callback, callbacks)
    if _is_monitor(callback, model):
        return functools.partial(_unless_nan, hook, callback)
    return functools.partial(_with_worst_for_nan, hook, _objectives(callback, model))


def _objectives(callback: Any, model: keras.Model) -> dict[str, str]:
    """{key: direction} of our keys in the objective of one of KerasTuner's callbacks."""
    objective = getattr(callback, "objective", None)
    parts: list[Any] = getattr(objective, "objectives", [objective])
    return {p.name: p.direction for p in parts if is_our_key(getattr(p, "name", None), model)}


def watched_keys(callback: Any, model: keras.Model) -> list[str]:
    keys = monitored_by(callback), *_objectives(callback, model)
    return [key for key in keys if is_our_key(key, model)]


def _is_monitor(callback: Any, model: keras.Model) -> bool:
    """Of one of our keys. Optuna's pruning callbacks count, as they would end a trial at a NaN."""
    is_pruner = any(kind.__name__.endswith("PruningCallback") for kind in type(callback).__mro__)
    return (is_pruner or isinstance(callback, _MONITORS)) and bool(watched_keys(callback, model))


def _without_nan(hook: Hook, epoch: int, logs: Logs) -> None:
    """JSON has no NaN, and one would cost the whole epoch."""
    ours = [key for key in logs if key in KEYS or key.startswith(CV_PREFIX)]
    unknown = [key for key in ours if np.isnan(logs[key]).any()]
    hook(epoch, {key: value for key, value in logs.items() if key not in unknown})


def _with_worst_for_nan(hook: Hook, objectives: dict[str, str], epoch: int, logs: Logs) -> None:
    """KerasTuner takes a first NaN for the best value, and its Bayesian search infinity for 0."""
    worst = {
        key: (_WORST if key in KEYS else _WORST_METRIC)[direction]
        for key, direction in objectives.items()
        if math.isnan(logs[key])
    }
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
