"""What the callback adds to a fit, beside what a validation split adds."""

import importlib.util
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from benchmarks.datasets.split import Split
from benchmarks.speed.clock import steady, timed
from keras_dbc import DBCCallback

VARIANTS = {"default": {}, "n_pairs=0": {"n_pairs": 0}}
_CAN_LOG = importlib.util.find_spec("tensorboard") is not None
SPLIT = "validation_split=0.2"


def _finish_training(model: keras.Model) -> None:
    """A device, or JAX on a CPU, may still be at it when a hook is called."""
    keras.ops.convert_to_numpy(model.trainable_variables[-1])


class _Timed(keras.callbacks.Callback):
    """Runs a callback in a list of its own, so that several can be timed in one fit."""

    def __init__(self, callback: DBCCallback) -> None:
        super().__init__()
        self.callback, self.seconds = callback, list[float]()

    def _time(self, hook: Any, *args: Any) -> None:
        _finish_training(self.model)
        self.seconds.append(timed(lambda: hook(*args))[0])

    def on_train_begin(self, logs: dict) -> None:
        self._list = keras.callbacks.CallbackList([self.callback], model=self.model, **self.params)
        self._time(self._list.on_train_begin, {})

    def on_epoch_begin(self, epoch: int, logs: dict) -> None:
        self._list.on_epoch_begin(epoch)

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        self._time(self._list.on_epoch_end, epoch, dict(logs))

    def on_train_end(self, logs: dict) -> None:
        self._time(self._list.on_train_end, {})


class _Validation(keras.callbacks.Callback):
    seconds = 0.0

    def on_test_begin(self, logs: dict) -> None:
        _finish_training(self.model)
        self.seconds -= time.perf_counter()

    def on_test_end(self, logs: dict) -> None:
        self.seconds += time.perf_counter()


class FitCost(NamedTuple):
    """Seconds."""

    hooks: dict[str, list[float]]  # of each variant: set-up, each epoch, and the end
    validation: float
    bare: float

    def __str__(self) -> str:
        lines = [
            f"training alone: {self.bare:.1f} s",
            f"{SPLIT}: {self.validation / self.bare:.1%}",
        ]
        for name, (set_up, first, *later, end) in self.hooks.items():
            lines.append(
                f"{name}: {sum(self.hooks[name]) / self.bare:.1%} (set-up {set_up:.2f} s, first "
                f"measurement {first:.2f} s, later ones {np.median(later):.3f} s, end {end:.2f} s)"
            )
        return "\n".join(lines)


def fit_cost(model: keras.Model, x: np.ndarray, y: np.ndarray, **options: Any) -> FitCost:
    """Each variant of the callback, with its logs, and validation, all timed within one fit.

    At equal training steps, a split of 0.2 evaluates one row for every four that it trains on.
    """
    held, validation = (x[: len(x) // 4], y[: len(y) // 4]), _Validation()
    with tempfile.TemporaryDirectory() as logs:
        ours = {
            name: _Timed(DBCCallback(x, y, log_dir=f"{logs}/{name}" if _CAN_LOG else None, **given))
            for name, given in VARIANTS.items()
        }
        options |= {"callbacks": [validation, *ours.values()], "validation_data": held}
        total, _ = timed(lambda: model.fit(x, y, verbose=0, **options))
    hooks = {name: each.seconds for name, each in ours.items()}
    bare = total - validation.seconds - sum(map(sum, hooks.values()))
    return FitCost(hooks, validation.seconds, bare)


class _Steps(keras.callbacks.Callback):
    """Times each epoch's training steps but the first, before which there may be set-up."""

    seconds = 0.0

    def on_train_batch_begin(self, batch: int, logs: dict) -> None:
        if batch == 1:
            self.seconds -= time.perf_counter()

    def on_test_begin(self, logs: dict) -> None:
        _finish_training(self.model)
        self.seconds += time.perf_counter()


def cost_with_validation(
    build: Callable[[], keras.Model], split: Split, epochs: int, batch_size: int
) -> tuple[float, float]:
    """Seconds of a fit with the callback, and of those parts of it that a plain fit has too.

    Those are compiling, the training steps and plain validation passes. All else counts as ours.
    """

    def fit(model: keras.Model, rows: slice, **options: Any) -> float:
        held = split.x_test[rows], split.y_test[rows]
        options |= {"validation_data": held, "batch_size": batch_size, "verbose": 0}
        return timed(lambda: model.fit(split.x[rows], split.y[rows], **options))[0]

    compiling = fit(build(), slice(batch_size))
    model = build()
    steps = _Steps()
    total = fit(model, slice(None), epochs=epochs, callbacks=[steps, DBCCallback()])
    n_steps = steps.params["steps"]
    training = steps.seconds * n_steps / (n_steps - 1)
    one_pass = steady(lambda: model.evaluate(split.x_test, split.y_test, batch_size, verbose=0))
    return total, compiling + training + epochs * one_pass
