"""What a model and its layers keep in plain Python attributes, which our calls must not move."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.utils.failures import attempt

_KERAS_FLAGS = ("built", "training", "stop_training", "stop_evaluating", "stop_predicting")


class Attribute(NamedTuple):
    owner: keras.Layer
    name: str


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


class Attributes:
    """The plain numbers and flags of a model, its layers, its loss and its optimizer, as they are.

    A step that Keras traces keeps those that it saw, and one that runs in Python follows them.
    """

    def __init__(self, model: keras.Model) -> None:
        layers = keras_internals.all_layers(model)
        optimizers = model.optimizer, *keras_internals.inner_optimizers(model)
        self._states = [
            getattr(owner, "__dict__", {})
            for owner in (*layers, model, *keras.tree.flatten(model.loss), *optimizers)
        ]
        self.values = [
            {name: value for name, value in state.items() if _is_setting(name, value)}
            for state in self._states
        ]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attributes) and self.values == other.values

    @property
    def have_changed(self) -> bool:
        pairs = zip(self._states, self.values, strict=True)
        return any(
            state.get(name) is not values[name] for state, values in pairs for name in values
        )

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """A context that starts with these values. Whatever it changes is undone."""
        present = []
        for state, values in zip(self._states, self.values, strict=True):
            present.append({name: state[name] for name in values if name in state})
            state.update(values)
        try:
            yield
        finally:
            for state, values in zip(self._states, present, strict=True):
                state.update(values)


@contextlib.contextmanager
def objects_preserved(model: keras.Model) -> Iterator[list[Attribute]]:
    """Afterwards, the model and its layers have their arrays and lists back.

    It gives those that changed.
    """
    saved = [
        (Attribute(owner, name), value, list(value) if isinstance(value, list) else None)
        for owner in (model, *keras_internals.all_layers(model))
        for name, value in vars(owner).items()
        if not name.startswith("_") and (isinstance(value, list) or hasattr(value, "shape"))
    ]
    changed: list[Attribute] = []
    try:
        yield changed
    finally:
        for attribute, value, items in saved:
            state = vars(attribute.owner)
            has_grown = items is not None and len(items) != len(value)
            if has_grown:
                value[:] = items
            is_replaced = state.get(attribute.name) is not value
            if has_grown or (is_replaced and not isinstance(value, np.number)):
                state[attribute.name] = value
                changed.append(attribute)


def is_read_by(step: Callable[[], object], attribute: Attribute, model: keras.Model) -> bool:
    """Or else it is only written, as the attention scores that a layer keeps for a plot are."""

    def runs_without_it() -> bool:
        with objects_preserved(model):
            vars(attribute.owner)[attribute.name] = object()
            step()
        return True

    return not attempt(runs_without_it)


def _is_setting(name: str, value: object) -> bool:
    if type(value) is bool:
        return not name.startswith("_") and name not in _KERAS_FLAGS
    return isinstance(value, int | float | np.number)
