"""Turns the referee's held-out scores into probabilities, and so finds the share of wrong labels.

A label is taken to follow a softmax of the scores or, now and then, to be drawn at random. Classes
that merely overlap are explained by the softmax, so clean data has next to no such noise.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

_START, _BOUNDS = (5.0, 0.1), ((0, 100), (1e-4, 0.99))


class Calibration(NamedTuple):
    sharpness: float  # times a score gives a logit
    noise: float  # the share of labels that are drawn at random, which may be right by luck

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Of each label, along the last axis."""
        chances = special.softmax(self.sharpness * scores, axis=-1)
        return (1 - self.noise) * chances + self.noise / scores.shape[-1]


def calibrate(scores: np.ndarray, answers: np.ndarray, weights: np.ndarray) -> Calibration:
    """The likeliest, for (n, decisions, choices) scores and the places of the given answers."""
    weights = weights[:, None] / weights.mean()

    def given(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, answers[..., None], axis=2)[..., 0].astype(float)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        (sharpness, noise), luck = parameters.tolist(), 1 / scores.shape[2]
        chances = special.softmax(sharpness * scores, axis=2)
        right, lead = given(chances), given(scores) - np.einsum("ijk,ijk->ij", chances, scores)
        likelihood = (1 - noise) * right + noise * luck
        slopes = np.array([(1 - noise) * right * lead, luck - right]) / likelihood
        return -(weights * np.log(likelihood)).sum(), -(weights * slopes).sum(axis=(1, 2))

    return Calibration(*optimize.minimize(loss, _START, jac=True, bounds=_BOUNDS).x.tolist())
