"""Make any steps that are missing from the cache, then compare the stopping rules.

A run is trained once. To try other stand-ins or another referee, delete its samples.npz. To try
another score or rule, just run this again.
"""

import argparse
import functools
import re
from pathlib import Path

import keras

from benchmarks.stopping import inputs
from benchmarks.stopping.cases import PARTS
from benchmarks.stopping.recording import ALL_SAMPLES, SAMPLES, record_samples
from benchmarks.stopping.report import Run, print_losses, print_paired, print_verdicts
from benchmarks.stopping.training import train_folds, train_on_all

STEPS = {"all.json": train_on_all, SAMPLES: record_samples, "folds.json": train_folds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--only", default="", help="make only runs that match this pattern")
    parser.add_argument("--each-run", action="store_true", help="list every run too")
    parser.add_argument("--paired", action="store_true", help="replay with all stand-ins too")
    parser.add_argument("--cache", type=Path, default=Path(".cache/stopping"))
    args = parser.parse_args()

    paired = {ALL_SAMPLES: functools.partial(record_samples, file=ALL_SAMPLES)}
    steps, all_runs = STEPS | paired if args.paired else STEPS, []
    for part in args.parts:
        runs = []
        for case, seed in ((case, seed) for case in PARTS[part] for seed in args.seeds):
            folder = args.cache / f"{case.name}-{seed}"
            folder.mkdir(parents=True, exist_ok=True)
            for file, step in steps.items():
                is_needed = part == "confirmation" or step is not train_folds
                if is_needed and not (folder / file).exists() and re.search(args.only, folder.name):
                    step(case, inputs.load(case, seed, args.data, args.cache), seed, folder)
                    keras.backend.clear_session()
                    print("made", folder / file, flush=True)
            if (folder / SAMPLES).exists():
                runs.append(Run(case, folder))
        if runs:
            print_losses(part, runs, args.each_run)
            print_paired(part, runs)
        all_runs += runs
    print_verdicts(all_runs)


if __name__ == "__main__":
    main()
