"""Watch the decision boundary of a digit classifier while it trains."""

import argparse
import sys
from pathlib import Path

import keras
from sklearn.datasets import load_digits

from keras_dbc import DBCCallback, DBCEarlyStopping, plots


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("output/quickstart"))
    out = parser.parse_args().out

    digits = load_digits()
    x, y = digits.images[..., None] / 16, digits.target
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.Flatten(),
            keras.layers.Dense(128, activation="relu"),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    stopper = DBCEarlyStopping()
    callbacks = [DBCCallback(log_dir=out / "logs"), stopper]
    history = model.fit(x, y, epochs=60, callbacks=callbacks, verbose=2)

    out.mkdir(parents=True, exist_ok=True)
    plots.training_curves(history, kept_epoch=stopper.best_epoch).figure.savefig(out / "curves.png")
    tensorboard = Path(sys.executable).with_name("tensorboard")
    print(f"\nThe curves are in {out / 'curves.png'}. To explore them, run")
    print(f"    {tensorboard if tensorboard.exists() else 'tensorboard'} --logdir {out / 'logs'}")
    print("and open http://localhost:6006/#dbc")


if __name__ == "__main__":
    main()
