"""Programs that use only release 4's public API, so that any later release can run them."""

import keras
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping
from tests.helpers import SMALL, blobs

X, Y = blobs(100, 12)
Y[:15] = 1 - Y[:15]
NUMBERS = X[:, 0] + X[:, 1]


def classifier(rate=0.03):
    keras.utils.set_random_seed(0)
    stack = [layers.Dense(32, "relu"), layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((12,)), *stack])
    model.compile(keras.optimizers.Adam(rate), "binary_crossentropy", metrics=["accuracy"])
    return model


def regressor():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((12,)), layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.005), "mse", metrics=["mae"])
    return model


def fit(model, *callbacks, y=Y, epochs=12, **options):
    options |= {"epochs": epochs, "batch_size": 20, "shuffle": False, "verbose": 0}
    return model.fit(X, y, callbacks=list(callbacks), **options)


def backup_callbacks(folder):
    stopper = DBCEarlyStopping(verbose=0)
    return [DBCCallback(**SMALL), stopper, keras.callbacks.BackupAndRestore(folder)]
