"""Programs that use only release 3's public API, so that any later release can run them."""

import keras
import numpy as np
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping
from tests.helpers import SMALL, SetWeights, blobs, frozen, nearest_centre

X, Y = blobs(90, 64, 3)
IMAGES = X.reshape(-1, 8, 8, 1)
Y[:4] = (Y[:4] + 1) % 3
PATIENTS = np.repeat([f"patient {number}" for number in range(30)], 3)
W, B = nearest_centre(64, 3)
GOOD, FAIR, POOR = ([W, B + np.array([shift, 0, 0])] for shift in (0, 85, 100))
DIVERGED = [np.nan * W, B]
SCRIPT = [POOR, GOOD, FAIR, FAIR, POOR]


def jittered(batch):
    """Each call gives other variants, in every process."""
    return batch + np.random.default_rng().normal(size=batch.shape).astype("float32")


def fit(*callbacks, script=SCRIPT, epochs=6, y=Y, **options):
    """With the usual script, the second epoch is by far the best."""
    dense = layers.Dense(3, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(name="flat"), dense])
    callbacks = [SetWeights(script), *callbacks]
    options |= {"epochs": epochs, "callbacks": callbacks, "shuffle": False, "verbose": 0}
    return frozen(model, metrics=["accuracy"]).fit(IMAGES, y, **options)


def backup_callbacks(folder):
    callback = DBCCallback(**SMALL, augment=jittered)
    stoppers = [DBCEarlyStopping("loss", patience=5), DBCEarlyStopping()]
    return [callback, *stoppers, keras.callbacks.BackupAndRestore(folder)]
