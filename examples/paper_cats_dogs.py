"""Guan and Loew's Table II: local DBC of three networks on photos of cats and dogs.

The defaults are the paper's sizes, which take hours on a CPU. A run that is interrupted carries on
from its last epoch or measurement. For Table II alone, add --neighbors 15. For a smaller run:
    --size 48 --width 0.5 --pairs 500
"""

import argparse
import pickle
import warnings
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
from keras import layers

from keras_dbc import Comparison, compare, plots

# Test accuracy, and mean and median DBC at k = 15.
PAPER = {"cC1": (0.730, 0.850, 0.873), "cC2": (0.626, 0.877, 0.889), "cC3": (0.583, 0.887, 0.897)}
# The paper gives the dense sizes and the number of convolutions. The filter counts are ours.
SHAPES = {"cC1": ((32, 32, 64), (64,)), "cC2": ((32,), (256, 128, 64)), "cC3": ((), (1024,))}
NEIGHBORS = (3, 5, 10, 15, 20, 30)
FITTED = 0.99  # the paper compares models that all fit their training data


def build(name: str, size: int, width: float = 1.0) -> keras.Model:
    convolutions, dense = SHAPES[name]
    model = keras.Sequential([keras.Input((size, size, 3))])
    for filters in convolutions:
        model.add(layers.Conv2D(round(width * filters), 3, activation="relu"))
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    for units in dense:
        model.add(layers.Dense(round(width * units), activation="relu"))
    if name == "cC1":
        model.add(layers.Dropout(0.5))
    model.add(layers.Dense(1))
    model.compile(
        keras.optimizers.Adam(1e-4 if name == "cC3" else 1e-3),
        keras.losses.BinaryCrossentropy(from_logits=True),
        metrics=[keras.metrics.BinaryAccuracy("accuracy", threshold=0.0)],
    )
    return model


def read(folder: Path, size: int) -> tuple[np.ndarray, np.ndarray]:
    photos = keras.utils.image_dataset_from_directory(folder, image_size=(size, size), seed=0)
    x, y = zip(*photos.as_numpy_iterator(), strict=True)
    return np.concatenate(x) / 255 - 0.5, np.concatenate(y)


def train(model: keras.Model, x: np.ndarray, y: np.ndarray, epochs: int, stem: Path) -> None:
    """Train until the accuracy on x, without dropout, reaches `FITTED`."""

    def stop_when_fitted(epoch: int, logs: dict) -> None:
        if logs["accuracy"] > 0.9:
            model.stop_training = np.mean((model.predict(x, verbose=0)[:, 0] > 0) == y) >= FITTED

    if not (path := stem.with_suffix(".npz")).exists():
        callbacks = [
            keras.callbacks.LambdaCallback(on_epoch_end=stop_when_fitted),
            keras.callbacks.BackupAndRestore(str(stem)),
        ]
        model.fit(x, y, epochs=epochs, callbacks=callbacks, verbose=2)
        np.savez(partial := stem.with_suffix(".partial.npz"), *model.get_weights())
        partial.replace(path)
    model.set_weights(list(np.load(path).values()))


def measure(
    models: dict[str, keras.Model], x: np.ndarray, y: np.ndarray, pairs: int, k: int, folder: Path
) -> Comparison:
    """`compare`, stored so that an interrupted run resumes. The paper needs no folds."""
    path = folder / f"{pairs}-{k}.pickle"
    if not path.exists():
        warnings.filterwarnings("ignore", "Cannot tell which model is best")
        comparison = compare(models, x, y, folds=0, n_pairs=pairs, n_neighbors=k)
        path.write_bytes(pickle.dumps(comparison))
    return pickle.loads(path.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="holds train/ and validation/")
    parser.add_argument("--size", type=int, default=150)
    parser.add_argument("--width", type=float, default=1.0, help="scales every layer")
    parser.add_argument("--pairs", type=int, default=6000)
    parser.add_argument("--neighbors", type=int, nargs="+", default=NEIGHBORS, help="besides 15")
    parser.add_argument("--epochs", type=int, default=150, help="the most for any model")
    parser.add_argument("--out", type=Path, default=Path("output/paper"))
    args = parser.parse_args()

    (x, y), test = (read(args.folder / part, args.size) for part in ("train", "validation"))
    store = args.out / f"{args.folder.resolve().name}-{args.size}-{args.width}-{args.epochs}"
    store.mkdir(parents=True, exist_ok=True)
    models = {}
    for name in PAPER:
        keras.utils.set_random_seed(0)
        models[name] = build(name, args.size, args.width)
        train(models[name], x, y, args.epochs, store / name)
    by_k = {k: measure(models, x, y, args.pairs, k, store) for k in sorted({15, *args.neighbors})}

    full = (args.size, args.width, args.pairs) == (150, 1, 6000)
    label = "The paper's sizes" if full else "A smaller run than the paper's"
    label += f": {args.size}×{args.size} photos, width {args.width}, {args.pairs} sets"
    print(f"\n{label}\n\n{by_k[15]}\n\nAt k = 15, with the paper's figures in brackets:")
    for name, (paper_test, mean, median) in PAPER.items():
        accuracy, result = models[name].evaluate(*test, verbose=0)[1], by_k[15].results[name]
        print(
            f"{name}: test accuracy {accuracy:.3f} ({paper_test:.3f}), mean DBC "
            f"{result.mean:.3f} ({mean:.3f}), median {result.median:.3f} ({median:.3f})"
        )
    for k, comparison in by_k.items():
        first, second = comparison.p_value("cC1", "cC2"), comparison.p_value("cC2", "cC3")
        print(
            f"k = {k:2}: p(cC1 < cC2) = {first:.1g}, p(cC2 < cC3) = {second:.1g} (paper: in order)"
        )

    figure, axes = plt.subplots(1, 3, figsize=(16, 4.6), layout="constrained")
    plots.scores_against_k(by_k, ax=axes[0])
    plots.sorted_scores(by_k[15], ax=axes[1])
    plots.boundary_gallery(models["cC1"], x, y, n_pairs=5, class_names=["cat", "dog"], ax=axes[2])
    figure.suptitle(label)
    figure.savefig(args.out / "cats_dogs.png")


if __name__ == "__main__":
    main()
