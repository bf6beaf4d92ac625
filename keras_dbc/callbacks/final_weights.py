"""The weights that the user would end with, and ways to hold others for a while."""

import collections
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.backends import keras_internals


def state_of(model: Any) -> list[Any]:
    """Its weights, and then the buffers of any torch module in it, which `get_weights` omits."""
    return [*model.weights, *backends.runtime_for(model).buffers(model)]


def changing_weights(model: Any) -> list[Any]:
    """A frozen backbone's are left out, as reading them all in each epoch would be slow."""
    return model.trainable_weights or model.weights


def _value(held: Any) -> np.ndarray:
    return np.array(keras.ops.convert_to_numpy(held))


def snapshot(model: Any) -> list[np.ndarray]:
    return list(map(_value, state_of(model)))


def _assign(held: Any, value: np.ndarray) -> None:
    if hasattr(held, "assign"):
        held.assign(value)
    else:
        held.copy_(keras.ops.convert_to_tensor(value))


def _change(values: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, np.ndarray]]:
    """Yields each with its old value. Equal ones are left alone, as another fit may share them."""
    for held, value in values:
        old = _value(held)
        if not np.array_equal(old, value):
            if keras.config.backend() == "jax":
                old = held.value  # `fit` holds this array, so a copy would stay beside it
            _assign(held, value)
            yield held, old


def restore(model: Any, values: Sequence[np.ndarray]) -> None:
    """From a `snapshot`. One in an earlier release's backup has no buffers."""
    collections.deque(_change(zip(state_of(model), values, strict=False)), maxlen=0)


@contextlib.contextmanager
def holding(values: Iterable[tuple[Any, Any]]) -> Iterator[None]:
    """Give each weight of these (weight, value) pairs its value, and then its own again."""
    with contextlib.ExitStack() as undo:
        for held, old in _change(values):
            undo.callback(_assign, held, old)
        yield


def as_if_ended(model: Any, callbacks: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
    """With `use_ema=True`, `fit` ends by replacing the weights with their moving averages."""
    averages = keras_internals.moving_averages(model, callbacks)
    return holding((weight, keras.ops.convert_to_numpy(average)) for weight, average in averages)
