"""Which classes a trained model favours, and the class weights that would explain it."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from keras_dbc.risk.error import Sample

_TOLERANCE = 0.1  # of a recall, beyond what chance explains


class Balance(NamedTuple):
    tilt: float  # the recall in the rarer half of the classes, less that in the rest
    n_rare: int  # labels in that half

    def is_like(self, other: "Balance") -> bool:
        by_chance = 1 / np.sqrt(max(1, self.n_rare))
        return bool(abs(self.tilt - other.tilt) <= _TOLERANCE + by_chance)


def balance_of(sample: Sample) -> Balance:
    classes, sizes = np.unique(sample.targets, return_counts=True)
    rarer_half = classes[np.argsort(sizes, kind="stable")[: len(classes) // 2]]
    is_rare = np.isin(sample.targets, rarer_half)
    if not is_rare.any():
        return Balance(0.0, 0)
    is_right = sample.logits.argmax(axis=2) == sample.targets
    tilt = is_right[is_rare].mean() - is_right[~is_rare].mean()
    return Balance(float(tilt), int(is_rare.sum()))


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
