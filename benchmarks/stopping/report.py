"""Applies each rule to the recorded runs, and prints the comparison as Markdown."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.stopping.cases import KINDS, Case
from benchmarks.stopping.recording import ALL_SAMPLES, SAMPLES, risks
from benchmarks.stopping.training import PATIENCE
from keras_dbc.stopping.curves import EpochMetrics
from keras_dbc.stopping.decision import decide

OURS, LAST = "Ours", "Last epoch"


class Replay(NamedTuple):
    kept: int
    epochs_run: int
    final_status: str  # had training gone on to its end


@dataclass
class Run:
    case: Case
    folder: Path
    file: str = SAMPLES

    @functools.cached_property
    def accuracy(self) -> list[float]:
        """On the test set, after each epoch on all the training rows."""
        return json.loads((self.folder / "all.json").read_text())["test_accuracy"]

    @functools.cached_property
    def folds(self) -> list[dict[str, list[float]]]:
        return json.loads((self.folder / "folds.json").read_text())

    @functools.cached_property
    def replay(self) -> Replay:
        """What `DBCEarlyStopping()` does, which is to ask the rule after every epoch."""
        history, by_epoch = risks(self.folder / self.file)
        decision = None
        for epoch, risk in enumerate(by_epoch):
            history = history.with_point(epoch, EpochMetrics(risk.value, risk.error))
            verdict = decide(history)
            if decision is None and (verdict.should_stop or epoch + 1 == len(by_epoch)):
                decision = epoch if verdict.best_epoch is None else verdict.best_epoch, epoch + 1
        return Replay(*decision, verdict.status)

    def _errors(self, key: str) -> np.ndarray:
        return np.array([fold[key] for fold in self.folds]) * (1 if key == "val_loss" else -1)

    def held_out_epoch(self, key: str) -> int:
        """Keras's early stopping, on the first fold."""
        errors, kept = self._errors(key)[0], 0
        for epoch, error in enumerate(errors):
            if epoch - kept > PATIENCE:
                break
            kept = epoch if error < errors[kept] else kept
        return kept

    def cross_validated_epoch(self, key: str) -> int:
        """A slow case has only the first fold."""
        return int(self._errors(key).mean(axis=0).argmin())


Rule = Callable[[Run], float]  # the test accuracy of the model that it ends with

RULES: dict[str, Rule] = {
    OURS: lambda run: run.accuracy[run.replay.kept],
    LAST: lambda run: run.accuracy[-1],
}
# Refitting for some number of epochs gives the run on all rows, cut off there.
BASELINES: dict[str, Rule] = {
    "Hold-out": lambda run: run.folds[0]["test_accuracy"][run.held_out_epoch("val_loss")],
    "Refit, by loss": lambda run: run.accuracy[run.held_out_epoch("val_loss")],
    "Refit, by accuracy": lambda run: run.accuracy[run.held_out_epoch("val_accuracy")],
    "5 folds, by loss": lambda run: run.accuracy[run.cross_validated_epoch("val_loss")],
    "5 folds, by accuracy": lambda run: run.accuracy[run.cross_validated_epoch("val_accuracy")],
}


def lost(rule: Rule, runs: list[Run]) -> np.ndarray:
    return np.array([100 * (max(run.accuracy) - rule(run)) for run in runs])


def print_table(heads: list[str], rows: list[list[str]]) -> None:
    for row in (heads, ["---"] * len(heads), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def _groups(runs: list[Run]) -> dict[str, list[Run]]:
    groups = {kind: [run for run in runs if run.case.kind == kind] for kind in KINDS} | {
        "Clean labels": [run for run in runs if run.case.noise == 0],
        "Random wrong labels": [run for run in runs if run.case.noise not in (0, "real")],
        "Real mistakes": [run for run in runs if run.case.noise == "real"],
        "Trains in seconds": [run for run in runs if run.case.is_quick],
        "All": runs,
    }
    return {name: group for name, group in groups.items() if group}


def print_losses(part: str, runs: list[Run], each_run: bool) -> None:
    has_folds = all((run.folder / "folds.json").exists() for run in runs)
    rules, rows = RULES | BASELINES if has_folds else RULES, []
    print(f"### {part.capitalize()}: points lost, mean (worst)\n")
    for name, group in _groups(runs).items():
        losses = [lost(rule, group) for rule in rules.values()]
        saved = np.mean([1 - run.replay.epochs_run / run.case.epochs for run in group])
        cells = [f"{loss.mean():.2f} ({loss.max():.1f})" for loss in losses]
        rows.append([name, str(len(group)), *cells, f"{saved:.0%}"])
    print_table(["Data", "Runs", *rules, "Epochs saved"], rows)
    if each_run:
        cells = ([f"{lost(rule, [run])[0]:.1f}" for rule in rules.values()] for run in runs)
        rows = [
            [run.folder.name, run.replay.final_status, *losses]
            for run, losses in zip(runs, cells, strict=True)
        ]
        print_table(["Run", "Status at the end", *rules], rows)


def print_paired(part: str, runs: list[Run]) -> None:
    """What the budget costs, on the same weights."""

    def count(path: Path) -> int:
        with np.load(path) as stored:
            return len(stored["stand_in_targets"])

    runs = [run for run in runs if (run.folder / ALL_SAMPLES).exists()]
    cut = [run for run in runs if count(run.folder / SAMPLES) < count(run.folder / ALL_SAMPLES)]
    if cut:
        whole = lost(RULES[OURS], [replace(run, file=ALL_SAMPLES) for run in cut])
        fewer = lost(RULES[OURS], cut)
        figures = whole.mean(), fewer.mean(), (fewer - whole).sum() / len(runs)
        heads = ["Part", "Runs that get fewer", "They lose, with all", "With fewer", "Rise"]
        print_table(heads, [[part, f"{len(cut)} of {len(runs)}", *(f"{x:.2f}" for x in figures)]])


def print_verdicts(runs: list[Run]) -> None:
    statuses, drop = np.array([run.replay.final_status for run in runs]), lost(RULES[LAST], runs)
    print(f"{(lost(RULES[OURS], runs) > 5).sum()} of {len(runs)} runs lose over 5 points")
    print(f'"cannot tell" in {(statuses == "cannot tell").sum()}')
    for label, chosen in (("5 or more points below", drop >= 5), ("within 1 point of", drop <= 1)):
        share = f"{(statuses[chosen] == 'overfitting').sum()} of {chosen.sum()}"
        print(f'"overfitting" in {share} runs that end {label} their best')
