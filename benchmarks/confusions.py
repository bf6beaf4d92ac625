"""How good the answers are: suspect labels beside cleanlab's, and confused classes."""

import argparse
import warnings
from pathlib import Path

import keras
import numpy as np
from cleanlab.rank import get_label_quality_scores
from scipy import special, stats
from sklearn.metrics import average_precision_score, confusion_matrix
from sklearn.model_selection import StratifiedKFold

from benchmarks.datasets.split import Split
from benchmarks.speed.clock import timed
from benchmarks.stopping import inputs
from benchmarks.stopping.cases import FROZEN, TABLES, TEXT, TUNING, Case
from benchmarks.stopping.models import build
from benchmarks.stopping.training import predict
from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, suspect_labels

WRONG_LABELS = [
    Case(TEXT, "noisy_ag_news", "tfidf", "real", 20),
    Case(TEXT, "hausa", "bag", "real", 40),
    Case(FROZEN, "cifar10n", "head", "real", 40, rows=3000),
    Case(TEXT, "sst2", "textcnn", 0.2, 20),
    Case(TABLES, "satellite", "mlp", 0.2, 100),
]
CONFUSED = ("fashion-mlp-0", "letters-mlp+cosine-0", "Crop-mlp-0", "cifar10n1000-head-0")
FOLDS = 5


def _fit(case: Case, split: Split, rows: np.ndarray | slice, *callbacks: object) -> keras.Model:
    model = build(case, split, 0)
    options = {"batch_size": case.batch_size, "epochs": case.epochs, "verbose": 0}
    model.fit(split.x[rows], split.y[rows], callbacks=list(callbacks), **options)
    return model


def _ours(case: Case, split: Split, stops_early: bool) -> np.ndarray:
    callbacks = [DBCCallback(n_pairs=0), DBCEarlyStopping(verbose=0)] * stops_early
    longer = case if stops_early else case._replace(epochs=2 * case.epochs)
    model = _fit(longer, split, slice(None), *callbacks)
    found, by_row = suspect_labels(model, split.x, split.y), np.empty(len(split.y))
    by_row[found.rows] = found.scores
    counts = f"{found.n_wrong} {found.n_wrong_range} of {len(found)} look wrong"
    print(f"  a model that fits {np.mean(found.model_scores < 0):.0%} of its labels: {counts}")
    return by_row


def _cleanlab(case: Case, split: Split, stops_early: bool) -> np.ndarray:
    """From out-of-fold probabilities. An early stop watches the fold's own held-out rows."""
    probabilities = np.empty((len(split.y), split.n_classes))
    for train, held in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(split.x, split.y):
        model = build(case, split, 0)
        options = {"batch_size": case.batch_size, "epochs": case.epochs, "verbose": 0}
        if stops_early:
            stopper = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
            options |= {"validation_data": (split.x[held], split.y[held]), "callbacks": [stopper]}
        model.fit(split.x[train], split.y[train], **options)
        probabilities[held] = special.softmax(model.predict_on_batch(split.x[held]), axis=1)
    return -get_label_quality_scores(split.y, probabilities)


def wrong_labels(case: Case, split: Split) -> None:
    methods = {
        "ours": lambda: _ours(case, split, True),
        "ours, after memorising": lambda: _ours(case, split, False),
        "cleanlab": lambda: _cleanlab(case, split, False),
        "cleanlab, stopped early": lambda: _cleanlab(case, split, True),
    }
    print(f"{case.name}, {np.mean(split.y != split.y_true):.0%} wrong:", flush=True)
    found = {name: timed(method) for name, method in methods.items()}
    for name, (seconds, scores) in found.items():
        precision = average_precision_score(split.y != split.y_true, scores)
        share = found["ours"][0] / seconds
        print(f"  {name}: precision {precision:.3f}, ours takes {share:.2f} of its time")


def confused_classes(case: Case, split: Split) -> None:
    callback = DBCCallback()
    model = _fit(case, split, slice(None), callback, DBCEarlyStopping(verbose=0))
    matrix = confusion_matrix(split.y_test, predict(model, split.x_test, len(split.y_test)))
    report = callback.report()
    on_test = [matrix[a, b] + matrix[b, a] for a, b in report.confusions]
    print(f"{case.name}: Spearman {stats.spearmanr(report.confusion_rates, on_test).statistic:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--only", default="", help="run only cases whose names hold this")
    parser.add_argument("--cache", type=Path, default=Path(".cache/stopping"))
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", DBCWarning)
    jobs = [(confused_classes, case) for case in TUNING if case.name in CONFUSED]
    for job, case in (*jobs, *((wrong_labels, case) for case in WRONG_LABELS)):
        if args.only in case.name:
            job(case, inputs.load(case, 0, args.data, args.cache))
            keras.backend.clear_session()


if __name__ == "__main__":
    main()
