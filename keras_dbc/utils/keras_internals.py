"""Every use of Keras's private state. A Keras upgrade that breaks us should break here."""

import contextlib
import importlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class FitCall:
    """The arguments of the running `fit`, after `validation_split` has cut them."""

    x: Any
    y: Any
    sample_weight: Any
    steps_per_epoch: int | None
    callback_list: Any

    @property
    def callbacks(self) -> list[Any]:
        return list(self.callback_list.callbacks)

    def reorder(self, callbacks: list[Any]) -> None:
        """Change the order from the next hook on. The user's own list is left alone."""
        self.callback_list.callbacks = callbacks


def find_fit(model: Any) -> FitCall | None:
    """Find `model.fit` on the call stack, since no attribute holds its data."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "fit" and module.startswith("keras.src.backend."):
            local = frame.f_locals
            names = ("x", "y", "sample_weight", "steps_per_epoch", "callbacks")
            if local.get("self") is model and all(name in local for name in names):
                return FitCall(*(local[name] for name in names))
        frame = frame.f_back
    return None


def all_layers(model: Any) -> list[Any]:
    """Every layer inside `model`, those nested in custom layers too."""
    return model._flatten_layers(include_self=False)


@contextlib.contextmanager
def overridden(layer: Any, name: str, value: Any) -> Iterator[None]:
    """Replace an attribute of one layer for a while, unseen by Keras's state tracking."""
    state, absent = vars(layer), object()
    previous = state.get(name, absent)
    state[name] = value
    try:
        yield
    finally:
        if previous is absent:
            del state[name]
        else:
            state[name] = previous


def with_dtype_policy(layer: Any, policy: Any) -> contextlib.AbstractContextManager[None]:
    return overridden(layer, "_dtype_policy", policy)


def skip_nan(monitor: Any) -> None:
    """Make one of Keras's monitoring callbacks pass over epochs whose value is NaN.

    Left alone, it keeps a first NaN as its best value for good, and spends its patience on
    epochs that were not measured.
    """
    if not isinstance(vars(monitor).get("on_epoch_end"), _SkipNan):
        monitor.on_epoch_end = _SkipNan(monitor)


class _SkipNan:
    """A class rather than a closure, so that the monitor can still be copied and pickled."""

    def __init__(self, monitor: Any) -> None:
        self.monitor = monitor

    def __call__(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        monitor = self.monitor
        value = (logs or {}).get(monitor.monitor, 0.0)
        if value == value:
            type(monitor).on_epoch_end(monitor, epoch, logs)
        elif logs is not None and hasattr(monitor, "min_lr"):
            # ReduceLROnPlateau also logs the rate, and History needs it in every epoch.
            logs["learning_rate"] = float(monitor.model.optimizer.learning_rate)


class SharedWriter:
    """Writes through a `keras.callbacks.TensorBoard`'s own writer of its training run.

    A second event file in that folder would not do: TensorBoard's Python loader follows one
    growing file per run.
    """

    def __init__(self, tensorboard: Any) -> None:
        self._tensorboard = tensorboard

    def write(self, summary: bytes, step: int) -> None:
        writer = self._tensorboard._train_writer
        if hasattr(writer, "as_default"):
            with writer.as_default():
                self._tensorboard.summary.experimental.write_raw_pb(summary, step=step)
        else:  # without TensorFlow, Keras writes with tensorboardX
            message = importlib.import_module("tensorboardX.proto.summary_pb2").Summary
            writer._get_file_writer().add_summary(message.FromString(summary), step)
        self.flush()

    def flush(self) -> None:
        self._tensorboard._train_writer.flush()
