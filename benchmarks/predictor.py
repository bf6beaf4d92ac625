"""The predictor against the model, a calibrated hold-out, and five fits averaged by hand."""

import argparse
import json
import re
import time
import warnings
from pathlib import Path

import keras
import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedKFold

from benchmarks.datasets.split import Split, rows_of
from benchmarks.stopping import inputs
from benchmarks.stopping.cases import PARTS, Case
from benchmarks.stopping.models import build
from benchmarks.stopping.training import logits_of
from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, fold_models, predictor

MODEL, PREDICTOR = "The model", "`predictor`"
HOLD_OUT, BY_HAND = "Hold-out with temperature scaling", "Five fits by hand"
VALIDATED = "Hold-out with `predictor`"
PLAIN_MEAN = "Plain mean of the model and `fold_models`"
_BINS, _PATIENCE = 15, 10

Results = dict[str, dict[str, float]]  # by method


class _Logits(ClassifierMixin, BaseEstimator):
    """Its rows are logits already."""

    def fit(self, logits: np.ndarray, y: np.ndarray) -> "_Logits":
        self.classes_ = np.arange(logits.shape[1])
        return self

    def decision_function(self, logits: np.ndarray) -> np.ndarray:
        return logits if logits.shape[1] > 2 else logits[:, 1] - logits[:, 0]

    def predict(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)


def scores(probabilities: np.ndarray, case: Case, split: Split) -> dict[str, float]:
    """An empty text can give NaN, which counts as an even guess.

    `like_loss` is the log loss to expect were the test labels as often wrong as the training ones.
    """
    y = split.y_test
    probabilities = np.nan_to_num(probabilities, nan=1 / split.n_classes).astype(float)
    losses = -np.log(probabilities.clip(1e-15))
    loss = losses[np.arange(len(y)), y].mean()
    of_others = (losses.sum(axis=1).mean() - loss) / (split.n_classes - 1)
    noise = np.nan if isinstance(case.noise, str) else case.noise
    is_right = probabilities.argmax(axis=1) == y
    confidence = probabilities.max(axis=1)
    bins = (confidence * _BINS).astype(int).clip(max=_BINS - 1)
    return {
        "accuracy": 100 * is_right.mean(),
        "loss": loss,
        "like_loss": (1 - noise) * loss + noise * of_others,
        "error": np.abs(np.bincount(bins, confidence - is_right)).sum() / len(y),
    }


def on_test(model: keras.Model, split: Split) -> np.ndarray:
    return logits_of(model, split.x_test, len(split.y_test))


def mean_on_test(models: list[keras.Model], split: Split) -> np.ndarray:
    return np.mean([special.softmax(on_test(model, split), axis=1) for model in models], axis=0)


def ours(case: Case, split: Split, seed: int) -> Results:
    started = time.process_time()
    model = build(case, split, seed)
    callbacks = [DBCCallback(folds=5, n_pairs=0, seed=seed), DBCEarlyStopping(verbose=0)]
    history = model.fit(split.x, split.y, case.batch_size, case.epochs, 0, callbacks)
    found = predictor(model)
    cost = {"seconds": time.process_time() - started, "epochs": len(history.epoch)}
    return {
        MODEL: scores(mean_on_test([model], split), case, split),
        PREDICTOR: scores(on_test(found, split), case, split) | cost,
        PLAIN_MEAN: scores(mean_on_test([model, *fold_models(model)], split), case, split),
    }


def by_hand(case: Case, split: Split, seed: int) -> Results:
    """Each fit has its own seed, and stops on its own fifth. The first is the hold-out."""
    started = time.process_time()
    fits = []
    folds = StratifiedKFold(5, shuffle=True, random_state=seed).split(split.y, split.y)
    for number, (trained, held_out) in enumerate(folds):
        model = build(case, split, seed + 1000 * number)
        validation = rows_of(split.x, held_out), split.y[held_out]
        stopper = keras.callbacks.EarlyStopping(
            "val_accuracy", patience=_PATIENCE, restore_best_weights=True
        )
        data = rows_of(split.x, trained), split.y[trained]
        model.fit(*data, case.batch_size, case.epochs, 0, [stopper], validation_data=validation)
        fits.append((model, validation))
    models = [model for model, _ in fits]
    epochs = np.mean([len(model.history.epoch) for model in models])
    cost = {"seconds": time.process_time() - started, "epochs": epochs}
    together = scores(mean_on_test(models, split), case, split)
    return {BY_HAND: together | cost} | _hold_out(*fits[0], case, split)


