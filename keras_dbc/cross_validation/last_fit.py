"""What the `History` of a model's last fit tells of its recipe. A loaded model has none."""

import math

import keras
import numpy as np

from keras_dbc.cross_validation.memory import FoldRecord
from keras_dbc.cross_validation.scoring import Scorer

_USUAL_SPLITS = 0.2, 0.1, 0.15, 0.25, 0.3, 0.33, 0.05, 0.4, 0.5
_ROUNDING = 1e-5


def _logged(model: keras.Model, key: str) -> list[float]:
    history = getattr(model, "history", None)
    return history.history.get(key, []) if history else []


def learning_rate(model: keras.Model) -> float:
    """A callback may have lowered it to next to nothing, but has then logged the earlier ones."""
    present = keras.ops.convert_to_numpy(model.optimizer.learning_rate)
    return float(max([present, *_logged(model, "learning_rate")]))


def n_trained_rows(model: keras.Model, record: FoldRecord) -> int:
    """All the record's rows, less any last ones that `validation_split` held out.

    Those are known by the model's loss on them, which is one that the fit logged.
    """
    n_rows = len(record.is_used)
    logged = _logged(model, "val_loss")
    own = record.own
    if not logged or own is None:
        return n_rows
    scorer = Scorer(model, record.targets, own.layout)
    for split in _USUAL_SPLITS:
        n_trained = math.floor(n_rows * (1 - split))
        is_last = own.rows >= n_trained
        if not is_last.any():
            continue
        scores = scorer([own.part(is_last)])
        if np.isclose(logged, scores["loss"], rtol=_ROUNDING, atol=0).any():
            return n_trained
    return n_rows
