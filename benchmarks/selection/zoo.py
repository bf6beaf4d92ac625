"""Trains models with random settings on small grey images, until they fit their rows."""

from pathlib import Path

import keras
import numpy as np
from keras import layers

from benchmarks.datasets import images
from benchmarks.datasets.split import Split

TRAINING_ROWS = {"digits": 500, "fashion": 2000, "mnist": 1000}
ARCHITECTURES = ("mlp", "cnn")
MODELS_PER_ARCHITECTURE = 18
MAX_EPOCHS = 120


def load(data: str) -> Split:
    return getattr(images, data)(0, TRAINING_ROWS[data])


class _StopWhenFitted(keras.callbacks.Callback):
    def __init__(self, split: Split) -> None:
        super().__init__()
        self.split = split

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        if logs["accuracy"] > 0.93:  # dropout hides the real fit, so check without it
            predicted = self.model.predict_on_batch(self.split.x).argmax(1)
            self.model.stop_training = np.mean(predicted == self.split.y) >= 0.99


def _train(architecture: str, index: int, split: Split) -> keras.Model:
    rng = np.random.default_rng([ARCHITECTURES.index(architecture), index])
    keras.utils.set_random_seed(index)
    gain = float(rng.choice([0.5, 1, 2, 6, 20]))
    dropout = float(rng.choice([0, 0, 0.2, 0.4]))

    def options() -> dict:
        initializer = keras.initializers.VarianceScaling(gain)
        return {"activation": "relu", "kernel_initializer": initializer}

    stack = [keras.Input(split.x.shape[1:])]
    if architecture == "cnn":
        filters = int(rng.choice([8, 16]))
        for _ in range(rng.integers(1, 3)):
            stack += [layers.Conv2D(filters, 3, padding="same", **options()), layers.MaxPooling2D()]
    stack += [layers.Flatten()]
    width = int(rng.choice([64, 128, 256]))
    for _ in range(rng.integers(1, 4) if architecture == "mlp" else 1):
        stack += [layers.Dense(width, **options())]
    model = keras.Sequential([*stack, layers.Dropout(dropout), layers.Dense(split.n_classes)])
    model.compile(
        keras.optimizers.AdamW(float(rng.choice([1e-3, 3e-3, 8e-3])), float(rng.choice([0, 0.05]))),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    model.fit(
        split.x,
        split.y,
        batch_size=int(rng.choice([32, 64, 128])),
        epochs=MAX_EPOCHS,
        callbacks=[_StopWhenFitted(split)],
        verbose=0,
    )
    return model


def train_missing(data: str, cache: Path) -> list[Path]:
    """Return the files of the data set's models, training those not yet in `cache`."""
    split, paths = load(data), []
    cache.mkdir(parents=True, exist_ok=True)
    for architecture in ARCHITECTURES:
        for index in range(MODELS_PER_ARCHITECTURE):
            paths.append(cache / f"{data}-{architecture}-{index}.keras")
            if not paths[-1].exists():
                _train(architecture, index, split).save(cache / "partial.keras")
                (cache / "partial.keras").rename(paths[-1])
                keras.backend.clear_session()
                print("trained", paths[-1].stem, flush=True)
    return paths
