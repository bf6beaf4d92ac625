"""What some other callbacks need in order to read our keys rightly, at an epoch's end.

Our keys are NaN in an epoch that has no value, which monitors and tuners do not expect. They also
describe the weights that `fit` would end with, which with `use_ema=True` are not the model's own.
And they are too many for the progress bar.
"""

import functools
import math
from collections.abc import Collection, Sequence

import keras
import numpy as np
from keras.callbacks import Callback

from keras_dbc.backends.keras_internals import monitored_by
from keras_dbc.callbacks.base import CopyableCallback, Hook, Logs
from keras_dbc.callbacks.final_weights import as_if_ended
from keras_dbc.callbacks.keys import KEYS, OurKeys, mode_of
from keras_dbc.stopping.curves import CV_PREFIX, DBC, HELD_OUT_ERROR, RISK
from keras_dbc.utils.keys import split_key

# Not every version of Keras has all of these.
_MONITOR_NAMES = "EarlyStopping", "ModelCheckpoint", "OrbaxCheckpoint", "ReduceLROnPlateau"
_MONITORS = tuple(
    getattr(keras.callbacks, name) for name in _MONITOR_NAMES if hasattr(keras.callbacks, name)
)
# The keys that start with "dbc" lie between 0 and 1, and a metric may have any value.
_WORST_DBC = {"min": 1.0, "max": 0.0}
_WORST_METRIC = {"min": 1e9, "max": -1e9}


def set_modes(callbacks: Sequence[Callback], ours: OurKeys) -> None:
    """Tell monitors which way our keys are better."""
    for callback in callbacks:
        if _is_monitor(callback, ours) and getattr(callback, "mode", None) == "auto":
            callback.mode = mode_of(callback.monitor, ours.model)


def refuse_tuning_on_risk(callbacks: Sequence[Callback], ours: OurKeys) -> None:
    for callback in callbacks:
        is_tuner = _is_pruner(callback) or _objectives(callback, ours)
        if is_tuner and RISK in watched_keys(callback, ours):
            raise ValueError(
                f"A search cannot tune on {RISK!r}: each model has stand-ins of its own, so the "
                f"lowest risk may be the worse model's. Tune on {HELD_OUT_ERROR!r}."
            )


def guarded_hook(callback: Callback, callbacks: Sequence[Callback], ours: OurKeys) -> Hook | None:
    """What takes the place of `callback.on_epoch_end`, or None if it needs no help."""
    if isinstance(callback, keras.callbacks.RemoteMonitor):
        return functools.partial(_without_nan, callback.on_epoch_end, ours)
    if isinstance(callback, keras.callbacks.ProgbarLogger):
        monitored = {key for other in callbacks for key in watched_keys(other, ours)}
        quiet = functools.partial(_without_details, callback.on_epoch_end, ours, monitored)
        return functools.partial(_without_nan, quiet, ours)
    if isinstance(callback, keras.callbacks.History):
        # KerasTuner scores a trial from its history.
        objectives: dict[str, str] = {}
        for other in callbacks:
            objectives |= _objectives(other, ours)
        if not objectives:
            return None
        return functools.partial(_with_worst_for_nan, callback.on_epoch_end, objectives)
    if not watched_keys(callback, ours) or isinstance(callback, CopyableCallback):
        return None
    hook = functools.partial(_on_measured_weights, callback, callbacks)
    if _is_monitor(callback, ours):
        return functools.partial(_unless_nan, hook, callback)
    return functools.partial(_with_worst_for_nan, hook, _objectives(callback, ours))


def watched_keys(callback: Callback, ours: OurKeys) -> list[str]:
    """Those of our keys that `callback` monitors or tunes on."""
    keys = [monitored_by(callback), *_objectives(callback, ours)]
    return [key for key in keys if key in ours]


def _objectives(callback: Callback, ours: OurKeys) -> dict[str, str]:
    """{key: direction} of our keys in the objective of one of KerasTuner's callbacks."""
    objective = getattr(callback, "objective", None)
    if objective is None:
        return {}
    directions = {}
    for part in getattr(objective, "objectives", [objective]):
        if getattr(part, "name", None) in ours:
            directions[part.name] = part.direction
    return directions


def _is_monitor(callback: Callback, ours: OurKeys) -> bool:
    """Whether it monitors one of our keys. Optuna's pruners count, as a NaN would end a trial."""
    is_monitor = _is_pruner(callback) or isinstance(callback, _MONITORS)
    return is_monitor and bool(watched_keys(callback, ours))


def _is_pruner(callback: Callback) -> bool:
    return any(kind.__name__.endswith("PruningCallback") for kind in type(callback).__mro__)


def _without_nan(hook: Hook, ours: OurKeys, epoch: int, logs: Logs) -> None:
    """In the progress bar a NaN reads as divergence, and as JSON it keeps logs from being sent."""
    keys = [key for key in logs if key.startswith(CV_PREFIX) or key in ours]
    unknown = [key for key in keys if np.isnan(logs[key]).any()]
    hook(epoch, {key: value for key, value in logs.items() if key not in unknown})


def _without_details(
    hook: Hook, ours: OurKeys, monitored: Collection[str], epoch: int, logs: Logs
) -> None:
    """Of our keys, the progress bar shows DBC, those of the folds, and any that is monitored."""

    def is_shown(key: str) -> bool:
        is_main = split_key(key)[1] == DBC or key.startswith(CV_PREFIX)
        return is_main or key in monitored or key not in ours

    hook(epoch, {key: value for key, value in logs.items() if is_shown(key)})


def _with_worst_for_nan(hook: Hook, objectives: dict[str, str], epoch: int, logs: Logs) -> None:
    """KerasTuner takes a first NaN for the best value, so it gets the worst value in its place.

    That value is finite, because the Bayesian search takes infinity for 0.
    """
    replacements = {}
    for key, direction in objectives.items():
        if math.isnan(logs[key]):
            worst = _WORST_DBC if split_key(key)[1] in KEYS else _WORST_METRIC
            replacements[key] = worst[direction]
    if replacements:
        logs = logs | replacements
    hook(epoch, logs)


def _on_measured_weights(
    callback: Callback, callbacks: Sequence[Callback], epoch: int, logs: Logs
) -> None:
    """Weights that are saved for one of our values must be those that had it."""
    with as_if_ended(callback.model, callbacks):
        callback.on_epoch_end(epoch, logs)


def _unless_nan(hook: Hook, monitor: Callback, epoch: int, logs: Logs) -> None:
    """A monitor would keep a first NaN as its best for good, and spend its patience on others."""
    saves_every_epoch = not getattr(monitor, "save_best_only", True)
    if saves_every_epoch or not math.isnan(logs[monitored_by(monitor)]):
        hook(epoch, logs)
    elif isinstance(monitor, keras.callbacks.ReduceLROnPlateau):
        # The hook that was skipped would also have logged the rate.
        rate = monitor.model.optimizer.learning_rate
        logs["learning_rate"] = float(keras.ops.convert_to_numpy(rate))
