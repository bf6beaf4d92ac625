"""Stop a model from memorising wrong labels, without a validation set.

The test set only shows how well that worked: the stopper never sees it.
"""

import argparse
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from keras_dbc import DBCCallback, DBCEarlyStopping, plots


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("output/noisy_labels"))
    parser.add_argument("--epochs", type=int, default=80)
    args = parser.parse_args()

    digits = load_digits()
    x, x_test, y, y_test = train_test_split(
        digits.images[..., None] / 16, digits.target, train_size=1000, random_state=0
    )
    y[:200] = (y[:200] + np.random.default_rng(0).integers(1, 10, 200)) % 10

    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(units, activation="relu") for units in (256, 128)]
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), keras.layers.Flatten(), *hidden, keras.layers.Dense(10, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    # With wrong labels, few large neighbourhoods are all predicted right, so use small ones.
    measure = DBCCallback(n_pairs=256, n_neighbors=5, log_dir=args.out / "logs")
    stopper = DBCEarlyStopping(patience=args.epochs)  # trains on, to show what it avoids
    history = model.fit(
        x,
        y,
        epochs=args.epochs,
        validation_data=(x_test, y_test),
        callbacks=[measure, stopper],
        verbose=0,
    )

    logs = history.history
    test = logs["test accuracy"] = logs.pop("val_accuracy")
    logs["training accuracy"] = logs.pop("accuracy")
    kept = model.evaluate(x_test, y_test, verbose=0)[1]
    print(f"Test accuracy: kept epoch {kept:.3f}, best {max(test):.3f}, last {test[-1]:.3f}")
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
    panels = {
        "The model overfits 20% wrong labels": ["training accuracy", "test accuracy"],
        "Risk sees it, from training data alone": ["dbc_risk"],
        "The paper's score is no guide to stopping": ["dbc"],
    }
    for ax, (title, keys) in zip(axes, panels.items(), strict=True):
        plots.training_curves(logs, keys, kept_epoch=stopper.best_epoch, ax=ax).set_title(title)
    figure.savefig(args.out / "noisy_labels.png", dpi=100)
    print(f"Saved {args.out / 'noisy_labels.png'}")


if __name__ == "__main__":
    main()
