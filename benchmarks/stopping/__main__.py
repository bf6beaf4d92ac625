"""Make any steps that are missing from the cache, then compare the stopping rules.

A run is trained once. To try other stand-ins or another referee, delete its samples.npz. To try
another score or rule, just run this again.
"""

import argparse
import re
from pathlib import Path

import keras

from benchmarks.stopping import inputs
from benchmarks.stopping.cases import PARTS
from benchmarks.stopping.recording import record_samples
from benchmarks.stopping.report import Run, print_losses, print_verdicts
from benchmarks.stopping.training import train_folds, train_on_all

STEPS = {"all.json": train_on_all, "samples.npz": record_samples, "folds.json": train_folds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--only", default="", help="make only runs that match this pattern")
    parser.add_argument("--each-run", action="store_true", help="list every run too")
    parser.add_argument("--cache", type=Path, default=Path(".cache/stopping"))
    args = parser.parse_args()

    all_runs = []
    for part in args.parts:
        runs = []
        for case, seed in ((case, seed) for case in PARTS[part] for seed in args.seeds):
            folder = args.cache / f"{case.name}-{seed}"
            folder.mkdir(parents=True, exist_ok=True)
            for file, step in STEPS.items():
                is_needed = part == "confirmation" or step is not train_folds
                if is_needed and not (folder / file).exists() and re.search(args.only, folder.name):
                    step(case, inputs.load(case, seed, args.data, args.cache), seed, folder)
                    keras.backend.clear_session()
                    print("made", folder / file, flush=True)
            if (folder / "samples.npz").exists():
                runs.append(Run(case, folder))
        if runs:
            print_losses(part, runs, args.each_run)
        all_runs += runs
    print_verdicts(all_runs)


if __name__ == "__main__":
    main()
