"""How near the estimates come to the test set's figures."""

from typing import NamedTuple

import numpy as np

from benchmarks.selection.candidate import Candidate, figures_of
from benchmarks.stopping.cases import KINDS
from benchmarks.stopping.report import print_table


class Estimate(NamedTuple):
    kind: str
    value: float
    low: float
    high: float
    truth: float
    hold_out_error: float


def _hold_out_error(candidate: Candidate, key: str) -> float:
    """Of the first fold's figure at the epoch that it stops on, against that of a refit."""
    run = candidate.run
    epoch = run.hold_out_epoch("loss")
    first_fold = slice(int(run.read("n_first_fold")))
    sample = run.held_out[epoch]
    figures = figures_of(sample.logits[first_fold, 0], sample.targets[first_fold, 0])
    return figures[key] - candidate.true_figures(epoch)[key]


def _estimate(candidate: Candidate, key: str, value: float, low: float, high: float) -> Estimate:
    truth = candidate.true_figures(candidate.epoch)[key]
    kind = candidate.run.case.kind
    return Estimate(kind, value, low, high, truth, _hold_out_error(candidate, key))


def _print(title: str, estimates: list[Estimate]) -> None:
    groups = {kind: [each for each in estimates if each.kind == kind] for kind in KINDS}
    rows = []
    for name, group in (groups | {"All": estimates}).items():
        given = [each[1:] for each in group if np.isfinite(each.value)]
        if given:
            value, low, high, truth, hold_out_error = 100 * np.array(given).T
            errors = np.abs(value - truth)
            rows.append(
                [
                    name,
                    f"{len(given)} of {len(group)}",
                    f"{errors.mean():.2f} ({errors.max():.1f})",
                    f"{np.mean(value - truth):+.2f}",
                    f"{np.abs(hold_out_error).mean():.2f}",
                    f"±{np.mean(high - low) / 2:.1f}",
                    f"{np.mean((low <= truth) & (truth <= high)):.0%}",
                ]
            )
    print(f"### {title}, in points\n")
    heads = ["Data", "Estimates", "Error (worst)", "Bias", "A hold-out's error", "Interval", "Held"]
    print_table(heads, rows)


def print_estimates(candidates: list[Candidate]) -> None:
    for key in ("accuracy", "auc"):
        estimates = [
            _estimate(each, key, each.estimates.metrics[key], *each.estimates.intervals[key])
            for each in candidates
        ]
        _print(f"{key}, from the callback's folds", estimates)
