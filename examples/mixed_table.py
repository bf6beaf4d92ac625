"""Classify the rows of a CSV file by its `label` column, through FeatureSpace. Needs TensorFlow."""

import argparse

import keras
import pandas as pd
import tensorflow as tf
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv")
    parser.add_argument("--epochs", type=int, default=30)
    args = parser.parse_args()

    table = pd.read_csv(args.csv)
    labels, names = pd.factorize(table.pop("label"), sort=True)
    numbers = table.select_dtypes("number").astype("float32")
    strings = table.select_dtypes(exclude="number").fillna("missing").astype(object)
    rows = tf.data.Dataset.from_tensor_slices(({**numbers, **strings}, labels)).batch(32)

    features = dict.fromkeys(numbers, "float_normalized") | dict.fromkeys(
        strings, "string_categorical"
    )
    space = keras.utils.FeatureSpace(features)
    space.adapt(rows.map(lambda row, label: row))
    inputs = space.get_inputs()
    hidden = layers.Dense(128, activation="relu")(space.get_encoded_features())
    model = keras.Model(inputs, layers.Dense(len(names), activation="softmax")(hidden))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    callbacks = [DBCCallback(), DBCEarlyStopping()]  # the one line
    model.fit(rows, epochs=args.epochs, shuffle=False, callbacks=callbacks, verbose=2)

    print(callbacks[0].report())


if __name__ == "__main__":
    main()
