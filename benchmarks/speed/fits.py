"""What the callback adds to a fit.

Its work is timed where it happens. The difference of two fits would not do, since tf.data stalls
for up to seconds between epochs, with or without the callback.
"""

import contextlib
import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import keras
import numpy as np

from benchmarks.speed.clock import timed
from keras_dbc import DBCCallback

_CAN_LOG = importlib.util.find_spec("tensorboard") is not None
# Those of a validation pass are timed with the pass. The callback has none at a step's end.
_HOOKS = "on_train_begin", "on_epoch_begin", "on_train_batch_begin", "on_epoch_end", "on_train_end"


def _finish_training(model: keras.Model) -> None:
    """A device, or JAX on a CPU, may still be at it when a hook is called."""
    keras.ops.convert_to_numpy(model.trainable_variables[-1])


@contextlib.contextmanager
def _timed_hooks() -> Iterator[dict[str, list[float]]]:
    """The seconds of each call of Keras's list of callbacks, by hook."""
    seconds: dict[str, list[float]] = {name: [] for name in _HOOKS}

    def timing(name: str, hook: Callable[..., None]) -> Callable[..., None]:
        def run(callbacks: keras.callbacks.CallbackList, *args: Any, **kwargs: Any) -> None:
            start = time.perf_counter()
            hook(callbacks, *args, **kwargs)
            seconds[name].append(time.perf_counter() - start)

        return run

    hooks = {name: timing(name, getattr(keras.callbacks.CallbackList, name)) for name in _HOOKS}
    with mock.patch.multiple(keras.callbacks.CallbackList, **hooks):
        yield seconds


class _Passes(keras.callbacks.Callback):
    """Times each validation pass."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []

    def on_test_begin(self, logs: dict) -> None:
        _finish_training(self.model)
        self.seconds.append(-time.perf_counter())

    def on_test_end(self, logs: dict) -> None:
        self.seconds[-1] += time.perf_counter()


class FitCost(NamedTuple):
    """Seconds."""

    plain: float
    epochs: list[float]  # at each one's end
    other_hooks: float
    validation: float  # beyond plain passes
    n_with_dbc: int

    def __str__(self) -> str:
        ours = sum(self.epochs) + self.other_hooks + self.validation
        return (
            f"a plain fit takes {self.plain:.1f} s, and the callback adds {ours / self.plain:.1%}\n"
            f"first epoch {self.epochs[0]:.2f} s, later ones {np.median(self.epochs):.3f} s, last "
            f"{self.epochs[-1]:.2f} s, other hooks {self.other_hooks:.2f} s, validation passes "
            f"{self.validation:.2f} s\nDBC in {self.n_with_dbc} of {len(self.epochs)} epochs"
        )


def fit_cost(model: keras.Model, x: np.ndarray, y: np.ndarray, **options: Any) -> FitCost:
    """The default callback, with its logs."""
    passes = _Passes()
    with tempfile.TemporaryDirectory() as logs, _timed_hooks() as hooks:
        callback = DBCCallback(log_dir=logs if _CAN_LOG else None)
        callbacks = [callback, passes] if "validation_data" in options else [callback]
        total, history = timed(lambda: model.fit(x, y, verbose=0, callbacks=callbacks, **options))
    validation = 0.0
    if passes.seconds:
        plain = _Passes()
        for _ in range(5):  # The first compiles, as the fit's first did.
            held_out = options["validation_data"]
            model.evaluate(*held_out, options["batch_size"], verbose=0, callbacks=[plain])
        later = np.median(plain.seconds[1:]) * (len(passes.seconds) - 1)
        validation = sum(passes.seconds) - plain.seconds[0] - later
    in_hooks = sum(map(sum, hooks.values()))
    epochs = hooks["on_epoch_end"]
    n_with_dbc = int(np.isfinite(history.history.get("dbc", [])).sum())
    plain_fit = total - in_hooks - validation
    return FitCost(plain_fit, epochs, in_hooks - sum(epochs), validation, n_with_dbc)
