"""Applies each rule to the recorded runs, and prints the comparison as Markdown."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.stopping.cases import KINDS, ORIGINAL, Case
from benchmarks.stopping.recording import risks
from benchmarks.stopping.training import LONGEST_PATIENCE
from keras_dbc.stopping.history import Point
from keras_dbc.stopping.verdict import judge

OURS = "Ours"
SMALL_TEST_SET = 300


class Replay(NamedTuple):
    kept: int
    epochs_run: int
    final_status: str  # had training gone on to its end


@dataclass
class Run:
    case: Case
    folder: Path

    @functools.cached_property
    def curves(self) -> dict:
        return json.loads((self.folder / "all.json").read_text())

    @functools.cached_property
    def hold_out(self) -> dict:
        return json.loads((self.folder / "hold_out.json").read_text())

    @functools.cached_property
    def replay(self) -> Replay:
        """What `DBCEarlyStopping()` does, which is to ask the rule after every epoch."""
        history, by_epoch = risks(self.folder)
        decision = None
        for epoch, risk in enumerate(by_epoch):
            history = history.with_point(epoch, Point(risk.value, risk.error, risk.disputed))
            verdict = judge(history)
            if decision is None and (verdict.should_stop or epoch + 1 == len(by_epoch)):
                decision = epoch if verdict.best_epoch is None else verdict.best_epoch, epoch + 1
        return Replay(*decision, verdict.status)

    def hold_out_epoch(self, patience: int) -> int:
        """Keras's early stopping on `val_accuracy`."""
        accuracy, kept = self.hold_out["val_accuracy"], 0
        for epoch, value in enumerate(accuracy):
            if epoch - kept > patience:
                break
            kept = epoch if value > accuracy[kept] else kept
        return kept


Rule = Callable[[Run], float]  # the test accuracy of the model that it ends with

RULES: dict[str, Rule] = {
    OURS: lambda run: run.curves["test_accuracy"][run.replay.kept],
    "Last epoch": lambda run: run.curves["test_accuracy"][-1],
}
HOLD_OUTS: dict[str, Rule] = {
    "Hold-out": lambda run: run.hold_out["test_accuracy"][run.hold_out_epoch(10)],
    # Refitting for that many epochs gives the run on all rows, cut off there.
    "Refit": lambda run: run.curves["test_accuracy"][run.hold_out_epoch(10)],
    "Patient hold-out": lambda run: run.hold_out["test_accuracy"][
        run.hold_out_epoch(LONGEST_PATIENCE)
    ],
    "Patient refit": lambda run: run.curves["test_accuracy"][run.hold_out_epoch(LONGEST_PATIENCE)],
}


def lost(rule: Rule, runs: list[Run]) -> np.ndarray:
    return np.array([100 * (max(run.curves["test_accuracy"]) - rule(run)) for run in runs])


def _print_table(heads: list[str], rows: list[list[str]]) -> None:
    for row in (heads, ["---"] * len(heads), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def print_report(part: str, runs: list[Run], each_run: bool) -> None:
    has_hold_outs = all((run.folder / "hold_out.json").exists() for run in runs)
    rules = RULES | HOLD_OUTS if has_hold_outs else RULES
    groups = {kind: [run for run in runs if run.case.kind == kind] for kind in KINDS} | {
        "Clean labels": [run for run in runs if run.case.noise == 0],
        "Random wrong labels": [run for run in runs if run.case.noise not in (0, "real")],
        "Real mistakes": [run for run in runs if run.case.noise == "real"],
        "The cases of release 0.1": [run for run in runs if run.case in ORIGINAL],
        "All": runs,
    }
    print(f"### {part.capitalize()}: points lost, mean (worst)\n")
    rows = []
    for name, group in groups.items():
        if group:
            losses = [lost(rule, group) for rule in rules.values()]
            saved = np.mean([1 - run.replay.epochs_run / run.case.epochs for run in group])
            cells = [f"{loss.mean():.2f} ({loss.max():.1f})" for loss in losses]
            rows.append([name, str(len(group)), *cells, f"{saved:.0%}"])
    _print_table(["Data", "Runs", *rules, "Epochs saved"], rows)
    large = [run for run in runs if run.curves["test_rows"] >= SMALL_TEST_SET]
    print(
        f"Our worst with {SMALL_TEST_SET} test rows or more: {lost(RULES[OURS], large).max():.1f}"
    )
    drop = lost(RULES["Last epoch"], runs)
    flagged = np.array([run.replay.final_status == "overfitting" for run in runs])
    for label, chosen in (("5 or more points below", drop >= 5), ("within 1 point of", drop <= 1)):
        share = f"{flagged[chosen].sum()} of {chosen.sum()}"
        print(f'"overfitting" in {share} runs that end {label} their best')
    if each_run:
        rows = [
            [
                run.folder.name,
                run.replay.final_status,
                *(f"{lost(r, [run])[0]:.1f}" for r in rules.values()),
            ]
            for run in runs
        ]
        _print_table(["Run", "Status at the end", *rules], rows)
