"""Works through a model's logits at all of its training rows, a few rows at a time."""

from collections.abc import Callable

import numpy as np

from keras_dbc.models.engine import Engine
from keras_dbc.models.features import Features
from keras_dbc.utils.budget import in_steps
from keras_dbc.utils.errors import DivergedError

Work = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]
"""Gives arrays with an entry for each row, from some rows and their logits."""


def for_all_rows(features: Features, work: Work) -> list[np.ndarray]:
    """What `work` gives for all the distinct rows, which are taken in their `order`."""
    order = features.inputs.order
    classifier = features.classifier
    engine = Engine(classifier)

    def step(part: slice) -> tuple[np.ndarray, ...]:
        logits = engine.logits_of(features.of_rows(order[part]))
        if not np.isfinite(logits).all():
            raise DivergedError
        return work(order[part], logits)

    width = 2 * (features.row_width + classifier.head.n_classes)
    results = in_steps(step, len(order), width)
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def training_accuracy(features: Features, is_weighted: bool = False) -> float:
    """Repeated rows count each time. It is NaN unless each row has a class or tags."""
    data = features.inputs
    if not data.task.has_risk:
        return float("nan")

    def share_right(rows: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray]:
        is_right = logits.argmax(axis=2) == data.targets(rows)
        return (is_right.mean(axis=1),)

    (accuracies,) = for_all_rows(features, share_right)
    weights = data.weights if is_weighted else data.counts
    return float(np.average(accuracies, weights=weights[data.order]))
