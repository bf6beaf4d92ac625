"""A model's logits at all of its training rows, a few at a time."""

from collections.abc import Callable

import numpy as np

from keras_dbc.models.engine import Engine
from keras_dbc.models.features import Features
from keras_dbc.utils.budget import in_steps
from keras_dbc.utils.errors import DivergedError

Work = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]
"""Gives arrays with an entry for each row, from some rows and their logits."""


def for_all_rows(features: Features, work: Work) -> list[np.ndarray]:
    """The distinct rows are taken in their `order`."""
    order, classifier = features.inputs.order, features.classifier
    engine = Engine(classifier)

    def step(part: slice) -> tuple[np.ndarray, ...]:
        logits = engine.logits_of(features.of_rows(order[part]))
        if not np.isfinite(logits).all():
            raise DivergedError
        return work(order[part], logits)

    width = 2 * (features.row_width + classifier.head.n_classes)
    return [*map(np.concatenate, zip(*in_steps(step, len(order), width), strict=True))]


def training_accuracy(features: Features, is_weighted: bool = False) -> float:
    """Repeated rows count each time. NaN unless each has a class or tags."""
    data = features.inputs
    if not data.task.has_risk:
        return float("nan")
    (right,) = for_all_rows(
        features, lambda rows, z: ((z.argmax(axis=2) == data.targets(rows)).mean(axis=1),)
    )
    weights = data.weights if is_weighted else data.counts
    return float(np.average(right, weights=weights[data.order]))
