"""Record any runs that are missing from the cache, then compare the stopping rules.

A run is trained once. To try another score or rule, just run this again.
"""

import argparse
import re
from pathlib import Path

import keras

from benchmarks.datasets.split import with_validation
from benchmarks.stopping import inputs, validation
from benchmarks.stopping.cases import PARTS
from benchmarks.stopping.report import Run, as_release_4, print_part
from benchmarks.stopping.training import RECORD, record_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=["quick"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", default="", help="record only runs that match this pattern")
    parser.add_argument("--each-run", action="store_true", help="list every run too")
    parser.add_argument("--cache", type=Path, default=Path(".cache/stopping"))
    parser.add_argument("--validation", action="store_true", help="in place of folds")
    parser.add_argument("--release-4", type=Path, help="a checkout of it, to compare with")
    args = parser.parse_args()
    cache = args.cache / "validation" if args.validation else args.cache

    for part in args.parts:
        runs = []
        for seed in args.seeds:
            for case in PARTS[part]:
                folder = cache / f"{case.name}-{seed}"
                if not (folder / RECORD).exists() and re.search(args.only, folder.name):
                    folder.mkdir(parents=True, exist_ok=True)
                    split = inputs.load(case, seed, args.data, args.cache)
                    if args.validation:
                        validation.record(case, with_validation(split, seed), seed, folder)
                    else:
                        record_run(case, split, seed, folder)
                    keras.backend.clear_session()
                    print("recorded", folder, flush=True)
                if (folder / RECORD).exists():
                    runs.append(Run(case, folder))
        others = {"Release 4": as_release_4(runs, args.release_4)} if args.release_4 else {}
        if runs and args.validation:
            validation.print_part(part, runs, others)
        elif runs:
            print_part(part, runs, others, args.each_run)


if __name__ == "__main__":
    main()
