"""Tune and prune with Optuna on held-out error. Needs: pip install optuna optuna-integration"""

import argparse
from pathlib import Path

import keras
import optuna
from optuna_integration import KerasPruningCallback
from sklearn.datasets import load_digits

from keras_dbc import DBCCallback, DBCEarlyStopping


def build(trial: optuna.Trial) -> keras.Model:
    stack = [
        keras.Input((64,)),
        keras.layers.Rescaling(1 / 16),
        keras.layers.Dense(trial.suggest_int("width", 32, 512, log=True), "relu"),
        keras.layers.Dropout(trial.suggest_float("dropout", 0, 0.5)),
    ]
    model = keras.Sequential([*stack, keras.layers.Dense(10, "softmax")])
    rate = trial.suggest_float("rate", 1e-4, 1e-2, log=True)
    model.compile(
        keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--out", type=Path, default=Path("output/optuna"))
    args = parser.parse_args()
    x, y = load_digits(return_X_y=True)

    def objective(trial: optuna.Trial) -> float:
        callback = DBCCallback(n_pairs=0, log_dir=args.out / "logs")
        stopper = DBCEarlyStopping(verbose=0)
        callbacks = [callback, stopper, KerasPruningCallback(trial, "held_out_error")]
        history = build(trial).fit(x, y, epochs=args.epochs, callbacks=callbacks, verbose=0)
        trial.set_user_attr("assessment", callback.report().assessment.sentence)
        # `best` is the error at the kept epoch, or None if the model never learned.
        return history.history["held_out_error"][-1] if stopper.best is None else stopper.best

    sampler, pruner = optuna.samplers.TPESampler(seed=0), optuna.pruners.MedianPruner(3, 10)
    study = optuna.create_study(direction="minimize", sampler=sampler, pruner=pruner)
    study.optimize(objective, args.trials)
    print(f"Best: {study.best_params}\n{study.best_trial.user_attrs['assessment']}")


if __name__ == "__main__":
    main()
