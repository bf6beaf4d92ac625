"""Record any runs that are missing from the cache, then compare the stopping rules.

A run is trained once. To try another score or rule, just run this again.
"""

import argparse
import re
from pathlib import Path

import keras

from benchmarks.stopping import inputs
from benchmarks.stopping.cases import PARTS
from benchmarks.stopping.report import Run, print_part
from benchmarks.stopping.training import RECORD, record_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=["quick"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", default="", help="record only runs that match this pattern")
    parser.add_argument("--each-run", action="store_true", help="list every run too")
    parser.add_argument("--cache", type=Path, default=Path(".cache/stopping"))
    args = parser.parse_args()

    for part in args.parts:
        runs = []
        for seed in args.seeds:
            for case in PARTS[part]:
                folder = args.cache / f"{case.name}-{seed}"
                if not (folder / RECORD).exists() and re.search(args.only, folder.name):
                    folder.mkdir(parents=True, exist_ok=True)
                    record_run(case, inputs.load(case, seed, args.data, args.cache), seed, folder)
                    keras.backend.clear_session()
                    print("recorded", folder, flush=True)
                if (folder / RECORD).exists():
                    runs.append(Run(case, folder))
        if runs:
            print_part(part, runs, args.each_run)


if __name__ == "__main__":
    main()
