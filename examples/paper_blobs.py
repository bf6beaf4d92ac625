"""Guan and Loew's first experiment: global DBC of a tiny and a large network on two blobs."""

import argparse
from pathlib import Path

import keras
import matplotlib.pyplot as plt
from sklearn.datasets import make_blobs

from keras_dbc import global_dbc, plots

HIDDEN_UNITS = {"(a)": [1], "(b)": [10, 32, 16]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--out", type=Path, default=Path("output/paper"))
    args = parser.parse_args()

    x, y = make_blobs(400, centers=[(-3, -2), (3, 2)], random_state=0)
    figure, axes = plt.subplots(1, 2, figsize=(12, 4.2), layout="constrained")
    scores = []
    for ax, (name, units) in zip(axes, HIDDEN_UNITS.items(), strict=True):
        keras.utils.set_random_seed(0)
        hidden = [keras.layers.Dense(n, activation="relu") for n in units]
        model = keras.Sequential([keras.Input((2,)), *hidden, keras.layers.Dense(1, "sigmoid")])
        model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=["accuracy"])
        accuracy = model.fit(x, y, epochs=args.epochs, verbose=0).history["accuracy"][-1]
        scores.append(global_dbc(model, x, y, n_pairs=200).score)
        title = f"{name} {model.count_params()} parameters: global DBC {scores[-1]:.4f}"
        print(f"{title}, training accuracy {accuracy:.3f}")
        plots.boundary_2d(model, x, y, ax=ax).set_title(title)
    print("Paper: 5 and 927 parameters, both with accuracy 1, and (a) scores lower than (b).")
    print(f"Here, (a) scores {'lower' if scores[0] < scores[1] else 'no lower'}.")
    args.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out / "blobs.png")


if __name__ == "__main__":
    main()
