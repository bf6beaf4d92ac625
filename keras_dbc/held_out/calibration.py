"""How far a classifier's probabilities can be trusted, and the scale that corrects them."""

import math
from typing import NamedTuple, TypedDict

import numpy as np
from scipy import optimize, special

from keras_dbc.held_out.rows import HeldOut, Output
from keras_dbc.held_out.temperature import inverse_temperature, sampled_lines
from keras_dbc.tasks.choices import LEAST_PROBABILITY, LEAST_SHARE, ChoiceTask

_N_BINS = 10
_LEAST_PER_BIN = 10  # labels. Fewer say nothing, and could give a single row away.
_LEAST_GAP = 0.02
_STANDARD_ERRORS = 2.5
_MOST_SHARPENING = 10.0
# Smoothing must gain this much log-likelihood, which one more number does by chance once in 140.
_LEAST_GAIN = 3.0
_MOST_SMOOTHING = 0.9
_MOST_SHARPENING_UNDER_SMOOTHING = 4.0  # Sharper probabilities would tie.


class Scale(NamedTuple):
    """It keeps the order of a row's classes.

    Attributes:
        temperature: The logits are divided by it.
        smoothing: The share of the probability that is then spread evenly over the classes. It
            allows for labels that are wrong however sure the model is.
    """

    temperature: float = 1.0
    smoothing: float = 0.0

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        scaled = special.softmax(logits / self.temperature, axis=-1)
        return (1 - self.smoothing) * scaled + self.smoothing / logits.shape[-1]

    def of_probability(self, probability: float) -> float:
        """For a decision between two classes."""
        scaled = special.expit(special.logit(probability) / self.temperature)
        return float((1 - self.smoothing) * scaled + self.smoothing / 2)


class Reliability(TypedDict):
    """By bin of confidence: its mean, how often the answer is right, and the share of labels."""

    confidence: list[float]
    accuracy: list[float]
    share: list[float]


class Calibration(TypedDict):
    """`Assessment.calibration`, which describes the keys."""

    temperature: float
    smoothing: float
    confidence: float
    accuracy: float
    stderr: float
    before: Reliability
    after: Reliability


class _Labels(NamedTuple):
    """Those that count, each with the index of its row."""

    logits: np.ndarray  # (labels, choices)
    given: np.ndarray
    weights: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, output: Output) -> "_Labels":
        assert isinstance(output.task, ChoiceTask)
        logits, given, weights = output.task.choices(output.predictions)
        is_used = (weights > 0) & np.isfinite(logits).all(axis=2)
        rows, _ = np.nonzero(is_used)
        return cls(logits[is_used], given[is_used], weights[is_used].astype(float), rows)

    @property
    def is_right(self) -> np.ndarray:
        return self.logits.argmax(axis=1) == self.given

    def confidence(self, scale: Scale) -> np.ndarray:
        return scale.probabilities(self.logits).max(axis=1)

    def log_likelihood(self, scale: Scale) -> float:
        """Uneven weights count as the fewer labels that would say as much."""
        probabilities = scale.probabilities(self.logits.astype(float))
        of_given = np.take_along_axis(probabilities, self.given[:, None], axis=1)[:, 0]
        total = self.weights @ np.log(of_given.clip(LEAST_PROBABILITY))
        return float(total * self.weights.sum() / (self.weights @ self.weights))


def scale_of(output: Output) -> Scale:
    """The likeliest, for classes, tags or positions."""
    return _scale(_Labels.of(output))


def _scale(labels: _Labels) -> Scale:
    if not len(labels.given):
        raise ValueError("No held-out label has a weight above zero. Pass rows that count.")
    sample = _Labels(*(part[sampled_lines(labels.logits)] for part in labels))
    if sample.is_right.all():
        return Scale(_without_mistakes(sample))
    plain = Scale(1 / inverse_temperature(sample.logits, sample.given, sample.weights))
    smoothed = _smoothed(sample, plain.temperature)
    gain = sample.log_likelihood(smoothed) - sample.log_likelihood(plain)
    return smoothed if gain > _LEAST_GAIN else plain


def _smoothed(labels: _Labels, plain_temperature: float) -> Scale:
    def scale_at(point: np.ndarray) -> Scale:
        sharpening, smoothing = np.exp(point).tolist()
        return Scale(plain_temperature / sharpening, smoothing)

    def loss(point: np.ndarray) -> float:
        return -labels.log_likelihood(scale_at(point))

    bounds = np.log([(1, _MOST_SHARPENING_UNDER_SMOOTHING), (LEAST_SHARE, _MOST_SMOOTHING)])
    start = np.log([1.5, (1 - labels.is_right.mean()) / 2])
    return scale_at(optimize.minimize(loss, start, bounds=bounds, tol=1e-6).x)


def _without_mistakes(labels: _Labels) -> float:
    """The likeliest temperature is then zero. Laplace's rule says how sure the labels allow."""
    n_labels = len(labels.given)

    def excess(temperature: float) -> float:
        return float(labels.confidence(Scale(temperature)).mean()) - (n_labels + 1) / (n_labels + 2)

    lowest = 1 / _MOST_SHARPENING
    if excess(1.0) >= 0:
        return 1.0
    if excess(lowest) <= 0:
        return lowest
    return float(optimize.brentq(excess, lowest, 1.0))


def calibration_of(held_out: HeldOut) -> Calibration | None:
    """None unless the chosen output gives probabilities."""
    chosen = held_out.chosen
    if chosen is None or not isinstance(chosen.task, ChoiceTask):
        return None
    labels = _Labels.of(chosen)
    if not len(labels.given):
        return None
    scale = _scale(labels)
    shares = labels.weights / labels.weights.sum()
    confidence = labels.confidence(Scale())
    is_right = labels.is_right
    gaps = confidence - is_right
    _, groups = np.unique(held_out.rows.groups[labels.rows], return_inverse=True)
    by_group = np.bincount(groups, shares * (gaps - shares @ gaps))
    return Calibration(
        temperature=scale.temperature,
        smoothing=scale.smoothing,
        confidence=float(shares @ confidence),
        accuracy=float(shares @ is_right),
        stderr=math.hypot(*by_group),
        before=_reliability(confidence, is_right, shares),
        after=_reliability(labels.confidence(scale), is_right, shares),
    )


def _reliability(confidence: np.ndarray, is_right: np.ndarray, shares: np.ndarray) -> Reliability:
    bins = (confidence * _N_BINS).astype(int).clip(max=_N_BINS - 1)
    is_kept = np.bincount(bins) >= _LEAST_PER_BIN
    totals = np.bincount(bins, shares)[is_kept]
    return Reliability(
        confidence=(np.bincount(bins, shares * confidence)[is_kept] / totals).tolist(),
        accuracy=(np.bincount(bins, shares * is_right)[is_kept] / totals).tolist(),
        share=totals.tolist(),
    )


def is_overconfident(calibration: Calibration) -> bool:
    """By enough to matter, and by more than chance."""
    gap = calibration["confidence"] - calibration["accuracy"]
    return gap > max(_LEAST_GAP, _STANDARD_ERRORS * calibration["stderr"])
