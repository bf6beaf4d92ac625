"""Applies each rule to the recorded curves, and prints the comparison as Markdown."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.stopping.cases import Case
from benchmarks.stopping.holdout import LONGEST_PATIENCE

PATIENCES = (5, 10, LONGEST_PATIENCE)
OURS = "DBCEarlyStopping"


class Run(NamedTuple):
    case: Case
    seed: int
    full: dict
    holdout: dict


Rule = Callable[[Run], tuple[float, int]]  # the kept model's test accuracy, and the epochs run


def _lowest(curve: list[float], patience: int) -> tuple[int, int]:
    """Keras's early stopping, passing over NaN: the kept epoch, and the last one run."""
    kept, wait = None, 0
    for epoch, value in enumerate(curve):
        if np.isnan(value):
            continue
        if kept is None or value < curve[kept]:
            kept, wait = epoch, 0
        elif (wait := wait + 1) >= patience:
            break
    return (epoch if kept is None else kept), epoch


def _follow(record: str, key: str, patience: int, window: int = 1) -> Rule:
    def rule(run: Run) -> tuple[float, int]:
        curves = getattr(run, record)["curves"]
        curve = [-value for value in curves[key]] if key == "val_accuracy" else curves[key]
        smooth = [np.mean(curve[max(0, e + 1 - window) : e + 1]) for e in range(len(curve))]
        kept, last = _lowest(smooth, patience)
        return curves["test_accuracy"][kept], last + 1

    return rule


def _ours(run: Run) -> tuple[float, int]:
    return run.full["curves"]["test_accuracy"][run.full["kept"]], run.full["stopped"] + 1


def _last(run: Run) -> tuple[float, int]:
    return run.full["curves"]["test_accuracy"][-1], run.case.epochs


def _lost(rule: Rule, runs: list[Run]) -> np.ndarray:
    return np.array([100 * (max(r.full["curves"]["test_accuracy"]) - rule(r)[0]) for r in runs])


HOLD_OUTS = {
    f"10% hold-out, {key}, patience {p}": _follow("holdout", key, p)
    for key in ("val_loss", "val_accuracy")
    for p in PATIENCES
}


def choose_rules(tuning: list[Run]) -> dict[str, Rule]:
    """Each baseline gets the settings that do best on the tuning part."""
    families = [
        HOLD_OUTS,
        {
            f"Label Wave, window {w}, patience {p}": _follow("full", "changed", p, w)
            for p in (1, 2, 3, *PATIENCES)
            for w in (1, 3, 5)
        },
        {f"Lowest DBC, patience {p}": _follow("full", "dbc", p) for p in PATIENCES},
    ]
    best = (min(f.items(), key=lambda item: _lost(item[1], tuning).mean()) for f in families)
    return {OURS: _ours, **dict(best), "Last epoch": _last}


def print_report(parts: dict[str, list[Run]], each_run: bool) -> None:
    rules = choose_rules(parts["tuning"])
    for part, runs in parts.items():
        if not runs:
            continue
        clean = np.array([run.case.noise == 0 for run in runs])
        print(f"\n### {part.capitalize()}: {len(runs)} runs\n")
        print("| Rule | Mean loss | Clean | Noisy | Worst | Epochs saved |\n" + "|---" * 6 + "|")
        for name, rule in rules.items():
            lost = _lost(rule, runs)
            saved = np.mean([1 - rule(run)[1] / run.case.epochs for run in runs])
            figures = (lost.mean(), lost[clean].mean(), lost[~clean].mean(), lost.max())
            print(f"| {name} | " + " | ".join(f"{f:.2f}" for f in figures) + f" | {saved:.0%} |")
        loss, name = min((_lost(rule, runs).mean(), name) for name, rule in HOLD_OUTS.items())
        print(f"\nThe best hold-out in hindsight loses {loss:.2f} ({name}).")
        if each_run:
            print("\n| Run | Seed | Applies | " + " | ".join(rules) + " |")
            print("|---" * (3 + len(rules)) + "|")
            for run in runs:
                row = " | ".join(f"{_lost(rule, [run])[0]:.1f}" for rule in rules.values())
                print(f"| {run.case.name} | {run.seed} | {run.full['applies']} | {row} |")
