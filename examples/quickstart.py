"""Catch a model as it starts to memorise wrong labels, and find those labels."""

import argparse
import sys
from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from keras_dbc import DBCCallback, DBCEarlyStopping, suspect_labels

INTRODUCTION = """\
Training for 40 epochs on 1,000 digits. We have spoiled the labels of the first 250.
Five copies of the model, the folds, train beside it, each without a fifth of the digits."""
KEY = """\
held_out_error  The folds' error on the digits that they left out. It chooses the epoch.
cv_loss         Their loss on those. It turns up sooner, since it also grows with confidence.
DBC             How many directions the boundary between classes spreads in, from 0 to 1.
bend            How curved that boundary is. A flat one has 0."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("output/quickstart"))
    out = parser.parse_args().out

    digits = load_digits()
    x, x_test, y, y_test = train_test_split(
        digits.images[..., None] / 16, digits.target, train_size=1000, random_state=0
    )
    y[:250] = (y[:250] + np.random.default_rng(0).integers(1, 10, 250)) % 10

    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(256, activation="relu") for _ in range(2)]
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), keras.layers.Flatten(), *hidden, keras.layers.Dense(10, "softmax")]
    )
    model.compile(
        keras.optimizers.Adam(2e-3), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    callback = DBCCallback(log_dir=out / "logs")
    # This patience lets it train on, to show what it avoids.
    stopper = DBCEarlyStopping(patience=40, verbose=0)
    # The stopper would read `validation_data`, so the test digits are scored apart from it.
    test = []

    def score_test_digits(epoch: int, logs: dict) -> None:
        test.append(np.mean(model.predict_on_batch(x_test).argmax(axis=1) == y_test))

    scorer = keras.callbacks.LambdaCallback(on_epoch_end=score_test_digits)
    print(INTRODUCTION)
    model.fit(x, y, epochs=40, callbacks=[callback, stopper, scorer], verbose=0)

    report = callback.report()
    print(f"\n{report}\n\n{KEY}\n")
    print(f"A check on {len(y_test)} other digits, whose labels are all right:")
    kept = test[stopper.best_epoch]
    print(f"accuracy is {kept:.1%} at the kept epoch, {test[-1]:.1%} at the last.")
    print("\nThe likeliest wrong labels, with the log odds that they are wrong:")
    print(suspect_labels(model, x, y, n=4))
    report.plot().savefig(out / "curves.png")
    tensorboard = Path(sys.executable).with_name("tensorboard")
    print(f"\nSee {out / 'curves.png'}, or run this and open http://localhost:6006/#dbc")
    print(f"    {tensorboard if tensorboard.exists() else 'tensorboard'} --logdir {out / 'logs'}")


if __name__ == "__main__":
    main()
