"""Kendall's tau between each measure and the test error of well-fitted models.

That they all fit their rows is the premise of DBC.
"""

import argparse
import json
from pathlib import Path

import keras
import numpy as np
from scipy.stats import kendalltau

from benchmarks.datasets.split import Split
from benchmarks.selection import zoo
from keras_dbc import local_dbc

WELL_FITTED = 0.97


def measure(model: keras.Model, split: Split) -> dict[str, float]:
    result = local_dbc(model, split.x, split.y, n_pairs=500, verbose=False)
    fitted = model.predict(split.x, batch_size=500, verbose=0).argmax(1)
    predicted = model.predict(split.x_test, batch_size=500, verbose=0).argmax(1)
    return {
        "training accuracy": float(np.mean(fitted == split.y)),
        "test error": float(np.mean(predicted != split.y_test)),
        "Bend": result.bend,
        "DBC": result.mean,
    }


def report(data: str, cache: Path) -> None:
    split, groups = zoo.load(data), {architecture: [] for architecture in zoo.ARCHITECTURES}
    for path in zoo.train_missing(data, cache):
        stored = path.with_suffix(".json")
        if not stored.exists():
            stored.write_text(json.dumps(measure(keras.saving.load_model(path), split)))
            keras.backend.clear_session()
        if (row := json.loads(stored.read_text())).pop("training accuracy") >= WELL_FITTED:
            groups[path.stem.split("-")[1]].append(row)
    groups["all"] = rows = [row for group in groups.values() for row in group]
    test_errors = [row["test error"] for row in rows]
    print(f"\n### {data}: test error from {min(test_errors):.1%} to {max(test_errors):.1%}\n")
    heads = [f"{len(group)} {name}" for name, group in groups.items()]
    print("| Measure | " + " | ".join(heads) + " | Mean |\n" + "|---" * 5 + "|")
    for name in list(rows[0])[1:]:
        taus = [
            kendalltau([row[name] for row in group], [row["test error"] for row in group]).statistic
            for group in groups.values()
        ]
        print(f"| {name} | " + " | ".join(f"{tau:.2f}" for tau in [*taus, np.mean(taus)]) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path(".cache/fitted"))
    args = parser.parse_args()
    for data in zoo.TRAINING_ROWS:
        report(data, args.cache)


if __name__ == "__main__":
    main()
