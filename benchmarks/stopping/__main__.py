"""Record any runs that are missing from the cache, then compare the stopping rules."""

import argparse
import json
import re
from pathlib import Path

import keras

from benchmarks.stopping.cases import PARTS, load
from benchmarks.stopping.full_run import record_full
from benchmarks.stopping.holdout import record_holdout
from benchmarks.stopping.report import Run, print_report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", default="cats_dogs", help="folder with train/ and validation/")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--train", default="", help="record only runs that match this pattern")
    parser.add_argument("--each-run", action="store_true", help="list every run too")
    parser.add_argument("--cache", type=Path, default=Path(".cache/stopping"))
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)

    parts: dict[str, list[Run]] = {part: [] for part in PARTS}
    for seed in args.seeds:
        for part, cases in PARTS.items():
            for case in cases:
                records = []
                for kind, record in (("full", record_full), ("holdout", record_holdout)):
                    path = args.cache / f"{case.name}-{seed}-{kind}.json"
                    if not path.exists() and re.search(args.train, path.stem):
                        result = record(case, load(case, seed, args.photos), seed)
                        partial = path.with_suffix(".partial")
                        partial.write_text(
                            json.dumps({**result, "backend": keras.backend.backend()})
                        )
                        partial.replace(path)
                        keras.backend.clear_session()
                        print("recorded", path.stem, flush=True)
                    if path.exists():
                        records.append(json.loads(path.read_text()))
                if len(records) == 2:
                    parts[part].append(Run(case, seed, *records))
    if parts["tuning"]:
        print_report(parts, args.each_run)


if __name__ == "__main__":
    main()
