"""Stopping, estimates and suspect labels, for regression and for a label at each position."""

import argparse
import json
import warnings
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from cleanlab import rank
from cleanlab.regression import rank as regression_rank
from keras import layers
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold

from benchmarks.datasets import targets
from benchmarks.datasets.split import Split
from benchmarks.stopping.report import PATIENCE, print_table
from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, assess, suspect_labels

NUMBERS = ("auto_mpg", "diabetes", "friedman1", "friedman3", "winequality_red", "winequality_white")
EPOCHS = dict.fromkeys(NUMBERS, 80) | {"tags": 15, "masks": 25, "beijing_air": 30}
WRONG_SHARE = 0.1


def load(name: str, folder: Path, seed: int) -> Split:
    if name == "tags":
        return targets.tags(folder, has_mistakes=False)
    return targets.masks(seed) if name == "masks" else targets.numbers(name, folder, seed)


def build(name: str, split: Split, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    inputs = keras.Input(split.x.shape[1:], dtype=split.x.dtype)
    loss = keras.losses.SparseCategoricalCrossentropy(ignore_class=targets.IGNORED)
    if name == "tags":
        words = layers.Embedding(int(split.x.max()) + 1, 24, mask_zero=True)(inputs)
        context = layers.Conv1D(24, 3, padding="same", activation="relu")(words)
        outputs = layers.Dense(split.n_classes, "softmax")(words + context)
        loss = "sparse_categorical_crossentropy"
    elif name == "masks":
        near = layers.Conv2D(8, 3, padding="same", activation="relu")(inputs)
        whole = layers.Dense(16)(layers.Dense(64, "relu")(layers.Flatten()(inputs)))
        both = layers.Dense(16)(near) + layers.Reshape((1, 1, 16))(whole)
        outputs = layers.Dense(split.n_classes, "softmax")(layers.ReLU()(both))
    else:
        hidden = layers.Dense(64, "relu")(layers.Dense(128, "relu")(inputs))
        outputs = layers.Rescaling(split.y.std().item(), split.y.mean().item())(
            layers.Dense(1)(hidden)
        )
        loss = "mse"
    model = keras.Model(inputs, outputs)
    rate = 1e-3 if loss == "mse" else 1e-2
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["mae"] if loss == "mse" else [])
    return model


def fit_with_folds(name: str, split: Split, seed: int) -> keras.Model:
    model = build(name, split, seed)
    callbacks = [DBCCallback(seed=seed), DBCEarlyStopping(verbose=0)]
    model.fit(split.x, split.y, epochs=EPOCHS[name], callbacks=callbacks, verbose=0)
    return model


def fit_with_hold_out(name: str, split: Split, seed: int, held: np.ndarray) -> keras.Model:
    model = build(name, split, seed)
    model.fit(
        np.delete(split.x, held, axis=0),
        np.delete(split.y, held, axis=0),
        epochs=EPOCHS[name],
        validation_data=(split.x[held], split.y[held]),
        validation_batch_size=len(held),
        callbacks=[keras.callbacks.EarlyStopping(patience=PATIENCE, restore_best_weights=True)],
        verbose=0,
    )
    return model


def on_test_set(model: keras.Model, split: Split) -> dict[str, float]:
    return model.evaluate(split.x_test, split.y_test, len(split.y_test), 0, return_dict=True)


