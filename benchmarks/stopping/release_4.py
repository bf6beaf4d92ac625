"""Prints the epoch that is kept of each recorded run. It runs in a checkout of release 4."""

import json
import sys
from pathlib import Path

from benchmarks.stopping.cases import Case
from benchmarks.stopping.report import Run

if __name__ == "__main__":
    runs = [Run(Case(*case), Path(folder)) for case, folder in json.load(sys.stdin)]
    print(json.dumps([run.default.kept for run in runs]))
