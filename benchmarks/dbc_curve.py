"""How near the default DBC curve lies to curves of other sets, on the same weights."""

import argparse
import json
import warnings
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from benchmarks.datasets.split import Split
from benchmarks.stopping import inputs
from benchmarks.stopping.cases import GREY, SIGNALS, SMALL, Case
from benchmarks.stopping.models import build
from benchmarks.stopping.report import print_table
from keras_dbc import DBCCallback, DBCWarning

EPOCHS = 30
OTHER_SEEDS = (1, 2, 3, 4)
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


def curves(case: Case, split: Split) -> dict[str, list[float]]:
    """The logs of one fit, with default sets from several seeds, and with the paper's sets."""
    callbacks = [
        DBCCallback(folds=0),
        DBCCallback(folds=0, name="paper", n_pairs=1000),
        *(DBCCallback(folds=0, name=f"seed{seed}", seed=seed) for seed in OTHER_SEEDS),
    ]
    model = build(case, split, 0)
    return model.fit(split.x, split.y, epochs=EPOCHS, callbacks=callbacks, verbose=0).history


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
            stored.write_text(json.dumps(curves(case, split)))
            keras.backend.clear_session()
        logs = pd.read_json(stored).filter(regex="dbc(_stderr)?$").dropna()
        other = logs.filter(regex=r"seed\d_dbc$").mean(axis=1)
        other_stderr = np.linalg.norm(logs.filter(regex=r"seed\d_dbc_stderr"), axis=1)
        stderr = np.hypot(logs["dbc_stderr"], other_stderr / len(OTHER_SEEDS))
        correlations.append(logs["dbc"].corr(other))
        is_within = (logs["dbc"] - other).abs() <= 2 * stderr
        within.extend(is_within)
        gap = (other - logs["paper_dbc"]).mean()
        figures = [f"{correlations[-1]:.2f}", f"{is_within.mean():.0%}", f"{gap:+.3f}"]
        rows.append([case.name, str(len(logs)), *figures])
    figures = [f"{np.median(correlations):.2f}", f"{np.mean(within):.0%}", ""]
    rows.append(["Median, and all", "", *figures])
    columns = ["Run", "Epochs", "Correlation", "Within two standard errors", "Above the paper's"]
    print_table(columns, rows)


if __name__ == "__main__":
    main()
