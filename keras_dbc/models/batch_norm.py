"""Measures the statistics of batch normalisation at a model's present weights.

This is from Ioffe and Szegedy's paper on the layer, and is now known as precise batch norm.
"""

from collections.abc import Sequence

import keras

from keras_dbc import backends
from keras_dbc.backends import keras_internals
from keras_dbc.utils.aliases import Nested


def trained_in(model: keras.Model) -> list[keras.layers.BatchNormalization]:
    kind = keras.layers.BatchNormalization
    layers = keras_internals.all_layers(model)
    return [layer for layer in layers if isinstance(layer, kind) and layer.trainable]


def measure_anew(copy: keras.Model, batches: Sequence[Nested]) -> None:
    """Each moving statistic becomes the mean of those of the batches. It changes the momenta."""
    layers = trained_in(copy)
    with backends.runtime_for(copy).measuring():
        for n_seen, batch in enumerate(batches):
            for layer in layers:
                layer.momentum = n_seen / (n_seen + 1)
            copy(batch, training=True)
