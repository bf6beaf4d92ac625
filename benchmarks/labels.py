"""How well `suspect_labels` finds and counts wrong labels, beside cleanlab on five folds."""

import argparse
import json
import warnings
from pathlib import Path

import keras
import numpy as np
from cleanlab.count import num_label_issues
from cleanlab.rank import get_label_quality_scores
from scipy import special
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold

from benchmarks.datasets.split import Split, corrupt
from benchmarks.stopping import inputs
from benchmarks.stopping.cases import FROZEN, SIGNALS, SMALL, TEXT, Case
from benchmarks.stopping.models import build
from benchmarks.stopping.report import PATIENCE, print_table
from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, suspect_labels

WRONG_SHARE = 0.15
PATTERN_SHARE = 0.3  # of the commonest class, which is labelled as the next commonest
PARTS = {
    "tuning": [
        Case(SMALL, "penbased", "mlp", 0, 40, rows=1000),
        Case(SMALL, "spambase", "mlp", 0, 40, rows=1000),
        Case(SMALL, "pima", "mlp", 0, 40),
        Case(SIGNALS, "SwedishLeaf", "mlp", 0, 50, short=True),
        Case(TEXT, "trec", "bag", 0, 15, rows=1500),
    ],
    "confirmation": [
        Case(SMALL, "crx", "mlp", 0, 40),
        Case(SMALL, "twonorm", "mlp", 0, 40),
        Case(SMALL, "led7digit", "mlp", 0, 40),
        Case(SIGNALS, "PowerCons", "mlp", 0, 50, short=True),
        Case(TEXT, "review_endings", "bag", 0, 15),
    ],
    "real": [
        Case(TEXT, "noisy_ag_news", "bag", "real", 15),
        Case(TEXT, "hausa", "bag", "real", 20),
        Case(FROZEN, "cifar10n", "linear", "real", 30, rows=3000),
    ],
}


def with_a_pattern(split: Split) -> Split:
    commonest, second, *_ = np.argsort(-np.bincount(split.y), kind="stable")
    rows = np.random.default_rng(0).permutation(np.flatnonzero(split.y == commonest))
    y = split.y.copy()
    y[rows[: round(PATTERN_SHARE * len(rows))]] = second
    return split._replace(y=y, y_true=split.y)


def by_suspect_labels(case: Case, split: Split) -> tuple[np.ndarray, int | None]:
    model = build(case, split, 0)
    callbacks = [DBCCallback(n_pairs=0), DBCEarlyStopping(verbose=0)]
    model.fit(split.x, split.y, epochs=case.epochs, callbacks=callbacks, verbose=0)
    found = suspect_labels(model, split.x, split.y)
    scores = np.zeros(len(split.y))
    scores[found.rows] = found.scores
    return scores, found.n_wrong


def by_cleanlab(case: Case, split: Split) -> tuple[np.ndarray, int]:
    """Each fold stops early on its own held-out rows, which is cleanlab's best case."""
    probabilities = np.empty((len(split.y), split.n_classes))
    for train, held in StratifiedKFold(5, shuffle=True, random_state=0).split(split.x, split.y):
        model = build(case, split, 0)
        model.fit(
            split.x[train],
            split.y[train],
            epochs=case.epochs,
            validation_data=(split.x[held], split.y[held]),
            validation_batch_size=len(held),
            callbacks=[keras.callbacks.EarlyStopping(patience=PATIENCE, restore_best_weights=True)],
            verbose=0,
        )
        probabilities[held] = special.softmax(model.predict_on_batch(split.x[held]), axis=1)
    scores = -get_label_quality_scores(split.y, probabilities)
    return scores, int(num_label_issues(split.y, probabilities))


def measure(case: Case, split: Split) -> list[str]:
    is_wrong = split.y != split.y_true
    found = [by_suspect_labels(case, split), by_cleanlab(case, split)]
    precisions = [f"{average_precision_score(is_wrong, scores):.3f}" for scores, _ in found]
    counts = ["cannot tell" if count is None else str(count) for _, count in found]
    return [*precisions, str(is_wrong.sum()), *counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--cache", type=Path, default=Path(".cache/labels"))
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", DBCWarning)
    for part in args.parts:
        rows = []
        for case in PARTS[part]:
            split = inputs.load(case, 0, args.data, args.cache)
            splits = {"random": corrupt(split, WRONG_SHARE, 0), "pattern": with_a_pattern(split)}
            for mistakes, own in ({"real": split} if part == "real" else splits).items():
                stored = args.cache / f"{case.name}-{mistakes}.json"
                if not stored.exists():
                    stored.write_text(json.dumps(measure(case, own)))
                    keras.backend.clear_session()
                rows.append([case.data, mistakes, *json.loads(stored.read_text())])
        print(f"### {part.capitalize()}\n")
        heads = ["Average precision", "cleanlab's", "Wrong labels", "`n_wrong`", "cleanlab's"]
        print_table(["Data", "Mistakes", *heads], rows)


if __name__ == "__main__":
    main()
