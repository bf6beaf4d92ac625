"""Reads and sets a model's weights, and finds those that the user would end up with."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor

Variable: TypeAlias = keras.Variable | Tensor
"""One of Keras's weights, or a buffer of a torch module."""


def state_of(model: keras.Model) -> list[Variable]:
    """Its weights, and then the buffers of any torch module in it, which `get_weights` omits."""
    return [*model.weights, *backends.runtime_for(model).buffers(model)]


def changing_weights(model: keras.Model) -> list[keras.Variable]:
    """A frozen backbone's weights are left out, as reading them all in each epoch would be slow."""
    return model.trainable_weights or model.weights


def snapshot(model: keras.Model) -> list[np.ndarray]:
    """A copy of the values of `state_of(model)`."""
    return [_copy_of(variable) for variable in state_of(model)]


def training_state(model: keras.Model) -> list[tuple[Variable, np.ndarray]]:
    """All that a step may change, with a copy of its value, as `holding` takes them."""
    frozen: set[int] = set()
    for layer in keras_internals.all_layers(model):
        if not layer.trainable and not layer.trainable_weights:
            frozen.update(map(id, layer.weights))
    buffers = backends.runtime_for(model).buffers(model)
    variables = [*model.variables, *buffers, *model.optimizer.variables]
    averages = keras_internals.moving_averages(model, ())
    sources = {id(average): _averaged(model, weight, average) for weight, average in averages}
    return [
        (variable, _copy_of(sources.get(id(variable), variable)))
        for variable in variables
        if id(variable) not in frozen
    ]


def _averaged(model: keras.Model, weight: Variable, average: Variable) -> Variable:
    """An average is zero until the first step, which does not read it."""
    return average if _copy_of(model.optimizer.iterations) else weight


def restore(model: keras.Model, values: Sequence[np.ndarray]) -> None:
    """Set the model to a `snapshot`. One in an earlier release's backup has no buffers."""
    for variable, value in zip(state_of(model), values, strict=False):
        _replace(variable, value)


@contextlib.contextmanager
def holding(values: Iterable[tuple[Variable, np.ndarray]]) -> Iterator[None]:
    """Give each weight of these (weight, value) pairs its value, and afterwards its own again."""
    with contextlib.ExitStack() as undo:
        for variable, value in values:
            old = _replace(variable, value)
            if old is not None:
                undo.callback(_assign, variable, old)
        yield


def as_if_ended(
    model: keras.Model, callbacks: Sequence[keras.callbacks.Callback]
) -> contextlib.AbstractContextManager[None]:
    """A context in which the model has the weights that it would have if `fit` ended now.

    With `use_ema=True`, `fit` ends by replacing the weights with their moving averages.
    """
    averages = keras_internals.moving_averages(model, callbacks)
    return holding(
        (weight, _copy_of(_averaged(model, weight, average))) for weight, average in averages
    )


def _copy_of(variable: Variable) -> np.ndarray:
    return np.array(keras.ops.convert_to_numpy(variable))


def _assign(variable: Variable, value: Tensor) -> None:
    if hasattr(variable, "assign"):
        variable.assign(value)
    else:
        variable.copy_(keras.ops.convert_to_tensor(value))


def _replace(variable: Variable, value: np.ndarray) -> Tensor | None:
    """Assign `value` and return the old one.

    A variable that has the value already gives None and is left alone, as another fit may share it.
    """
    old = _copy_of(variable)
    if np.array_equal(old, value):
        return None
    if keras.config.backend() == "jax":
        old = variable.value  # `fit` holds this array, so putting a copy back would double it.
    _assign(variable, value)
    return old
