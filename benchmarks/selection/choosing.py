"""Ways to choose among a contest's models. Each gives the test accuracy that it ends with."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.selection.candidate import Candidate, Contest
from benchmarks.stopping.cases import KINDS
from benchmarks.stopping.report import print_table
from keras_dbc.stopping.ranking import rank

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


METHODS: dict[str, Method] = {
    "`compare`": by_compare,
    "5 folds, by loss": functools.partial(by_five_folds, by="loss"),
    "5 folds, by accuracy": functools.partial(by_five_folds, by="error"),
    "Hold-out, by accuracy": functools.partial(by_hold_out, by="error", refits=False),
    "Hold-out and refit, by loss": functools.partial(by_hold_out, by="loss", refits=True),
    "Hold-out and refit, by accuracy": functools.partial(by_hold_out, by="error", refits=True),
    "Chance": lambda contest: np.mean([each.test_accuracy for each in contest]),
}


def print_choices(contests: list[Contest]) -> None:
    best = np.array([max(each.run.accuracy.max() for each in contest) for contest in contests])
    lost = [100 * (best - [method(contest) for contest in contests]) for method in METHODS.values()]
    kinds = np.array([contest[0].run.case.kind for contest in contests])
    groups = {kind: kinds == kind for kind in KINDS if kind in kinds} | {"All": kinds != ""}
    rows = []
    for name, is_in in groups.items():
        cells = [f"{own[is_in].mean():.2f} ({own[is_in].max():.1f})" for own in lost]
        rows.append([name, str(is_in.sum()), *cells])
    print("### Points lost against the best model at its best epoch, mean (worst)\n")
    print_table(["Data", "Contests", *METHODS], rows)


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
