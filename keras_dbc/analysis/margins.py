"""How surely a model gives each training row its label."""

import numpy as np

from keras_dbc.classifier.features import Features
from keras_dbc.engine.engine import Engine, predicted
from keras_dbc.risk.score import Margins, margins_of
from keras_dbc.utils.budget import in_steps
from keras_dbc.utils.errors import DivergedError


def label_margins(features: Features) -> tuple[Margins, float]:
    """Those of the distinct rows, in their `order`, and the accuracy, in which repeats count."""
    data, classifier, engine = features.inputs, features.classifier, Engine(features.classifier)

    def measure(part: slice) -> tuple[np.ndarray, ...]:
        rows = data.order[part]
        logits, targets = engine.logits_of(features.of_rows(rows)), data.targets(rows)
        if not np.isfinite(logits).all():
            raise DivergedError
        return (predicted(logits) == targets).mean(axis=1), *margins_of(logits, targets)

    width = 2 * (classifier.values_per_point + classifier.head.n_classes)
    parts = zip(*in_steps(measure, len(data.order), width), strict=True)
    right, *margins = map(np.concatenate, parts)
    return Margins(*margins), float(np.average(right, weights=data.counts[data.order]))
