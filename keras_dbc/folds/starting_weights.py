"""Whether a model's weights may already have seen its rows, which would leak into every fold."""

import math
import weakref
from collections.abc import Collection, Mapping
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.data import Dataset
from keras_dbc.folds.rows import Rows
from keras_dbc.models.caller import Caller, as_tensor
from keras_dbc.utils.convert import to_numpy

_LEARNED = 0.9  # a loss below this share of a constant prediction's is no luck
_CHECKED_ROWS = 128
_KEPT_VALUES = 64  # of each weight, by which its starting value is known again


class _Lesson(NamedTuple):
    """A fit that trained a layer.

    Attributes:
        sketch: That of its rows.
        start: The `first_values` of the layer before it.
    """

    sketch: frozenset[str]
    start: bytes


_LESSONS: weakref.WeakKeyDictionary[keras.Layer, list[_Lesson]] = weakref.WeakKeyDictionary()


def trained_layers(model: keras.Model) -> list[keras.Layer]:
    """Those that hold a trainable weight themselves, and not only through other layers."""
    layers = model, *keras_internals.all_layers(model)
    return [layer for layer in layers if any(w.trainable for w in own_weights(layer))]


def layers_with(model: keras.Model, indices: Collection[int]) -> list[keras.Layer]:
    """Those that hold one of the variables at these indices."""
    ids = {id(variable) for index, variable in enumerate(model.variables) if index in indices}
    layers = keras_internals.all_layers(model) if ids else []
    return [layer for layer in layers if not ids.isdisjoint(map(id, own_weights(layer)))]


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    inner = {id(w) for part in keras_internals.all_layers(layer) for w in part.weights}
    return [weight for weight in layer.weights if id(weight) not in inner]


def first_values(layer: keras.Layer) -> bytes:
    """Only so many are read from the device."""
    return b"".join(map(_values_of, own_weights(layer)))


def frozen_values(model: keras.Model) -> dict[int, bytes]:
    """Some of each frozen layer's weights, by their index in `model.weights`."""
    layers = keras_internals.all_layers(model)
    frozen = {id(w) for layer in layers if not layer.trainable for w in layer.non_trainable_weights}
    weights = enumerate(model.weights)
    return {index: _values_of(weight) for index, weight in weights if id(weight) in frozen}


def still_has(model: keras.Model, values: Mapping[int, bytes]) -> bool:
    """Whether these `frozen_values` are unchanged."""
    weights = model.weights
    return all(_values_of(weights[index]) == own for index, own in values.items())


def _values_of(weight: keras.Variable) -> bytes:
    return to_numpy(_first_of(weight.value)).tobytes()


def _first_of(value: Tensor) -> Tensor:
    is_on_host = keras.config.backend() == "jax" and value.device.platform == "cpu"
    flat = to_numpy(value).ravel() if is_on_host else ops.ravel(value)  # JAX compiles each shape.
    return flat[:: math.ceil(flat.shape[0] / _KEPT_VALUES) or 1]


def note_training(starts: Mapping[keras.Layer, bytes], data: Dataset) -> None:
    """These layers, whose `first_values` were so, have been trained on the rows."""
    sketch = frozenset(data.identity.sketch)
    for layer, start in starts.items():
        lessons = _LESSONS.setdefault(layer, [])
        if not any(lesson.sketch == sketch for lesson in lessons):
            lessons.append(_Lesson(sketch, start))


def layers_that_saw(model: keras.Model, data: Dataset) -> list[keras.Layer]:
    """Those that a fit with our callback has trained on some of the rows, and not reset since."""
    found = []
    for layer in (model, *keras_internals.all_layers(model)):
        lessons = _LESSONS.get(layer, [])
        same = [lesson for lesson in lessons if not lesson.sketch.isdisjoint(data.identity.sketch)]
        if same and first_values(layer) != same[0].start:
            found.append(layer)
    return found


def may_have_seen(caller: Caller, rows: Rows) -> bool:
    """Pretrained layers under a new head are taken to have learned from other data."""
    model = caller.model
    has_stepped = bool(ops.convert_to_numpy(model.optimizer.iterations))
    if not _has_new_head(model):
        return has_stepped or _beats_a_constant(caller, rows)
    # A bias also stays where it was if the loss ignores it, or its output.
    may_be_idle = has_stepped or len(keras.tree.flatten(rows.y)) > 1
    return may_be_idle and _beats_a_constant(caller, rows)


def _has_new_head(model: keras.Model) -> bool:
    """The first step of training moves the last layer's bias from where it was initialised."""
    last_weight: keras.Variable = model.trainable_weights[-1]
    for layer in keras_internals.all_layers(model):
        if getattr(layer, "bias", None) is last_weight:
            initializer = getattr(layer, "bias_initializer", None)
            if isinstance(initializer, keras.initializers.Zeros | keras.initializers.Constant):
                initial = to_numpy(getattr(initializer, "value", 0))
                return bool(
                    np.allclose(ops.convert_to_numpy(last_weight), initial, rtol=1e-6, atol=0)
                )
    return False


def _beats_a_constant(caller: Caller, rows: Rows) -> bool:
    order = rows.by_content
    sample = order[:: max(1, len(order) // _CHECKED_ROWS)]
    inputs = caller.as_in_fit(rows.data.take(rows.indices[sample]))
    labels = caller.as_in_fit([leaf[sample] for leaf in keras.tree.flatten(rows.y)])

    def losses(leaves: Tensors) -> Tensors:
        tensors = [as_tensor(leaf) for leaf in leaves]
        y = keras.tree.pack_sequence_as(rows.y, tensors[len(inputs) :])
        with keras_internals.inner_scope([]):
            y_pred = caller.all_outputs(tensors[: len(inputs)])
            constant = keras.tree.map_structure(_mean_in_each_row, y_pred)
            return [
                ops.convert_to_tensor(keras_internals.compiled_loss(caller.model, y, each, None))
                for each in (y_pred, constant)
            ]

    with caller.measuring():
        own, constant = map(to_numpy, caller.runtime.run_once(losses, [*inputs, *labels]))
    return bool(own < constant - (1 - _LEARNED) * abs(constant))


def _mean_in_each_row(output: Tensors) -> Tensors:
    mean = ops.zeros_like(output) + ops.mean(output, axis=0, keepdims=True)
    keras_internals.attach(mean, keras_internals.mask_of(output), None)
    return mean
