"""How long a new model predicts badly, however well it trains."""

import math

import keras

from keras_dbc.backends import keras_internals

_LEFT_OF_START = 0.01  # A moving average is trusted once this share of its start is left.


def warm_up_epochs(model: keras.Model, n_steps: int | None) -> int:
    """Batch normalisation predicts with moving averages, which on small data take many epochs."""
    momenta = [
        layer.momentum
        for layer in keras_internals.all_layers(model)
        if isinstance(layer, keras.layers.BatchNormalization)
        and layer.trainable
        and layer.built
        and not keras.ops.convert_to_numpy(layer.moving_mean).any()
    ]
    slowest = max(momenta, default=0)
    if not (n_steps and 0 < slowest < 1):
        return 0
    return int(math.log(_LEFT_OF_START) / math.log(slowest) / n_steps)
