"""Ways to choose among a contest's models. Each gives the test accuracy that it ends with."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.selection.candidate import Candidate, Contest
from benchmarks.stopping.cases import KINDS
from benchmarks.stopping.report import print_table
from keras_dbc.stopping.standing import rank

Method = Callable[[Contest], float]


def _ranked(candidates: Sequence[Candidate]) -> tuple[Candidate, list[int]]:
    best, too_close = rank({index: each.standing for index, each in enumerate(candidates)})
    return candidates[best], too_close


def by_compare(contest: Contest) -> float:
    return _ranked(contest)[0].test_accuracy


def by_five_folds(contest: Contest, by: str) -> float:
    """The model and epoch with the lowest pooled loss or error, and then a refit."""
    run = min((each.run for each in contest), key=lambda run: run.errors(by).min())
    return run.accuracy[run.errors(by).argmin()]


def by_hold_out(contest: Contest, by: str, refits: bool) -> float:
    runs = [each.run for each in contest]
    run = min(runs, key=lambda run: run.hold_out_errors(by)[run.hold_out_epoch(by)])
    accuracy = run.accuracy if refits else run.read("first_fold_test_accuracy")
    return accuracy[run.hold_out_epoch(by)]


def by_release_3(contest: Contest, checkout: Path) -> float:
    """Its `compare`, of the models that its stopper keeps."""
    epochs = [each.run.replay(each.run.history(False, True)).kept for each in contest]
    stored = contest[0].run.folder / "release_3_choice.txt"
    if not stored.exists():
        split = contest[0].load_split()
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/rows.npz", x=split.x, y=split.y)
            for index, candidate in enumerate(contest):
                candidate.load_model(split, epochs[index]).save(f"{folder}/{index}.keras")
            command = [sys.executable, Path(__file__).with_name("release_3.py"), folder]
            path = os.pathsep.join([str(checkout), str(Path(__file__).parents[2])])
            environment = os.environ | {"PYTHONPATH": path}
            stored.write_bytes(subprocess.check_output(command, env=environment))
    index = int(stored.read_text().split()[-1])
    return contest[index].run.accuracy[epochs[index]]


METHODS: dict[str, Method] = {
    "`compare`": by_compare,
    "5 folds, by loss": functools.partial(by_five_folds, by="loss"),
    "5 folds, by accuracy": functools.partial(by_five_folds, by="error"),
    "Hold-out, by accuracy": functools.partial(by_hold_out, by="error", refits=False),
    "Hold-out and refit, by loss": functools.partial(by_hold_out, by="loss", refits=True),
    "Hold-out and refit, by accuracy": functools.partial(by_hold_out, by="error", refits=True),
    "Chance": lambda contest: np.mean([each.test_accuracy for each in contest]),
}


def print_choices(contests: list[Contest], release_3: Path | None) -> None:
    methods = dict(METHODS)
    if release_3:
        methods["Release 3"] = functools.partial(by_release_3, checkout=release_3)
    best = np.array([max(each.run.accuracy.max() for each in contest) for contest in contests])
    lost = [100 * (best - [method(contest) for contest in contests]) for method in methods.values()]
    kinds = np.array([contest[0].run.case.kind for contest in contests])
    groups = {kind: kinds == kind for kind in KINDS if kind in kinds} | {"All": kinds != ""}
    rows = []
    for name, is_in in groups.items():
        cells = [f"{own[is_in].mean():.2f} ({own[is_in].max():.1f})" for own in lost]
        rows.append([name, str(is_in.sum()), *cells])
    print("### Points lost against the best model at its best epoch, mean (worst)\n")
    print_table(["Data", "Contests", *methods], rows)


def print_clear_choices(contests: list[Contest]) -> None:
    rows = []
    for size in (5, 3, 2):
        shortfalls = []
        lists = [each for contest in contests for each in itertools.combinations(contest, size)]
        for candidates in lists:
            chosen, too_close = _ranked(candidates)
            if not too_close:
                best = max(each.test_accuracy for each in candidates)
                shortfalls.append(best - chosen.test_accuracy)
        n_right = sum(shortfall <= 0.01 for shortfall in shortfalls)
        rows.append([str(count) for count in (size, len(lists), len(shortfalls), n_right)])
    print_table(["Models", "Lists", "`too_close` is empty", "Within a point of the best"], rows)
