"""Applies each rule to the recorded runs, and prints the comparison as Markdown."""

import functools
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special

from benchmarks.stopping.cases import KINDS, Case
from benchmarks.stopping.recording import risks
from benchmarks.stopping.training import RECORD
from keras_dbc.held_out.error import error_of_choices
from keras_dbc.risk.error import Sample
from keras_dbc.stopping import curves
from keras_dbc.stopping.curves import MetricHistory, Rule
from keras_dbc.stopping.decision import decide
from keras_dbc.tasks.choices import Choices
from keras_dbc.utils.statistics import mean_of

PATIENCE = 10  # of Keras's stopper, on a hold-out
_WARM_UP_STEPS = 458  # of batch normalisation, at its usual momentum


class Replay(NamedTuple):
    kept: int
    epochs_run: int


@dataclass
class Run:
    case: Case
    folder: Path

    def read(self, name: str) -> np.ndarray:
        with np.load(self.folder / RECORD) as stored:
            return stored[name]

    @functools.cached_property
    def accuracy(self) -> np.ndarray:
        """On the test set, after each epoch on all the training rows."""
        return self.read("test_accuracy")

    @functools.cached_property
    def logs(self) -> dict[str, list[float]]:
        return json.loads(str(self.read("logs")))

    @functools.cached_property
    def has_folds(self) -> bool:
        return len(self.logs.get("cv_loss", ())) == len(self.accuracy)

    @property
    def has_validation(self) -> bool:
        return "val_loss" in self.logs

    @functools.cached_property
    def held_out(self) -> list[Sample]:
        """For each epoch."""
        if self.has_validation:
            labels, logits = self.read("y_validation"), self.read("validation_logits")
        else:
            labels, logits = self.read("y")[self.read("held_out")], self.read("held_out_logits")
        by_class = json.loads(str(self.read("class_weight")))
        weights = np.array([by_class.get(str(label), 1.0) for label in labels])
        return [Sample(z[:, None], labels[:, None], weights) for z in logits]

    @functools.cache  # noqa: B019 (a run lives as long as the program)
    def history(self, with_folds: bool, with_referee: bool) -> MetricHistory:
        with np.load(self.folder / RECORD) as stored:
            basis, by_epoch = risks(dict(stored), with_referee)
        history = MetricHistory(basis)
        for epoch, risk in enumerate(by_epoch):
            history = history.with_point(epoch, risk.point)
            if with_folds:
                logits, labels, weights = self.held_out[epoch]
                choices = Choices(logits, labels, weights[:, None])
                error = error_of_choices(choices, curves.N_BLOCKS)
                source = curves.VALIDATION if self.has_validation else curves.FOLDS
                history = history.with_held_out(source, epoch, error)
        return history

    def __hash__(self) -> int:
        return hash(self.folder)

    def ours(self, with_folds: bool = True, with_referee: bool | None = None) -> MetricHistory:
        """By default, as the callback makes it."""
        with_folds = with_folds and (self.has_folds or self.has_validation)
        history = self.history(with_folds, not with_folds if with_referee is None else with_referee)
        is_normalised = self.case.model in ("residual", "fcn")
        return replace(history, warm_from=is_normalised * _WARM_UP_STEPS // self.read("n_steps"))

    def on_dbc(self) -> MetricHistory:
        history = replace(self.ours(), rule=Rule(curves.BY_SIMPLEST, curves.DBC))
        scores = self.read("dbc_scores")
        before = None
        for epoch, now in enumerate(scores, len(self.accuracy) - len(scores)):
            if np.isfinite(now).any():
                if before is None:
                    same_sets = mean_of(now)
                else:
                    same_sets += np.nan_to_num(mean_of(now - before))
                logs = {curves.DBC: mean_of(now), curves.DBC_SAME_SETS: same_sets}
                history = history.with_logs(epoch, logs)
                before = now
        return history

    def replay(self, history: MetricHistory) -> Replay:
        """What `DBCEarlyStopping` does, which is to ask the rule after every epoch."""
        for epoch in range(len(self.accuracy)):
            decision = decide(history.before(epoch + 1))
            if decision.should_stop:
                break
        return Replay(epoch if decision.best_epoch is None else decision.best_epoch, epoch + 1)

    @functools.cached_property
    def default(self) -> Replay:
        return self.replay(self.ours())

    def errors(self, by: str, rows: slice = slice(None)) -> np.ndarray:
        """Each epoch's held-out loss or error rate."""

        def of(sample: Sample) -> float:
            logits = sample.logits[rows, 0]
            labels = sample.targets[rows]
            losses = -np.take_along_axis(special.log_softmax(logits, axis=1), labels, axis=1)
            values = losses[:, 0] if by == "loss" else logits.argmax(axis=1) != labels[:, 0]
            return np.average(values, weights=sample.counts[rows])

        return np.array([of(sample) for sample in self.held_out])

    def hold_out_errors(self, by: str) -> np.ndarray:
        if self.has_validation:
            return self.errors(by)
        return self.errors(by, slice(int(self.read("n_first_fold"))))

    def hold_out_epoch(self, by: str) -> int:
        """Keras's early stopping, on the validation rows or the first fold."""
        errors = self.hold_out_errors(by)
        kept = 0
        for epoch, error in enumerate(errors):
            if epoch - kept > PATIENCE:
                break
            kept = epoch if error < errors[kept] else kept
        return kept


Method = Callable[[Run], float]  # the test accuracy of the model that it ends with


def _stopping(history: Callable[[Run], MetricHistory]) -> Method:
    return functools.cache(lambda run: run.accuracy[run.replay(history(run)).kept])


def as_release_4(runs: list[Run], checkout: Path) -> Method:
    """That release replays the same records by its own code, in a process of its own."""
    listed = json.dumps([[run.case, str(run.folder.resolve())] for run in runs])
    script = Path(__file__).with_name("release_4.py").read_text()
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, input=listed, cwd=checkout, text=True)
    kept = dict(zip(runs, json.loads(output), strict=True))
    return lambda run: run.accuracy[kept[run]]


