"""Turns the referee's held-out scores into probabilities, and so finds the share of wrong labels.

A label is taken to follow a softmax of the scores or, now and then, to be drawn at random. Classes
that merely overlap are explained by the softmax, so clean data has next to no such noise.

Least squares masks a class that lies between two others, as the middle one of three grades does.
So each logit may also take a part of the other classes' scores, at a price.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

_START, _BOUNDS = (5.0, 0.1), ((0, 100), (1e-4, 0.99))  # of the sharpness and the noise
_MOST_MIXED = 12  # choices, beyond which the rows are too few for all their pairs


class Calibration(NamedTuple):
    sharpness: float  # times a score gives a logit
    noise: float  # the share of labels that are drawn at random, which may be right by luck
    mixing: np.ndarray | None = None  # (choices + 1, choices) adds to the logits, with a bias last

    def logits(self, scores: np.ndarray) -> np.ndarray:
        if self.mixing is None:
            return self.sharpness * scores
        return self.sharpness * scores + scores @ self.mixing[:-1] + self.mixing[-1]

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Of each label, along the last axis."""
        chances = special.softmax(self.logits(scores), axis=-1)
        return (1 - self.noise) * chances + self.noise / scores.shape[-1]


def calibrate(scores: np.ndarray, answers: np.ndarray, weights: np.ndarray) -> Calibration:
    """The likeliest, for (n, decisions, choices) scores and the places of the given answers."""
    _, n_decisions, n = scores.shape
    flat, weights = scores.reshape(-1, n), weights.repeat(n_decisions) / weights.mean()
    given = np.arange(len(flat)), answers.ravel()

    def loss(calibration: Calibration) -> tuple[float, np.ndarray, float]:
        """The negative log likelihood, and its slopes in each logit and in the noise."""
        chances, noise = special.softmax(calibration.logits(flat), axis=1), calibration.noise
        right = chances[given].astype(float)
        likelihood = (1 - noise) * right + noise / n
        chances[given] -= 1
        chances *= (weights * (1 - noise) * right / likelihood)[:, None]
        return -weights @ np.log(likelihood), chances, weights @ ((right - 1 / n) / likelihood)

    def plain(parameters: np.ndarray) -> tuple[float, list[float]]:
        value, slopes, by_noise = loss(Calibration(*parameters.tolist()))
        return value, [np.einsum("ij,ij->i", slopes, flat).sum(dtype=float), by_noise]

    found = Calibration(*optimize.minimize(plain, _START, jac=True, bounds=_BOUNDS).x.tolist())
    if n_decisions > 1 or n > _MOST_MIXED:
        return found
    # The price is set on the centred logits, where it means the same for any data.
    basis = np.eye(n + 1)
    basis[:n, :n] *= found.sharpness
    basis[n, :n] = -found.sharpness * flat.mean(axis=0)
    inputs = np.c_[flat, np.ones(len(flat))] @ basis

    def mixed(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes, _ = loss(found._replace(mixing=basis @ parameters.reshape(-1, n)))
        return value + n * parameters @ parameters, (inputs.T @ slopes).ravel() + 2 * n * parameters

    best = optimize.minimize(mixed, np.zeros(n * n + n), jac=True, method="L-BFGS-B", tol=1e-6).x
    return found._replace(mixing=basis @ best.reshape(-1, n))
