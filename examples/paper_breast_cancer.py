"""Guan and Loew's Table I: local DBC of a small and a wide network on the breast cancer table."""

import argparse
import warnings
from pathlib import Path

import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from keras_dbc import compare, plots

PAPER = {"bC1": (0.970, 0.087, 0.057), "bC2": (0.921, 0.113, 0.079)}  # test accuracy, mean, median


def build(name: str) -> keras.Model:
    """The paper gives the sizes. The dropout rate and the training settings are ours."""
    model = keras.Sequential([keras.Input((30,))])
    for units in (20, 20, 20) if name == "bC1" else (1000,):
        model.add(layers.Dense(units, activation="relu"))
        if name == "bC1":
            model.add(layers.Dropout(0.02))
    model.add(layers.Dense(1))  # a sigmoid here can collapse on unscaled features
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile("adam", loss, steps_per_execution=11)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=400)
    parser.add_argument(
        "--standardise", action="store_true", help="scale features to unit variance"
    )
    parser.add_argument("--out", type=Path, default=Path("output/paper"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    print("source  model  parameters  train acc  test acc  mean DBC  median  p(bC1 < bC2)")
    for name, (test, mean, median) in PAPER.items():
        size = build(name).count_params()
        print(
            f"paper   {name}  {size:12,}  {'>0.99':>9}  {test:8.3f}  {mean:8.3f}  {median:6.3f}  ~0"
        )
    warnings.filterwarnings("ignore", "Cannot tell which model is best")  # only DBC is wanted
    holds = 0
    for seed in range(args.seeds):
        x, x_test, y, y_test = train_test_split(
            *load_breast_cancer(return_X_y=True), train_size=0.6, random_state=seed
        )
        if args.standardise:
            x, x_test = ((rows - x.mean(0)) / x.std(0) for rows in (x, x_test))
        keras.utils.set_random_seed(seed)
        models = {name: build(name) for name in PAPER}
        for model in models.values():
            model.fit(x, y, epochs=args.epochs, verbose=0)
        comparison = compare(
            models, x, y, folds=0, n_pairs=2500, n_neighbors=30, seed=seed, verbose=False
        )
        p = comparison.p_value("bC1", "bC2")
        holds += p < 0.001
        for name, model in models.items():
            test = np.mean((model.predict(x_test, verbose=0)[:, 0] > 0) == y_test)
            train, result = comparison.training_accuracy[name], comparison.results[name]
            print(
                f"seed {seed}  {name}  {model.count_params():12,}  {train:9.3f}  {test:8.3f}  "
                f"{result.mean:8.3f}  {result.median:6.3f}  {p:.1g}"
            )
        if seed == 0:
            plots.score_histogram(comparison).figure.savefig(args.out / "breast_cancer.png")
    print(f"The paper's order holds with p < 0.001 in {holds} of {args.seeds} seeds.")


if __name__ == "__main__":
    main()
