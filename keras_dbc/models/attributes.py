"""Keeps our calls of a model from advancing what its layers count in Python."""

import contextlib
from collections.abc import Iterator

import keras
import numpy as np

from keras_dbc.backends import keras_internals


@contextlib.contextmanager
def counters_preserved(model: keras.Model) -> Iterator[None]:
    """Afterwards, the model, its layers and its loss have the plain numbers that they had."""
    losses = keras.tree.flatten(getattr(model, "loss", None))
    saved = []
    for owner in (model, *keras_internals.all_layers(model), *losses):
        is_built = getattr(owner, "built", True)  # What `build` sets must stay.
        state = getattr(owner, "__dict__", {}) if is_built else {}
        for name, value in state.items():
            if type(value) is not bool and isinstance(value, int | float | np.number):
                saved.append((state, name, value))
    try:
        yield
    finally:
        for state, name, value in saved:
            state[name] = value
