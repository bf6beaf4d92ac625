"""How a trained model will do on new rows, from rows that were held out."""

import math
import textwrap
from dataclasses import dataclass, field, replace

import keras
import numpy as np

from keras_dbc.analysis.held_out import folds_of
from keras_dbc.analysis.margins import training_accuracy
from keras_dbc.analysis.thresholds import BinaryPredictions, Metric, binary_predictions
from keras_dbc.cross_validation.estimates import Estimates, Interval
from keras_dbc.cross_validation.scoring import Scores
from keras_dbc.models.features import Features
from keras_dbc.models.model_options import Augment, ModelOptions, StandInNames
from keras_dbc.models.options import FoldsChoice, Options
from keras_dbc.risk.preparing import measure_risk
from keras_dbc.utils import printing
from keras_dbc.utils.aliases import FitData, Nested, UserArray
from keras_dbc.utils.formats import FrozenResult, public

_NO_INTERVAL = math.nan, math.nan


@public
@dataclass(frozen=True, eq=False, repr=False)
class Assessment(FrozenResult):
    """What `assess` found. It prints in a terminal and in a notebook.

    With no folds there is no figure for new rows: those are NaN or empty, and `sentence` says why.

    Attributes:
        sentence: The figures in words.
        metrics: By Keras's key, such as "loss" and "auc", the estimate for new rows.
        intervals: Likewise (low, high), which holds the true figure nine times in ten.
        baseline: Likewise, what the best constant prediction gets.
        validation: Likewise, the figures on `fit`'s validation data, in a report.
        accuracy, accuracy_interval: Whether it is a compiled metric or not, and weighted as in the
            loss. NaN for regression.
        predictions: Each row's held-out prediction, in the order of `x` and shaped as `predict`
            gives it. NaN for a row that no fold can hold out. None with no folds, or past 64 MiB.
        training_accuracy: The model's accuracy on the rows that it was trained on.
        risk: The soft error rate on stand-ins for unseen rows, as `dbc_risk` is.
        stand_ins: The names of the ways in which the stand-ins were made.
    """

    format_version = 2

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
    _binary: dict[str, np.ndarray] | None = None  # a `BinaryPredictions`, as it is stored

    def best_threshold(self, metric: str | Metric = "f1") -> float:
        """The probability of class 1 above which held-out rows get the best `metric`.

        Args:
            metric: "f1", "accuracy", "balanced_accuracy" or "matthews_corrcoef", or a function of
                labels and predicted labels for which higher is better.
        """
        if self._binary is None:
            cause = "no held-out predictions" if self.predictions is None else "another output"
            raise ValueError(
                "A threshold is for one binary output's held-out predictions, and this assessment "
                f"has {cause}. Pass a binary classifier to `assess`, with folds."
            )
        return BinaryPredictions(**self._binary).best_threshold(metric)

    def _table(self) -> list[list[str]]:
        figures = {key: (value, self.intervals[key]) for key, value in self.metrics.items()}
        if not math.isnan(self.accuracy) and "accuracy" not in figures:
            figures["accuracy"] = self.accuracy, self.accuracy_interval
        table = [["Metric", "On new rows", "90% interval", "A constant gets", "Validation"]]
        for key, (value, (low, high)) in figures.items():
            others = [
                printing.number(by_key.get(key)) for by_key in (self.baseline, self.validation)
            ]
            interval = f"{printing.number(low)} to {printing.number(high)}"
            table.append([printing.printable(key), printing.number(value), interval, *others])
        n_columns = 5 if self.validation else 4
        return [row[:n_columns] for row in table] if figures else []

    def __repr__(self) -> str:
        sentence = textwrap.fill(self.sentence, printing.LINE_LENGTH)
        return "\n".join(filter(None, [sentence, printing.as_text(self._table())]))

    def _repr_html_(self) -> str:
        return printing.as_html(self._table(), before=[self.sentence])


def without_rows(assessment: Assessment) -> Assessment:
    return replace(assessment, predictions=None, _binary=None)


def no_assessment(obstacle: str) -> Assessment:
    return Assessment(
        f"There is no figure for new rows, as there are no folds, because {obstacle}."
    )


