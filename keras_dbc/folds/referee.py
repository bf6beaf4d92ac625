"""The referee's say on the labels of training rows."""

import numpy as np
from scipy import special

from keras_dbc.folds.choice import profile_for
from keras_dbc.held_out.suspects import Referee
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.risk.second_opinion import SecondOpinion
from keras_dbc.utils.failures import attempt


def referee_for(features: Features, indices: np.ndarray, options: Options) -> Referee | None:
    """`indices` has the row of `features.inputs` behind each id. None if the task has none."""
    data = features.inputs

    def probabilities(ids: np.ndarray) -> np.ndarray:
        referee = SecondOpinion(features, profile_for(features, options), options.seed)
        return special.softmax(referee.logits(data.originals[indices[ids]]), axis=2)

    return (lambda ids: attempt(lambda: probabilities(ids))) if data.task.has_risk else None
