"""How a trained model will do on new samples, from samples that were held out."""

import math
import textwrap
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np

from keras_dbc.held_out import HeldOut, Scores
from keras_dbc.held_out.calibration import Calibration, calibration_of
from keras_dbc.held_out.estimates import Estimates, Interval
from keras_dbc.held_out.suspects import WrongLabels
from keras_dbc.held_out.thresholds import (
    BinaryPredictions,
    Metric,
    binary_predictions,
    on_calibrated_scale,
)
from keras_dbc.models.features import Features
from keras_dbc.models.held_out import Recorded
from keras_dbc.stopping.curves import FOLDS
from keras_dbc.utils import printing
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.formats import FrozenResult, public

_NO_INTERVAL = math.nan, math.nan
_NO_SPREAD = "an interval needs a smaller `validation_batch_size`"


@public
@dataclass(frozen=True, eq=False, repr=False)
class Assessment(FrozenResult):
    """What `assess` found. It prints in a terminal and in a notebook.

    With no held-out samples there is no figure: those are NaN or empty, and `sentence` says why.

    Attributes:
        sentence: The figures in words.
        source: "folds", "validation", or None if there is no figure.
        metrics: By Keras's key, such as "loss" and "auc", the estimate for new samples. As in
            Keras's validation, sample weights count and `class_weight` does not.
        intervals: Likewise (low, high), which holds the true figure nine times in ten.
        baseline: Likewise, what the best constant prediction gets. For opaque targets that
            constant is the model's mean output.
        validation: Likewise, the figures on `fit`'s validation data, in a report.
        accuracy, accuracy_interval: Whether it is a compiled metric or not. NaN for numbers and
            for opaque targets.
        true_accuracy: Where many labels look wrong, the accuracy to expect against right ones. NaN
            otherwise, or if that cannot be told.
        calibration: A dict, or None if the output is no probability. `confidence` is the mean
            probability of the predicted class, `accuracy` is how often that is right, and `stderr`
            is that of their difference. `predictor` applies `temperature` and `smoothing`.
            `before` and `after` that are the curves of `plots.reliability`.
        predictions: Each sample's held-out prediction, in the order of `x` or of the validation
            data, and shaped as `predict` gives it. NaN for one that has none. None past 64 MiB.
        by_fold: For each fold, what `evaluate` gives on the samples that it held out. Empty for
            validation data.
        fold_of: For each sample, in the order of `predictions`, the fold that held it out, or −1 if
            none did. None for validation data.
        training_accuracy: The model's accuracy on the samples that it was trained on.
        risk: The soft error rate on stand-ins for unseen samples, as `dbc_risk` is.
        stand_ins: The names of the ways in which the stand-ins were made.
    """

    format_version = 3

    sentence: str
    metrics: Scores = field(default_factory=dict)
    intervals: dict[str, Interval] = field(default_factory=dict)
    baseline: Scores = field(default_factory=dict)
    validation: dict[str, float] = field(default_factory=dict)
    accuracy: float = math.nan
    accuracy_interval: tuple[float, float] = _NO_INTERVAL
    predictions: Nested = None
    training_accuracy: float = math.nan
    risk: float = math.nan
    stand_ins: tuple[str, ...] = ()
    source: str | None = None
    true_accuracy: float = math.nan
    calibration: Calibration | None = None
    by_fold: tuple[Scores, ...] = ()
    fold_of: np.ndarray | None = None
    _binary: dict[str, np.ndarray] | None = None  # a `BinaryPredictions`, as it is stored
    _has_lost_rows: bool = False

    def best_threshold(self, metric: str | Metric = "f1", *, calibrated: bool = False) -> float:
        """The probability of class 1 above which held-out samples get the best `metric`.

        Args:
            metric: "f1", "accuracy", "balanced_accuracy" or "matthews_corrcoef", or a function of
                labels and predicted labels for which higher is better.
            calibrated: Give it on the scale of `predictor`, and print how that was estimated.
        """
        if self._binary is not None:
            threshold = BinaryPredictions(**self._binary).best_threshold(metric)
            if not calibrated:
                return threshold
            if self.calibration is None:
                raise ValueError("An earlier release stored no calibration. Call `assess` again.")
            threshold, how = on_calibrated_scale(threshold, self.calibration, self.source)
            print(how)
            return threshold
        if self._has_lost_rows:
            raise ValueError(
                "This report comes from a pickled callback, which holds predictions and labels "
                "only with log_rows=True. Choose the threshold before pickling, or pass that."
            )
        cause = "another output" if self.source else "no held-out predictions"
        raise ValueError(
            "A threshold is for one binary output's held-out predictions, and this assessment has "
            f"{cause}. Fit a binary classifier with folds or validation data."
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("format_version") == 2 and state["metrics"]:
            state["source"] = FOLDS  # That format had no other.
        super().__setstate__(state)

    def _table(self) -> list[list[str]]:
        figures = {key: (value, self.intervals[key]) for key, value in self.metrics.items()}
        if not math.isnan(self.accuracy) and "accuracy" not in figures:
            figures["accuracy"] = self.accuracy, self.accuracy_interval
        table = [["Metric", "On new samples", "90% interval", "A constant gets", "Validation"]]
        for key, (value, (low, high)) in figures.items():
            others = [
                printing.metric(key, by_key.get(key)) for by_key in (self.baseline, self.validation)
            ]
            interval = f"{printing.metric(key, low)} to {printing.metric(key, high)}"
            table.append([printing.printable(key), printing.metric(key, value), interval, *others])
        n_columns = 5 if self.validation and self.source == FOLDS else 4
        return [row[:n_columns] for row in table] if figures else []

    def __repr__(self) -> str:
        sentence = textwrap.fill(self.sentence, printing.LINE_LENGTH)
        return "\n".join(filter(None, [sentence, printing.as_text(self._table())]))

    def _repr_html_(self) -> str:
        return printing.as_html(self._table(), before=[self.sentence])


def without_rows(assessment: Assessment) -> Assessment:
    has_rows = assessment.predictions is not None or assessment._binary is not None
    return replace(
        assessment, predictions=None, fold_of=None, _binary=None, _has_lost_rows=has_rows
    )


def no_assessment(obstacle: str) -> Assessment:
    return Assessment(f"There is no figure for new samples, because {obstacle}.")


def assessment_of(estimates: Estimates, recorded: Recorded, threshold: float | None) -> Assessment:
    """The `estimates` are of the `recorded` predictions."""
    held_out = estimates.held_out
    accuracy, accuracy_interval = estimates.accuracy(threshold)
    binary = None if held_out.chosen is None else binary_predictions(*held_out.chosen)
    wrong = estimates.wrong_labels if threshold is None else WrongLabels()
    found = Assessment(
        sentence="",
        source=held_out.source,
        metrics=estimates.metrics,
        intervals=estimates.intervals,
        baseline=estimates.baseline,
        accuracy=accuracy,
        accuracy_interval=accuracy_interval,
        true_accuracy=wrong.true_accuracy,
        calibration=calibration_of(held_out),
        predictions=_by_row(recorded),
        by_fold=recorded.by_fold,
        fold_of=recorded.fold_of,
        _binary=binary._asdict() if binary else None,
    )
    sentences = [_on_the_figure(found, held_out), *held_out.notes, _on_wrong_labels(wrong)]
    if recorded.class_weight:
        sentences.insert(1, "Classes count as often as they occur, and not by `class_weight`.")
    return replace(found, sentence=" ".join(filter(None, sentences)))


def _by_row(recorded: Recorded) -> Nested:
    """The outputs in the samples' order, with NaN for a sample that has none."""
    if recorded.share < 1 or not recorded.predicted.layout.n_outputs:
        return None
    ids = recorded.rows.ids
    counts = np.bincount(ids, minlength=recorded.n_rows)

    def averaged(outputs: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(counts), *outputs.shape[1:]))
        np.add.at(sums, ids, outputs)
        return (sums.T / np.where(counts, counts, np.nan)).T.astype(outputs.dtype)

    return keras.tree.map_structure(averaged, recorded.predicted.outputs)


