"""Measure a text classifier, which tells NumPy's docstrings from the standard library's.

Nothing lies between two token ids, so segments run between hidden representations.
"""

import argparse
import importlib
import re
from collections import Counter

import keras
import numpy as np
from keras import layers

from keras_dbc import DBCCallback, local_dbc

SOURCES = [("os", "socket", "threading", "logging", "subprocess"), ("numpy", "numpy.linalg")]
VOCABULARY, LENGTH = 2000, 24


def openings(modules: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The first words of each docstring in these modules."""
    members = (m for name in modules for m in vars(importlib.import_module(name)).values())
    docs = (m.__doc__ for m in members if callable(m) and isinstance(m.__doc__, str))
    return sorted({tuple(re.findall("[a-z]+", doc.lower())[:LENGTH]) for doc in docs} - {()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    epochs = parser.parse_args().epochs

    texts, y = zip(
        *((t, c) for c, names in enumerate(SOURCES) for t in openings(names)), strict=True
    )
    common = Counter(word for text in texts for word in text).most_common(VOCABULARY - 2)
    ids = {word: index for index, (word, _) in enumerate(common, 2)}  # 0 pads, 1 is unknown
    x = keras.utils.pad_sequences(
        [[ids.get(w, 1) for w in t] for t in texts], LENGTH, padding="post"
    )
    y = np.array(y)

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((LENGTH,), dtype="int32"),
            layers.Embedding(VOCABULARY, 16, mask_zero=True),
            layers.GlobalAveragePooling1D(name="pooled"),
            layers.Dense(32, activation="relu"),
            layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=["accuracy"])
    model.fit(x, y, epochs=epochs, callbacks=[DBCCallback()], verbose=2)  # finds the Embedding
    print("At the embedding:", local_dbc(model, x, y))
    print("After pooling:   ", local_dbc(model, x, y, layer="pooled"))


if __name__ == "__main__":
    main()
