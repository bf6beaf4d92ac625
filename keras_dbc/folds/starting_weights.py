"""Whether a model's weights may already have seen its rows, which would leak into every fold."""

import keras
import numpy as np
from keras import ops

from keras_dbc.backends import keras_internals
from keras_dbc.backends.base import Tensors
from keras_dbc.folds.rows import Rows
from keras_dbc.models.caller import Caller, as_tensor
from keras_dbc.utils.convert import to_numpy

_LEARNED = 0.9  # a loss below this share of a constant prediction's is no luck
_CHECKED_ROWS = 128


def may_have_seen(caller: Caller, rows: Rows) -> bool:
    """Pretrained layers under a new head are taken to have learned from other data."""
    model = caller.model
    if _has_new_head(model):
        return False
    return bool(ops.convert_to_numpy(model.optimizer.iterations)) or _beats_a_constant(caller, rows)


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
    inputs = caller.as_in_fit(rows.data.take(rows.places[sample]))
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
