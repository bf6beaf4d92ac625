"""Networks that the speed and device benchmarks share. They need no data set."""

import keras
from keras import layers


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
