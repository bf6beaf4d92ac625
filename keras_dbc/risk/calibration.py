"""Turns the referee's held-out scores into probabilities, and so finds the share of wrong labels.

A label is taken to follow a softmax of the scores or, now and then, to be drawn at random. Classes
that merely overlap are explained by the softmax, so clean data has next to no such noise.

Least squares masks a class that lies between two others, as the middle one of three grades does.
So each logit may also take a part of the other classes' scores, under an L2 penalty.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

_START_SHARPNESS = 5.0
_START_NOISE = 0.1
_SHARPNESS_BOUNDS = (0, 100)
_NOISE_BOUNDS = (1e-4, 0.99)
# With more choices than this, the rows are too few to fit a weight for each pair of them.
_MAX_MIXED_CHOICES = 12


class Calibration(NamedTuple):
    """How the referee's scores become probabilities.

    Attributes:
        sharpness: The factor from a score to a logit.
        noise: The share of labels that are drawn at random. Some of those are right by luck.
        mixing: (choices + 1, choices) what each score adds to each logit. The last row is a bias.
    """

    sharpness: float
    noise: float
    mixing: np.ndarray | None = None

    def logits(self, scores: np.ndarray) -> np.ndarray:
        if self.mixing is None:
            return self.sharpness * scores
        return self.sharpness * scores + scores @ self.mixing[:-1] + self.mixing[-1]

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """The probability of each label, along the last axis."""
        chances = special.softmax(self.logits(scores), axis=-1)
        return (1 - self.noise) * chances + self.noise / scores.shape[-1]


class _Loss(NamedTuple):
    """A negative log likelihood, and its gradients."""

    value: float
    logit_gradients: np.ndarray
    noise_gradient: float


class _Labels(NamedTuple):
    """The labels to fit, with one entry for each decision of each row."""

    scores: np.ndarray  # (m, choices)
    answers: np.ndarray  # (m,)
    weights: np.ndarray  # (m,)

    def loss(self, calibration: Calibration) -> _Loss:
        n_choices = self.scores.shape[1]
        noise = calibration.noise
        given = np.arange(len(self.scores)), self.answers
        chances = special.softmax(calibration.logits(self.scores), axis=1)
        chance_of_given = chances[given].astype(float)
        likelihood = (1 - noise) * chance_of_given + noise / n_choices

        gradients = chances  # They are computed in place, to save a copy.
        gradients[given] -= 1
        gradients *= (self.weights * (1 - noise) * chance_of_given / likelihood)[:, None]
        return _Loss(
            value=-self.weights @ np.log(likelihood),
            logit_gradients=gradients,
            noise_gradient=self.weights @ ((chance_of_given - 1 / n_choices) / likelihood),
        )


def calibrate(scores: np.ndarray, answers: np.ndarray, weights: np.ndarray) -> Calibration:
    """The calibration under which the given answers are likeliest.

    Args:
        scores: (n, decisions, choices) the referee's held-out scores.
        answers: (n, decisions) the index of each given answer among the choices.
        weights: (n,) how much each row counts.
    """
    _, n_decisions, n_choices = scores.shape
    labels = _Labels(
        scores=scores.reshape(-1, n_choices),
        answers=answers.ravel(),
        weights=weights.repeat(n_decisions) / weights.mean(),
    )
    calibration = _fit_sharpness_and_noise(labels)
    if n_decisions > 1 or n_choices > _MAX_MIXED_CHOICES:
        return calibration
    return _fit_mixing(labels, calibration)


def _fit_sharpness_and_noise(labels: _Labels) -> Calibration:
    def objective(parameters: np.ndarray) -> tuple[float, list[float]]:
        loss = labels.loss(Calibration(*parameters.tolist()))
        by_row = np.einsum("ij,ij->i", loss.logit_gradients, labels.scores)
        return loss.value, [by_row.sum(dtype=float), loss.noise_gradient]

    start = (_START_SHARPNESS, _START_NOISE)
    bounds = (_SHARPNESS_BOUNDS, _NOISE_BOUNDS)
    result = optimize.minimize(objective, start, jac=True, bounds=bounds)
    return Calibration(*result.x.tolist())


def _fit_mixing(labels: _Labels, calibration: Calibration) -> Calibration:
    n_labels, n = labels.scores.shape
    # The penalty is put on weights of the centred logits, where it means the same for any data.
    to_centred = np.eye(n + 1)
    to_centred[:n, :n] *= calibration.sharpness
    to_centred[n, :n] = -calibration.sharpness * labels.scores.mean(axis=0)
    inputs = np.column_stack([labels.scores, np.ones(n_labels)]) @ to_centred

    def with_mixing(parameters: np.ndarray) -> Calibration:
        return calibration._replace(mixing=to_centred @ parameters.reshape(-1, n))

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss = labels.loss(with_mixing(parameters))
        penalty = n * parameters @ parameters
        gradient = (inputs.T @ loss.logit_gradients).ravel() + 2 * n * parameters
        return loss.value + penalty, gradient

    start = np.zeros(n * n + n)
    result = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-6)
    return with_mixing(result.x)
