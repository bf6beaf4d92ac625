"""A trained model's standing, with no validation set."""

import math
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from keras_dbc.analysis.margins import training_accuracy
from keras_dbc.models.options import Options
from keras_dbc.risk.accuracy import Estimate, Yardstick, estimate
from keras_dbc.risk.preparing import prepare_risk
from keras_dbc.stopping.curves import EpochMetrics
from keras_dbc.utils import printing
from keras_dbc.utils.errors import DivergedError
from keras_dbc.utils.formats import FrozenResult, public


@public
@dataclass(frozen=True, eq=False, repr=False)
class Assessment(FrozenResult):
    """What `assess` found. It prints in a terminal and in a notebook.

    A figure that cannot be trusted on this kind of data is NaN, and `sentence` says why.

    Attributes:
        risk: The soft error rate on stand-ins for unseen rows, as `dbc_risk` logs it.
        stand_ins: The names of the ways in which the stand-ins were made.
        training_accuracy: The model's accuracy on the rows that it was trained on.
        referee_accuracy: That of a simple kernel model, on rows that it has not seen.
        accuracy: An estimate of the model's accuracy on new rows, labelled as these were.
        accuracy_interval: (low, high), which holds that accuracy nine times in ten.
        sentence: All this in words.
    """

    risk: float
    stand_ins: tuple[str, ...]
    training_accuracy: float
    referee_accuracy: float
    accuracy: float
    accuracy_interval: tuple[float, float]
    sentence: str

    def _table(self) -> list[list[str]]:
        def shown(value: float) -> str:
            return "unknown" if math.isnan(value) else f"{value:.3f}"

        interval = " to ".join(map(shown, self.accuracy_interval))
        return [
            ["Measure", "Value"],
            ["Accuracy on new rows", shown(self.accuracy)],
            *([] if math.isnan(self.accuracy) else [["Its 90% interval", interval]]),
            ["Training accuracy", shown(self.training_accuracy)],
            ["The referee's accuracy", shown(self.referee_accuracy)],
            [f"Risk, on {' and '.join(self.stand_ins) or 'training rows'}", shown(self.risk)],
        ]

    def __repr__(self) -> str:
        sentence = textwrap.fill(self.sentence, printing.LINE_LENGTH)
        return f"{sentence}\n{printing.as_text(self._table())}"

    def _repr_html_(self) -> str:
        return printing.as_html(self._table(), before=[self.sentence])


def assessment_of(point: EpochMetrics, yardstick: Yardstick) -> Assessment:
    found = estimate(yardstick, point.accuracy, point.regret)
    if point.has_diverged:
        found = Estimate(obstacle=str(DivergedError()))
    if found.obstacle:
        sentence = f"The accuracy on new rows cannot be told: {found.obstacle}."
    else:
        sentence = (
            f"Expect an accuracy of about {found.accuracy:.0%} ({found.low:.0%} to "
            f"{found.high:.0%}) on new rows that are labelled as these were"
            f"{', and weighted as in the loss' * yardstick.is_weighted}."
        )
    if found.is_beaten:
        sentence += (
            f" The referee, a simple kernel model, beats this one with "
            f"{yardstick.referee_accuracy:.0%} on rows that it has not seen, so there is room to "
            "improve."
        )
    accuracies = point.accuracy, yardstick.referee_accuracy, found.accuracy
    return Assessment(point.risk, yardstick.stand_ins, *accuracies, found[1:3], sentence)


def assess(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    seed: int = 0,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    augment: Callable[[Any], Any] | None = None,
    groups: Any = None,
    stand_ins: str | Mapping[Any, str] | None = None,
) -> Assessment:
    """Estimate how a trained model will do on new rows, from its training data alone.

    Args:
        model: A trained Keras classifier.
        x, y: The data that it was trained on, as `fit` takes it.
        seed, from_logits, threshold, output, groups, stand_ins: As for `local_dbc`.
        augment: As for `DBCCallback`.

    Examples:
        >>> found = assess(model, x, y)
        >>> low, high = found.accuracy_interval
        >>> 0.9 < low < found.accuracy <= high
        True
    """
    options = Options.of(locals())
    features = options.features(model, x, y)
    meter = prepare_risk(features, options)
    point = meter.measure().point._replace(accuracy=training_accuracy(features, is_weighted=True))
    return assessment_of(point, meter.yardstick(features))
