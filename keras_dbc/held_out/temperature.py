"""The one factor by which a classifier's logits give the likeliest probabilities.

Scaling before scoring is from Berta, Holzmüller, Jordan and Bach, "Rethinking Early Stopping:
Refine, Then Calibrate".
"""

import math

import numpy as np
from scipy import optimize, special

_LOG_RANGE = -6.0, 5.0
_MOST_FITTED = 50_000  # logits, which are plenty for one number
_LEAST_LINES = 1000
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def sampled_lines(logits: np.ndarray) -> np.ndarray | slice:
    """They follow no period, as a stride would meet the same tag or position of every row."""
    n_lines, n_choices = logits.shape
    n_sampled = max(_MOST_FITTED // n_choices, _LEAST_LINES)
    if n_lines < 2 * n_sampled:
        return slice(None)
    return (np.arange(n_sampled) * _GOLDEN_RATIO % 1 * n_lines).astype(int)


def inverse_temperature(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """For (n, choices) logits, with a label and a weight for each line."""
    lines = sampled_lines(logits)
    logits = logits[lines] - logits[lines].max(axis=1, keepdims=True)
    given = np.take_along_axis(logits, labels[lines, None], axis=1)[:, 0]
    weights = weights[lines]

    def slope(log_factor: float) -> float:
        """That of the log loss, which is convex in the factor."""
        probabilities = special.softmax(math.exp(log_factor) * logits, axis=1)
        return float(weights @ ((probabilities * logits).sum(axis=1) - given))

    low, high = _LOG_RANGE
    if slope(low) >= 0:
        return math.exp(low)
    if slope(high) <= 0:
        return math.exp(high)
    return math.exp(optimize.brentq(slope, low, high, xtol=1e-3))