def assessment_of(estimates: Estimates, numbers: np.ndarray | None = None) -> Assessment:
    """`numbers` has the place of each of the estimates' rows among the user's."""
    accuracy, accuracy_interval = estimates.accuracy()
    predictions = estimates.by_row()
    if predictions is not None and numbers is not None:
        predictions = keras.tree.map_structure(lambda x: x[np.argsort(numbers)], predictions)
    binary = None if estimates.chosen is None else binary_predictions(*estimates.chosen)
    found = Assessment(
        sentence="",
        metrics=estimates.metrics,
        intervals=estimates.intervals,
        baseline=estimates.baseline,
        accuracy=accuracy,
        accuracy_interval=accuracy_interval,
        predictions=predictions,
        _binary=binary._asdict() if binary else None,
    )
    return replace(found, sentence=_sentence(found, estimates))


def _sentence(found: Assessment, estimates: Estimates) -> str:
    if math.isnan(found.accuracy):
        key = next(key for key, value in found.metrics.items() if np.ndim(value) == 0)
        low, high = map(printing.number, found.intervals[key])
        figure = f"{printing.printable(key)} of about {printing.number(found.metrics[key])}"
    else:
        low, high = (f"{bound:.1%}" for bound in found.accuracy_interval)
        figure = f"an accuracy of about {found.accuracy:.1%}"
    record = estimates.record
    weighted = ", weighted as in the loss" if len(record.targets) > 1 else ""
    sentences = [
        f"By {len(record.splits.folds)} folds, expect {figure} (90% interval {low} to {high}) on "
        f"new rows like these{weighted}."
    ]
    if record.splits.note:
        sentences.append(f"The folds {record.splits.note}.")
    return " ".join(sentences)


def missing_classes(features: Features) -> str:
    """A sentence on the classes that the model predicts and that no training row has, or ""."""
    data = features.inputs
    if not data.task.has_one_class:
        return ""
    missing = sorted(set(range(features.classifier.head.n_classes)) - data.members.keys())
    if not missing:
        return ""
    return (
        f"Classes {missing[:10]} have no training rows, and the figures leave them out. If the "
        "rows are sorted by class, shuffle them before `validation_split` cuts off the last."
    )


def assess(
    model: keras.Model,
    x: FitData,
    y: FitData = None,
    *,
    folds: FoldsChoice = "auto",
    seed: int = 0,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    task: str = "auto",
    augment: Augment | None = None,
    groups: UserArray = None,
    stand_ins: StandInNames | None = None,
    verbose: bool | str = "auto",
) -> Assessment:
    """Estimate a trained model's compiled metrics on new rows, by cross-validation.

    A model that was just fitted on these rows with `DBCCallback` has its folds already. For any
    other, they are trained now from new weights, until they fit their rows as well as it does.

    Args:
        model: A trained and compiled Keras model.
        x, y: The data that it was trained on, as `fit` takes it. For weighted rows, pass
            `(x, y, sample_weight)` as `x`.
        folds, augment: As for `DBCCallback`.
        seed, from_logits, threshold, output, task: As for `local_dbc`.
        groups, stand_ins, verbose: Likewise.

    Examples:
        >>> found = assess(model, x, y)
        >>> low, high = found.intervals["accuracy"]
        >>> 0.9 < low < found.metrics["accuracy"] <= high
        True
    """
    options = Options(
        model=ModelOptions(None, from_logits, threshold, output, task),
        folds=folds,
        seed=seed,
        augment=augment,
        groups=groups,
        stand_ins=stand_ins,
    )
    features = options.features(model, x, y)
    accuracy = training_accuracy(features, is_weighted=True)
    held_out = folds_of(features, x, y, options, verbose)
    meter, risk = measure_risk(features, options, with_referee=held_out.estimates is None)
    if held_out.estimates is None:
        found = no_assessment(str(held_out.obstacle))
    else:
        found = assessment_of(held_out.estimates, held_out.numbers)
    return replace(
        found,
        sentence=f"{found.sentence} {missing_classes(features)}".strip(),
        training_accuracy=accuracy,
        risk=risk.reported,
        stand_ins=meter.stand_ins.names if meter else (),
    )
