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
from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, predictor

MODEL, PREDICTOR = "The model", "`predictor`"
HOLD_OUT, BY_HAND = "Hold-out with temperature scaling", "Five fits by hand"
VALIDATED = "Hold-out with `predictor`"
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


def scores(probabilities: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """An empty text can give NaN, which counts as an even guess."""
    probabilities = np.nan_to_num(probabilities, nan=1 / probabilities.shape[1]).astype(float)
    is_right = probabilities.argmax(axis=1) == y
    confidence = probabilities.max(axis=1)
    bins = (confidence * _BINS).astype(int).clip(max=_BINS - 1)
    return {
        "accuracy": 100 * is_right.mean(),
        "loss": -np.log(probabilities[np.arange(len(y)), y].clip(1e-15)).mean(),
        "error": np.abs(np.bincount(bins, confidence - is_right)).sum() / len(y),
    }


def on_test(model: keras.Model, split: Split) -> np.ndarray:
    return logits_of(model, split.x_test, len(split.y_test))


def ours(case: Case, split: Split, seed: int) -> Results:
    started = time.process_time()
    model = build(case, split, seed)
    callbacks = [DBCCallback(folds=5, n_pairs=0, seed=seed), DBCEarlyStopping(verbose=0)]
    model.fit(split.x, split.y, case.batch_size, case.epochs, 0, callbacks)
    found = predictor(model)
    seconds = time.process_time() - started
    return {
        MODEL: scores(special.softmax(on_test(model, split), axis=1), split.y_test),
        PREDICTOR: scores(on_test(found, split), split.y_test) | {"seconds": seconds},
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
    seconds = time.process_time() - started
    mean = np.mean([special.softmax(on_test(model, split), axis=1) for model, _ in fits], axis=0)
    return {BY_HAND: scores(mean, split.y_test) | {"seconds": seconds}} | _hold_out(*fits[0], split)


def _hold_out(model: keras.Model, validation: tuple, split: Split) -> Results:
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
        HOLD_OUT: scores(expected, split.y_test),
        VALIDATED: scores(found, split.y_test) | {"changed": n_changed},
    }


def _column(runs: dict[str, Results], method: str, key: str) -> np.ndarray:
    return np.array([results[method][key] for results in runs.values()])


def print_methods(title: str, runs: dict[str, Results]) -> None:
    print(f"\n| {title}, {len(runs)} runs | Accuracy | Log loss | Calibration error |")
    print("|---|---|---|---|")
    for method in (MODEL, PREDICTOR, HOLD_OUT, VALIDATED, BY_HAND):
        gains = _column(runs, method, "accuracy") - _column(runs, MODEL, "accuracy")
        ratio = np.median(_column(runs, method, "loss") / _column(runs, MODEL, "loss"))
        error = _column(runs, method, "error").mean()
        print(f"| {method} | {gains.mean():+.2f} | {ratio:.3f} | {error:.3f} |")


def print_details(runs: dict[str, Results]) -> None:
    seconds, of_hand = (_column(runs, method, "seconds") for method in (PREDICTOR, BY_HAND))
    print(
        f"\nCPU seconds: {seconds.sum():.0f}, against {of_hand.sum():.0f} by hand. "
        f"The median ratio is {np.median(seconds / of_hand):.2f}."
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
    }
    for title, group in groups.items():
        if group:
            print_methods(title, {case.name: results for case, results in group.items()})
    if runs:
        print_details({case.name: results for case, results in runs.items()})


if __name__ == "__main__":
    main()
