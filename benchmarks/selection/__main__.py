"""How well held-out rows choose a model and estimate its accuracy and AUC.

It reads the runs that `benchmarks.stopping` has recorded, in which five unlike models were fitted
with the callback on each data set.
"""

import argparse
import itertools
import warnings
from pathlib import Path

from benchmarks.selection import choosing, estimating
from benchmarks.selection.candidate import Candidate, Contest
from benchmarks.stopping.cases import PARTS
from benchmarks.stopping.report import Run
from benchmarks.stopping.training import RECORD
from keras_dbc import DBCWarning


def recorded_contests(args: argparse.Namespace) -> list[Contest]:
    contests = []
    for seed in args.seeds:
        for _, cases in itertools.groupby(PARTS[args.part], key=lambda case: case.data):
            runs = [Run(case, args.cache / f"{case.name}-{seed}") for case in cases]
            if all((run.folder / RECORD).exists() for run in runs):
                contests.append([Candidate(run, seed) for run in runs])
    if not contests:
        raise SystemExit(f"No runs in {args.cache}. Record them with benchmarks.stopping.")
    return contests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["quick", "confirmation"], default="quick")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--cache", type=Path, default=Path(".cache/stopping"))
    args = parser.parse_args()
    warnings.simplefilter("ignore", DBCWarning)

    contests = recorded_contests(args)
    candidates = [candidate for contest in contests for candidate in contest]
    choosing.print_choices(contests)
    choosing.print_clear_choices(contests)
    estimating.print_estimates(candidates)


if __name__ == "__main__":
    main()