def _hold_out(model: keras.Model, validation: tuple, case: Case, split: Split) -> Results:
    x, y = validation
    logits = np.nan_to_num(logits_of(model, x, len(y)))
    test_logits = np.nan_to_num(on_test(model, split))
    rows = np.arange(len(y))
    fitted = FrozenEstimator(_Logits().fit(logits, y))
    scaled = CalibratedClassifierCV(fitted, method="temperature", cv=[(rows, rows)], ensemble=True)
    expected = scaled.fit(logits, y).predict_proba(test_logits)
    found = on_test(predictor(model, validation_data=validation), split)
    n_changed = int((found.argmax(axis=1) != test_logits.argmax(axis=1)).sum())
    return {
        HOLD_OUT: scores(expected, case, split),
        VALIDATED: scores(found, case, split) | {"changed": n_changed},
    }


def _column(runs: dict[str, Results], method: str, key: str) -> np.ndarray:
    return np.array([results[method][key] for results in runs.values()])


def _median_ratio(runs: dict[str, Results], method: str, key: str) -> float:
    return float(np.nanmedian(_column(runs, method, key) / _column(runs, MODEL, key)))


def print_methods(title: str, runs: dict[str, Results]) -> None:
    columns = "Accuracy | Its median | Log loss | On like labels | Calibration error"
    print(f"\n| {title}, {len(runs)} runs | {columns} |\n{'|---' * 6}|")
    for method in (MODEL, PREDICTOR, PLAIN_MEAN, BY_HAND, HOLD_OUT, VALIDATED):
        gains = _column(runs, method, "accuracy") - _column(runs, MODEL, "accuracy")
        loss, like_loss = (_median_ratio(runs, method, key) for key in ("loss", "like_loss"))
        error = _column(runs, method, "error").mean()
        print(
            f"| {method} | {gains.mean():+.2f} | {np.median(gains):+.2f} | {loss:.3f} | "
            f"{like_loss:.3f} | {error:.3f} |"
        )


def print_details(runs: dict[str, Results]) -> None:
    seconds, of_hand = (_column(runs, method, "seconds") for method in (PREDICTOR, BY_HAND))
    longer = _column(runs, PREDICTOR, "epochs") / _column(runs, BY_HAND, "epochs")
    print(
        f"\nCPU seconds: {seconds.sum():.0f}, against {of_hand.sum():.0f} by hand. The median "
        f"ratio is {np.median(seconds / of_hand):.2f}, and for an epoch "
        f"{np.median(seconds / of_hand / longer):.2f}."
    )
    excess = _column(runs, VALIDATED, "error") - _column(runs, HOLD_OUT, "error")
    print(
        f"With validation data alone, {_column(runs, VALIDATED, 'changed').sum()} classes change. "
        f"The calibration error less scikit-learn's is {excess.mean():+.4f} on average, "
        f"{excess.max():+.4f} at worst, and over 0.005 in {(excess > 0.005).sum()} runs."
    )
    print("\n| Worse than the model | Accuracy | Log loss |\n|---|---|---|")
    for name, results in runs.items():
        gain = results[PREDICTOR]["accuracy"] - results[MODEL]["accuracy"]
        ratio = results[PREDICTOR]["loss"] / results[MODEL]["loss"]
        if gain < 0 or ratio > 1:
            print(f"| {name} | {gain:+.2f} | {ratio:.3f} |")


def main() -> None:
    sides = {"by_hand": by_hand, "ours": ours}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--part", choices=list(PARTS), default="quick")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="record only runs that match this pattern")
    parser.add_argument("--cache", type=Path, default=Path(".cache/predictor"))
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", DBCWarning)

    runs = {}
    for case in PARTS[args.part]:
        files = {side: args.cache / f"{case.name}-{args.seed}-{side}.json" for side in sides}
        for side, file in files.items():
            if not file.exists() and re.search(args.only, file.stem):
                split = inputs.load(case, args.seed, args.data, args.cache)
                file.write_text(json.dumps(sides[side](case, split, args.seed)))
                keras.backend.clear_session()
                print(f"recorded {file.stem} after {time.process_time():.0f} s", flush=True)
        if all(file.exists() for file in files.values()):
            first, second = (json.loads(file.read_text()) for file in files.values())
            runs[case] = first | second
    groups = {
        "All": runs,
        "Right labels": {case: runs[case] for case in runs if not case.noise},
        "Wrong training labels": {case: runs[case] for case in runs if case.noise},
        "No batch normalisation": {
            case: runs[case] for case in runs if case.model not in ("fcn", "residual")
        },
    }
    for title, group in groups.items():
        if group:
            print_methods(title, {case.name: results for case, results in group.items()})
    if runs:
        print_details({case.name: results for case, results in runs.items()})


if __name__ == "__main__":
    main()
