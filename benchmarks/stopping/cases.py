"""The training runs of the stopping benchmark, split by data set into parts."""

from typing import NamedTuple

import keras
from keras import layers

from benchmarks import datasets


class Case(NamedTuple):
    data: str
    model: str  # "mlp" or "cnn", with "+dropout", "+augment" or "+cosine"
    noise: float
    epochs: int
    batch_size: int = 32

    @property
    def name(self) -> str:
        return f"{self.data}-{self.model}-{round(100 * self.noise)}"


PARTS = {
    "tuning": [
        Case("wine", "mlp", 0, 150, 16),
        Case("wine", "mlp+cosine", 0, 150, 16),
        Case("wine", "mlp", 0.2, 150, 16),
        Case("wine", "mlp+dropout", 0.3, 150, 16),
        Case("cancer", "mlp", 0, 150),
        Case("cancer", "mlp+cosine", 0, 150),
        Case("cancer", "mlp", 0.2, 150),
        Case("cancer", "mlp+dropout", 0.3, 150),
        Case("teacher", "mlp", 0, 100),
        Case("teacher", "mlp+dropout", 0.2, 100),
        Case("teacher", "mlp+cosine", 0.4, 100),
        Case("digits", "mlp", 0, 100),
        Case("digits", "cnn", 0, 80),
        Case("digits", "mlp", 0.2, 100),
        Case("digits", "mlp+dropout", 0.4, 100),
        Case("digits", "cnn+cosine", 0.3, 80),
        Case("mnist", "mlp", 0, 60, 64),
        Case("mnist", "cnn", 0, 40, 64),
        Case("mnist", "mlp", 0.2, 60, 64),
        Case("mnist", "mlp+dropout", 0.4, 60, 64),
        Case("mnist", "cnn", 0.3, 40, 64),
        Case("clusters", "mlp", 0, 100),
        Case("clusters", "mlp", 0.2, 100),
        Case("clusters", "mlp+dropout", 0.4, 100),
        Case("photos", "cnn", 0, 40),
        Case("photos", "cnn+augment", 0, 40),
        Case("photos", "cnn", 0.25, 40),
        Case("photos", "cnn+dropout", 0.25, 40),
    ],
    "confirmation": [
        Case("satellite", "mlp", 0, 100),
        Case("satellite", "mlp", 0.2, 100),
        Case("satellite", "mlp+cosine", 0.4, 100),
        Case("letters", "mlp+cosine", 0, 100),
        Case("letters", "mlp+dropout", 0.2, 100),
        Case("letters", "mlp", 0.4, 100),
        Case("dna", "mlp+dropout", 0, 100),
        Case("dna", "mlp", 0.3, 100),
        Case("fashion", "mlp", 0, 60, 64),
        Case("fashion", "cnn", 0, 40, 64),
        Case("fashion", "mlp", 0.2, 60, 64),
        Case("fashion", "mlp+dropout", 0.4, 60, 64),
        Case("fashion", "cnn", 0.3, 40, 64),
        Case("fashion", "cnn+augment", 0.2, 40, 64),
    ],
    # Built so that the signal does not apply: shows what the user is left with.
    "outside": [Case("haystack", "mlp", 0, 40), Case("haystack", "mlp", 0.2, 40)],
}


def load(case: Case, seed: int, photos: str) -> datasets.Split:
    if case.data == "photos":
        split = datasets.photos(photos, seed, size=32)
    elif case.data == "fashion":
        split = datasets.fashion(seed, 4000, 4000)
    else:
        split = getattr(datasets, case.data)(seed)
    return datasets.corrupt(split, case.noise, seed)


def build(case: Case, split: datasets.Split, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    dropout = [0.3] if "dropout" in case.model else []
    stack = [keras.Input(split.x.shape[1:])]
    if "augment" in case.model:
        stack += [layers.RandomFlip("horizontal"), layers.RandomTranslation(0.06, 0.06, "nearest")]
    if "cnn" in case.model:
        for filters in (16, 32):
            stack += [layers.Conv2D(filters, 3, padding="same", activation="relu")]
            stack += [layers.MaxPooling2D()]
    stack += [layers.Flatten()]
    for units in (128,) if "cnn" in case.model else (256, 128):
        stack += [layers.Dense(units, activation="relu"), *map(layers.Dropout, dropout)]
    model = keras.Sequential([*stack, layers.Dense(split.n_classes)])
    rate = 1e-3
    if "cosine" in case.model:
        steps = case.epochs * -(-len(split.x) // case.batch_size)
        rate = keras.optimizers.schedules.CosineDecay(3e-3, steps)
    model.compile(
        keras.optimizers.Adam(rate),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    return model
