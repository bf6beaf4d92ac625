"""What a measurement costs on the backend that KERAS_BACKEND names, and on its default device."""

import argparse
import multiprocessing
from pathlib import Path

from benchmarks.speed.jobs import JOBS, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--data", type=Path, default=Path(), help="see docs/benchmarks.md")
    parser.add_argument("--epochs", type=int, help="shortens the callback jobs")
    parser.add_argument("--cache", type=Path, default=Path(".cache/speed"))
    args = parser.parse_args()
    for name in args.jobs:  # each in a new process, so that it inherits no memory and no traces
        job = multiprocessing.get_context("spawn").Process(target=run, args=(name, args))
        job.start()
        job.join()
        if job.exitcode:
            raise SystemExit(f"{name} failed.")


if __name__ == "__main__":
    main()
