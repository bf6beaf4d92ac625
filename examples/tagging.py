"""Tag each word, and list the tags that look wrong.

The CSV file has the columns `text` and `label`, with one tag for each word, split by spaces.
"""

import argparse

import keras
import numpy as np
import pandas as pd
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping, suspect_labels


def numbered(lines: pd.Series, first: int) -> tuple[np.ndarray, list[str]]:
    """Each line's items as ids from `first`, padded with zeros, and the items in that order."""
    names = sorted({item for line in lines for item in line})
    ids = {name: index for index, name in enumerate(names, first)}
    rows = [[ids[item] for item in line] for line in lines]
    return keras.utils.pad_sequences(rows, padding="post"), names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv")
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    table = pd.read_csv(args.csv)
    texts = table.text.str.split()
    x, words = numbered(texts, first=1)
    y, tags = numbered(table.label.str.split(), first=0)
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            layers.Embedding(1 + len(words), 16, mask_zero=True),  # so padding counts for nothing
            layers.Bidirectional(layers.GRU(16, return_sequences=True)),
            layers.Dense(len(tags), "softmax"),
        ]
    )
    model.compile(
        keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )

    callback = DBCCallback(folds=5)
    model.fit(x, y, epochs=args.epochs, callbacks=[callback, DBCEarlyStopping()], verbose=0)
    print(callback.report().assessment)
    for found in suspect_labels(model, x, y, n=5).to_records():
        word = texts[found["row"]][found["position"]]
        given = tags[found["given"]]
        suggested = tags[found["suggested"]]
        print(f"Row {found['row']}: {word!r} is tagged {given}, and looks like {suggested}")


if __name__ == "__main__":
    main()