METHODS: dict[str, Method] = {
    "Ours": lambda run: run.accuracy[run.default.kept],
    'On "dbc"': _stopping(Run.on_dbc),
    "Last epoch": lambda run: run.accuracy[-1],
}
REFEREE: dict[str, Method] = {
    "Folds": METHODS["Ours"],
    "Folds, referee": _stopping(lambda run: run.ours(with_referee=True)),
    "No folds": _stopping(lambda run: run.ours(with_folds=False, with_referee=False)),
    "No folds, referee": _stopping(lambda run: run.ours(with_folds=False)),
}
# Refitting for some number of epochs gives the run on all rows, cut off there.
BASELINES: dict[str, Method] = {
    "Hold-out": lambda run: run.read("first_fold_test_accuracy")[run.hold_out_epoch("loss")],
    "Refit, by loss": lambda run: run.accuracy[run.hold_out_epoch("loss")],
    "Refit, by accuracy": lambda run: run.accuracy[run.hold_out_epoch("error")],
    "5 folds, by loss": lambda run: run.accuracy[run.errors("loss").argmin()],
    "5 folds, by accuracy": lambda run: run.accuracy[run.errors("error").argmin()],
}


def lost(method: Method, runs: list[Run]) -> np.ndarray:
    return np.array([100 * (run.accuracy.max() - method(run)) for run in runs])


def print_table(heads: list[str], rows: list[list[str]]) -> None:
    for row in (heads, ["---"] * len(heads), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def _groups(runs: list[Run]) -> dict[str, list[Run]]:
    groups = {kind: [run for run in runs if run.case.kind == kind] for kind in KINDS} | {
        "Clean labels": [run for run in runs if run.case.noise == 0],
        "Random wrong labels": [run for run in runs if run.case.noise not in (0, "real")],
        "Real mistakes": [run for run in runs if run.case.noise == "real"],
        "All": runs,
    }
    return {name: group for name, group in groups.items() if group}


def print_losses(title: str, runs: list[Run], methods: dict[str, Method]) -> None:
    print(f"### {title}: points lost, mean (worst)\n")
    rows = []
    for name, group in _groups(runs).items():
        losses = [lost(method, group) for method in methods.values()]
        rows.append([name, str(len(group)), *(f"{x.mean():.2f} ({x.max():.1f})" for x in losses)])
    rows.append(["Runs that lose over 5", "", *(str((x > 5).sum()) for x in losses)])
    print_table(["Data", "Runs", *methods], rows)


def print_part(part: str, runs: list[Run], others: dict[str, Method], each_run: bool) -> None:
    with_folds = [run for run in runs if run.has_folds]
    print_losses(part.capitalize(), runs, METHODS | others)
    if with_folds:
        print_losses("With folds", with_folds, {"Ours": METHODS["Ours"]} | BASELINES)
        print_losses("The referee's worth", with_folds, REFEREE)
    saved = np.mean([1 - run.default.epochs_run / run.case.epochs for run in runs])
    print(f"Stopping saves {saved:.0%} of the epochs.\n")
    if each_run:
        rows = [
            [run.folder.name, *(f"{lost(method, [run])[0]:.1f}" for method in METHODS.values())]
            for run in runs
        ]
        print_table(["Run", *METHODS], rows)
