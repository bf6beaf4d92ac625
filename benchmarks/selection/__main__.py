"""Train and measure whatever is missing from the cache, then compare the ways to choose a model.

To try another measure or estimate, delete the files named measured.pickle.
"""

import argparse
import pickle
import re
import warnings
from pathlib import Path

import keras

from benchmarks.datasets.split import Split
from benchmarks.selection import candidates, report
from benchmarks.selection.cases import PARTS
from benchmarks.stopping import inputs
from benchmarks.stopping.cases import Case
from keras_dbc import DBCWarning, assess, compare

_PAIRS = 100


def measure(case: Case, split: Split, folder: Path) -> None:
    """Only clean labels leave enough valid sets for DBC."""
    models, n_pairs = candidates.trained(case, split, folder), 0 if case.noise else _PAIRS
    comparison = compare(models, split.x, split.y, n_pairs=n_pairs, verbose=False)
    assessments = [assess(model, split.x, split.y) for model in models.values()]
    fewer = [
        compare({i: models[i] for i in names}, split.x, split.y, n_pairs=0)
        for names in report.SHORT_LISTS
    ]
    (folder / "measured.pickle").write_bytes(pickle.dumps((comparison, fewer, assessments)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--only", default="", help="make only cases that match this pattern")
    parser.add_argument("--cache", type=Path, default=Path(".cache/selection"))
    args = parser.parse_args()
    warnings.simplefilter("ignore", DBCWarning)

    for part in args.parts:
        results = []
        for case in PARTS[part]:
            (folder := args.cache / case.name).mkdir(parents=True, exist_ok=True)
            if not (folder / "measured.pickle").exists() and re.search(args.only, case.name):
                split = inputs.load(case, 0, args.data, args.cache)
                if not (folder / "scores.json").exists():
                    n_folds = 0 if part == "tuning" else candidates.N_FOLDS
                    candidates.train(case, split, folder, n_folds)
                measure(case, split, folder)
                keras.backend.clear_session()
            if (folder / "measured.pickle").exists():
                results.append(report.Result.read(case, folder))
        if results:
            report.print_part(part, results)


if __name__ == "__main__":
    main()
