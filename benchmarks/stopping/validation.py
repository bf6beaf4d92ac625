"""Stopping and estimates with validation data and no folds."""

import json
import math
from pathlib import Path

import numpy as np

from benchmarks.datasets.split import Split
from benchmarks.stopping.cases import Case
from benchmarks.stopping.models import build
from benchmarks.stopping.report import METHODS, Method, Run, print_losses
from benchmarks.stopping.training import load_epoch, record_run
from keras_dbc import assess

_ESTIMATES = "estimates.json"

_KERAS: dict[str, Method] = {
    "`val_loss`": lambda run: run.accuracy[run.hold_out_epoch("loss")],
    "`val_accuracy`": lambda run: run.accuracy[run.hold_out_epoch("error")],
}


def record(case: Case, split: Split, seed: int, folder: Path) -> None:
    """Train a run, and store what is said of the epoch that the stopper keeps."""
    record_run(case, split, seed, folder)
    run = Run(case, folder)
    model = build(case, split, seed)
    load_epoch(model, folder, run.default.kept)
    found = assess(model, validation_data=(split.x_validation, split.y_validation))
    accuracy = run.accuracy[run.default.kept]
    estimates = {
        "interval": found.accuracy_interval,
        "test": _against_like_labels(accuracy, case.noise, split.n_classes),
        "true_accuracy_error": found.true_accuracy - accuracy,
    }
    (folder / _ESTIMATES).write_text(json.dumps(estimates))


def _against_like_labels(accuracy: float, noise: float | str, n_classes: int) -> float:
    """The test rows' labels are right. This is the accuracy had they the validation rows' noise."""
    if isinstance(noise, str):
        return math.nan
    return accuracy * (1 - noise) + (1 - accuracy) * noise / (n_classes - 1)


def print_part(part: str, runs: list[Run], others: dict[str, Method]) -> None:
    methods = {"Ours": METHODS["Ours"]} | _KERAS | others | {"Last epoch": METHODS["Last epoch"]}
    print_losses(part.capitalize(), runs, methods)
    stored = [json.loads((run.folder / _ESTIMATES).read_text()) for run in runs]
    holds = [
        each["interval"][0] <= each["test"] <= each["interval"][1]
        for each in stored
        if not math.isnan(each["test"])
    ]
    print(f"The 90% interval holds the test accuracy in {sum(holds)} of {len(holds)} runs.")
    errors = np.array([each["true_accuracy_error"] for each in stored])
    errors = 100 * np.abs(errors[np.isfinite(errors)])
    print(f"The accuracy against right labels is given in {len(errors)} runs.")
    if len(errors):
        print(f"It is off by {errors.mean():.1f} points, and by {errors.max():.1f} at worst.")
