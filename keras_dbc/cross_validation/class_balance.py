"""Which classes a trained model favours, and the class weights that would explain it."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from keras_dbc.risk.error import Sample

_TILT_TOLERANCE = 0.1  # beyond what chance explains
_WEIGHT_TOLERANCE = 1.5  # as a factor


class Balance(NamedTuple):
    """How a model treats the rarer half of the classes, beside the rest. The defaults are even."""

    tilt: float = 0.0  # the difference in recall
    log_weight: float = 0.0  # of the ratio of their implied weights
    n_rare: int = 1  # rows

    def is_like(self, other: "Balance") -> bool:
        """A tilt alone proves nothing, since any model learns the common classes first."""
        by_chance = 1 / math.sqrt(self.n_rare)
        has_like_tilt = abs(self.tilt - other.tilt) <= _TILT_TOLERANCE + by_chance
        has_like_weights = abs(self.log_weight - other.log_weight) <= math.log(_WEIGHT_TOLERANCE)
        return has_like_tilt or has_like_weights


def balance_of(sample: Sample) -> Balance:
    """The sample is of training rows with one class each."""
    labels = sample.targets[:, 0]
    classes, sizes = np.unique(labels, return_counts=True)
    rarer_half = classes[np.argsort(sizes, kind="stable")[: len(classes) // 2]]
    is_rare = np.isin(labels, rarer_half)
    if not is_rare.any():
        return Balance()
    is_right = sample.logits[:, 0].argmax(axis=1) == labels
    log_weights = np.log(implied_class_weights(sample))[labels]
    return Balance(
        tilt=float(is_right[is_rare].mean() - is_right[~is_rare].mean()),
        log_weight=float(log_weights[is_rare].mean() - log_weights[~is_rare].mean()),
        n_rare=int(is_rare.sum()),
    )


def implied_class_weights(sample: Sample) -> np.ndarray:
    """(K,) the weights under which cross-entropy would leave the output's biases as they are.

    That is so where each class loses as much weighted probability to the others as it gains from
    them. The sample is of training rows with one class each, whose mean weight comes to 1.
    """
    labels = sample.targets[:, 0]
    probabilities = special.softmax(sample.logits[:, 0].astype(float), axis=1)
    n_classes = probabilities.shape[1]
    # The flows start above zero, so that a model that makes no mistakes gets equal weights.
    flows = np.full((n_classes, n_classes), 1 / n_classes)
    np.add.at(flows, labels, probabilities)
    net_gains = flows.T - np.diag(flows.sum(axis=1))
    _, _, directions = linalg.svd(net_gains)
    weights = np.abs(directions[-1])
    return weights / weights[labels].mean()
