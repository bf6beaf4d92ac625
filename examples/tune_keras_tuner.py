"""Tune with KerasTuner on the held-out error. Needs: pip install keras-tuner"""

import argparse
from pathlib import Path

import keras
import keras_tuner
from sklearn.datasets import load_digits

from keras_dbc import DBCCallback, DBCEarlyStopping


def build(hp: keras_tuner.HyperParameters) -> keras.Model:
    stack = [
        keras.Input((64,)),
        keras.layers.Rescaling(hp.Choice("scale", [1 / 16, 1 / 4])),
        keras.layers.Dense(hp.Choice("width", [32, 128, 512]), "relu"),
        keras.layers.Dropout(hp.Float("dropout", 0, 0.5)),
    ]
    model = keras.Sequential([*stack, keras.layers.Dense(10, "softmax")])
    rate = hp.Float("rate", 1e-4, 1e-2, sampling="log")
    model.compile(
        keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--out", type=Path, default=Path("output/keras_tuner"))
    args = parser.parse_args()

    x, y = load_digits(return_X_y=True)
    objective = keras_tuner.Objective("held_out_error", "min")
    options = {"seed": 0, "directory": args.out, "overwrite": True}
    tuner = keras_tuner.RandomSearch(build, objective, args.trials, **options)
    callbacks = [DBCCallback(n_pairs=0, log_dir=args.out / "logs"), DBCEarlyStopping(verbose=0)]
    tuner.search(x, y, epochs=args.epochs, callbacks=callbacks, verbose=0)
    best = tuner.get_best_hyperparameters()[0]
    print(f"Best: {best.values}")

    # The tuner saves weights and no folds, so the best model is fitted again to get its figures.
    callback = DBCCallback(n_pairs=0, folds=5)
    callbacks = [callback, DBCEarlyStopping(verbose=0)]
    build(best).fit(x, y, epochs=args.epochs, callbacks=callbacks, verbose=0)
    print(callback.report().assessment)


if __name__ == "__main__":
    main()