def _on_the_figure(found: Assessment, held_out: HeldOut) -> str:
    if math.isnan(found.accuracy):
        known = [key for key, bounds in found.intervals.items() if np.isfinite(bounds).all()]
        key = next((key for key in known if np.ndim(found.metrics[key]) == 0), "loss")
        low, high = map(printing.number, found.intervals[key])
        figure = f"{printing.printable(key)} of about {printing.number(found.metrics[key])}"
        interval = f"90% interval {low} to {high}" if key in known else _NO_SPREAD
    else:
        low, high = (f"{bound:.1%}" for bound in found.accuracy_interval)
        figure = f"an accuracy of about {found.accuracy:.1%}"
        interval = f"90% interval {low} to {high}"
    weighted = ", with their sample weights" if held_out.is_weighted else ""
    if held_out.source == FOLDS:
        return (
            f"By {held_out.n_models} folds, expect {figure} ({interval}) on new samples like "
            f"these{weighted}."
        )
    return (
        f"By {held_out.n_rows:,} validation samples, expect {figure} ({interval}) on new "
        f"samples like those{weighted}."
    )


def _on_wrong_labels(wrong: WrongLabels) -> str:
    if math.isnan(wrong.share):
        return ""
    sentence = f"About {wrong.share:.0%} of the labels look wrong, which caps that figure."
    if math.isnan(wrong.true_accuracy):
        return sentence
    return (
        f"{sentence} If the new samples' labels are right, expect about {wrong.true_accuracy:.0%}."
    )


def missing_classes(features: Features) -> str:
    """A sentence on the classes that the model predicts and that no training sample has, or ""."""
    data = features.inputs
    if not data.task.has_one_class:
        return ""
    missing = sorted(set(range(features.classifier.head.n_classes)) - data.members.keys())
    if not missing:
        return ""
    return (
        f"Classes {missing[:10]} have no training samples, and the figures leave them out. If "
        "the data is sorted by class, shuffle it before `validation_split` cuts off its end."
    )
