"""Classify raw text, from a CSV file with the columns `text` and `label`. Needs TensorFlow."""

import argparse

import keras
import pandas as pd
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping, suspect_labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv")
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    table = pd.read_csv(args.csv)
    texts, (labels, names) = table.text.to_numpy(object), pd.factorize(table.label, sort=True)
    vectorize = layers.TextVectorization(max_tokens=10_000, output_sequence_length=40)
    vectorize.adapt(texts)
    model = keras.Sequential(
        [
            keras.Input((), dtype="string"),
            vectorize,
            layers.Embedding(10_000, 32),
            layers.Conv1D(64, 3, activation="relu"),
            layers.GlobalMaxPooling1D(),
            layers.Dense(len(names), activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    callbacks = [DBCCallback(class_names=names), DBCEarlyStopping()]  # the one line
    model.fit(texts, labels, epochs=args.epochs, callbacks=callbacks, verbose=2)

    print(callbacks[0].report())
    print(table.iloc[suspect_labels(model, texts, labels, n=5).rows])


if __name__ == "__main__":
    main()
