"""Networks that the speed and device benchmarks share. They need no data set."""

import keras
from keras import layers

from benchmarks.minilm import Positions


def classifier(shape: tuple[int, ...], *stack: keras.Layer, n_classes: int = 10) -> keras.Model:
    model = keras.Sequential([keras.Input(shape), *stack, layers.Dense(n_classes)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    return model


def small_cnn() -> keras.Model:
    """For grey images of 28×28."""
    stack = []
    for filters in (16, 32):
        stack += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D()]
    return classifier((28, 28, 1), *stack, layers.Flatten(), layers.Dense(64, "relu"))


def small_vit(width: int = 64, depth: int = 4) -> keras.Model:
    """For photos of 32×32, in 64 patches."""
    photos = keras.Input((32, 32, 3))
    x = Positions()(layers.Reshape((-1, width))(layers.Conv2D(width, 4, strides=4)(photos)))
    for _ in range(depth):
        normal = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(4, width // 4)(normal, normal)
        x += layers.Dense(width)(layers.Dense(2 * width, "gelu")(layers.LayerNormalization()(x)))
    body = keras.Model(photos, layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x)))
    return classifier((32, 32, 3), body)
