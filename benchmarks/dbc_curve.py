"""How near the default DBC curve lies to a curve of 1,000 other sets, on the same weights."""

import argparse
import json
import warnings
from pathlib import Path

import keras
import numpy as np

from benchmarks.datasets.split import Split
from benchmarks.stopping import inputs
from benchmarks.stopping.cases import GREY, SIGNALS, SMALL, Case
from benchmarks.stopping.models import build
from benchmarks.stopping.report import print_table
from keras_dbc import DBCCallback, DBCWarning

EPOCHS = 30
CASES = [
    Case(SMALL, "cancer", "mlp", 0, EPOCHS),
    Case(SMALL, "spambase", "mlp", 0.2, EPOCHS, rows=1000),
    Case(SMALL, "penbased", "mlp", 0, EPOCHS, rows=1000),
    Case(SMALL, "phoneme", "mlp", 0, EPOCHS, rows=1000),
    Case(SMALL, "winequality_red", "mlp", 0, EPOCHS, rows=1000),
    Case(SIGNALS, "Strawberry", "mlp", 0.2, EPOCHS, short=True),
    Case(SIGNALS, "SwedishLeaf", "cnn", 0, EPOCHS, short=True),
    Case(GREY, "digits", "mlp", 0.2, EPOCHS),
    Case(GREY, "digits", "cnn", 0, EPOCHS),
]


def curve(case: Case, split: Split, callback: DBCCallback) -> list[list[float]]:
    """`dbc` and `dbc_stderr`. The model's seed gives each call the same weights."""
    model = build(case, split, 0)
    logs = model.fit(split.x, split.y, epochs=EPOCHS, callbacks=[callback], verbose=0).history
    return [logs["dbc"], logs["dbc_stderr"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--cache", type=Path, default=Path(".cache/dbc_curve"))
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", DBCWarning)
    rows = []
    correlations = []
    within = []
    for case in CASES:
        stored = args.cache / f"{case.name}.json"
        if not stored.exists():
            split = inputs.load(case, 0, args.data, args.cache)
            callbacks = DBCCallback(folds=0), DBCCallback(folds=0, n_pairs=1000, seed=1)
            stored.write_text(json.dumps([curve(case, split, own) for own in callbacks]))
            keras.backend.clear_session()
        curves = np.vstack(json.loads(stored.read_text()))
        default, stderr, other, other_stderr = curves[:, np.isfinite(curves).all(axis=0)]
        correlations.append(np.corrcoef(default, other)[0, 1])
        is_within = np.abs(default - other) <= 2 * np.hypot(stderr, other_stderr)
        within.extend(is_within)
        rows.append(
            [case.name, str(len(default)), f"{correlations[-1]:.2f}", f"{is_within.mean():.0%}"]
        )
    rows.append(["Median, and all", "", f"{np.median(correlations):.2f}", f"{np.mean(within):.0%}"])
    print_table(["Run", "Epochs", "Correlation", "Within two standard errors"], rows)


if __name__ == "__main__":
    main()