def stopping(name: str, split: Split, seed: int) -> dict[str, float]:
    """Test losses, and the estimate. The same seed gives the bare fit the same epochs."""
    bare = build(name, split, seed)
    test = {"validation_data": (split.x_test, split.y_test), "validation_batch_size": 5000}
    curve = bare.fit(split.x, split.y, epochs=EPOCHS[name], verbose=0, **test).history["val_loss"]
    model = fit_with_folds(name, split, seed)
    low, high = assess(model, split.x, split.y, seed=seed).intervals["loss"]
    held = np.random.default_rng(seed).permutation(len(split.y))[: len(split.y) // 5]
    return {
        "best": min(curve),
        "last": curve[-1],
        "kept": on_test_set(model, split)["loss"],
        "hold-out": on_test_set(fit_with_hold_out(name, split, seed, held), split)["loss"],
        "low": low,
        "high": high,
    }


def in_time_order(name: str, split: Split, seed: int) -> dict[str, float]:
    model = fit_with_folds(name, split, seed)
    estimates = assess(model, split.x, split.y, seed=seed).metrics
    return {key: estimates[key] / truth for key, truth in on_test_set(model, split).items()}


def with_wrong_targets(split: Split, seed: int) -> Split:
    """Some rows get another row's target."""
    rng = np.random.default_rng([seed, 1])
    rows = rng.permutation(len(split.y))[: round(WRONG_SHARE * len(split.y))]
    y = split.y.copy()
    y[rows] = [rng.choice(split.y[split.y != own]) for own in split.y[rows]]
    return split._replace(y=y, y_true=split.y)


def suspects(name: str, split: Split, seed: int) -> dict[str, float]:
    """Average precisions. Each of cleanlab's folds stops early on its own held-out rows."""
    found = suspect_labels(fit_with_folds(name, split, seed), split.x, split.y, seed=seed)
    is_wrong = split.y != split.y_true
    folds = [held for _, held in KFold(5, shuffle=True, random_state=seed).split(split.x)]
    parts = [
        fit_with_hold_out(name, split, seed, own).predict_on_batch(split.x[own]) for own in folds
    ]
    outputs = np.concatenate(parts)[np.argsort(np.concatenate(folds))]
    if name == "tags":
        is_word = split.x > 0
        quality = rank.get_label_quality_scores(split.y[is_word], outputs[is_word])
        ours = average_precision_score(is_wrong[found.rows, found.positions], found.scores)
        return {"ours": ours, "cleanlab": average_precision_score(is_wrong[is_word], -quality)}
    precisions = [
        average_precision_score(
            is_wrong,
            -regression_rank.get_label_quality_scores(split.y, outputs[:, 0], method=method),
        )
        for method in ("outre", "residual")
    ]
    ours = average_precision_score(is_wrong[found.rows], found.scores)
    return {"ours": ours, "cleanlab": max(precisions)}


class Runner:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args

    def __call__(
        self, job: Callable, name: str, load_split: Callable[[int], Split] | None = None
    ) -> dict[str, np.ndarray]:
        """Each of the job's figures, for each seed."""
        args = self._args
        runs = []
        for seed in args.seeds:
            stored = args.cache / f"{job.__name__}-{name}-{seed}.json"
            if not stored.exists():
                split = load_split(seed) if load_split else load(name, args.data, seed)
                stored.write_text(json.dumps(job(name, split, seed)))
                keras.backend.clear_session()
            runs.append(json.loads(stored.read_text()))
        return {key: np.array([run[key] for run in runs]) for key in runs[0]}


def print_stopping(run: Runner) -> None:
    by_name = {name: run(stopping, name) for name in (*NUMBERS, "tags", "masks")}
    by_name["All"] = keras.tree.map_structure(lambda *parts: np.hstack(parts), *by_name.values())
    rows = []
    for name, own in by_name.items():
        excess = [np.mean(own[key] / own["best"] - 1) for key in ("kept", "hold-out", "last")]
        holds = (own["low"] <= own["kept"]) & (own["kept"] <= own["high"])
        rows.append([name, *(f"{share:.1%}" for share in excess), f"{holds.sum()} of {len(holds)}"])
    print("### Test loss above the best epoch's\n")
    print_table(["Data", "Kept epoch", "20% hold-out", "Last epoch", "The interval holds"], rows)


def print_suspects(run: Runner, folder: Path) -> None:
    by_name = {
        name: run(
            suspects,
            name,
            lambda seed, name=name: with_wrong_targets(load(name, folder, seed), seed),
        )
        for name in NUMBERS
    }
    by_name["tags"] = run(suspects, "tags", lambda _: targets.tags(folder, has_mistakes=True))
    rows = [[name, *(f"{x.mean():.3f}" for x in own.values())] for name, own in by_name.items()]
    print("### Average precision of suspects\n")
    print_table(["Data", "`suspect_labels`", "cleanlab"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--cache", type=Path, default=Path(".cache/tasks"))
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", DBCWarning)
    run = Runner(args)
    print_stopping(run)
    for key, ratios in run(in_time_order, "beijing_air").items():
        print(f"Beijing's {key}, the estimate over the next year's: {ratios.round(2)}\n")
    print_suspects(run, args.data)


if __name__ == "__main__":
    main()
