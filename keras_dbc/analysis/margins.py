"""How surely a model gives each training row its label."""

from typing import NamedTuple

import numpy as np

from keras_dbc.engine.engine import Engine, predicted
from keras_dbc.measurement.views import Views
from keras_dbc.risk.score import Margins, margins_of
from keras_dbc.utils.errors import DivergedError

_BLOCK_VALUES = 2**21  # of features and logits that are held at once


class LabelMargins(NamedTuple):
    margins: Margins  # of the data's distinct rows, in its `order`
    accuracy: float  # in which a row counts as often as it occurs


def label_margins(views: Views, engine: Engine) -> LabelMargins:
    """`engine` runs the classifier of `views.features`."""
    data, classifier = views.data, engine.classifier
    size = _BLOCK_VALUES // (classifier.values_per_point + classifier.head.n_classes)
    size = max(1, size // engine.chunk) * engine.chunk
    parts, n_right = [], 0.0
    for start in range(0, len(data.order), size):
        rows = data.order[start : start + size]
        logits, targets = engine.logits_of(views.features_of(rows)), data.targets(rows)
        if not np.isfinite(logits).all():
            raise DivergedError
        parts.append(margins_of(logits, targets))
        n_right += (predicted(logits) == targets).mean(axis=1) @ data.counts[rows]
    margins = Margins(*map(np.concatenate, zip(*parts, strict=True)))
    return LabelMargins(margins, float(n_right / data.counts.sum()))
