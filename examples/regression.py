"""Predict a number: stop in time, and get the error to expect, in the target's own units.

The data is the diabetes study of Efron, Hastie, Johnstone and Tibshirani, from scikit-learn.
"""

import argparse

import keras
from keras import layers
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from keras_dbc import DBCCallback, DBCEarlyStopping, suspect_labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200)
    args = parser.parse_args()

    x, x_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
    keras.utils.set_random_seed(0)
    normalise = layers.Normalization()
    normalise.adapt(x)
    hidden = [layers.Dense(64, "relu"), layers.Dense(64, "relu")]
    model = keras.Sequential([keras.Input((10,)), normalise, *hidden, layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.01), "mse", metrics=["mae"])

    callback = DBCCallback()
    model.fit(x, y, epochs=args.epochs, callbacks=[callback, DBCEarlyStopping()], verbose=0)
    print(callback.report().assessment)
    print(f"\nOn the test rows, mae is {model.evaluate(x_test, y_test, verbose=0)[1]:.1f}.")
    print(f"\nThe least likely targets:\n{suspect_labels(model, x, y, n=3)}")


if __name__ == "__main__":
    main()
