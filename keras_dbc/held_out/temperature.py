"""The one factor by which a classifier's logits give the likeliest probabilities.

Scaling before scoring is from Berta, Holzmüller, Jordan and Bach, "Rethinking Early Stopping:
Refine, Then Calibrate".
"""

import math

import numpy as np
from scipy import optimize, special

_LOG_RANGE = -6.0, 5.0
_MOST_FITTED = 50_000  # logits, which are plenty for one number


def inverse_temperature(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """For (n, choices) logits, with a label and a weight for each line."""
    stride = max(1, min(logits.size // _MOST_FITTED, len(logits) // 1000))
    logits = logits[::stride] - logits[::stride].max(axis=1, keepdims=True)
    given = np.take_along_axis(logits, labels[::stride, None], axis=1)[:, 0]

    def slope(log_factor: float) -> float:
        """That of the log loss, which is convex in the factor."""
        probabilities = special.softmax(math.exp(log_factor) * logits, axis=1)
        return float(weights[::stride] @ ((probabilities * logits).sum(axis=1) - given))

    low, high = _LOG_RANGE
    if slope(low) >= 0:
        return math.exp(low)
    if slope(high) <= 0:
        return math.exp(high)
    return math.exp(optimize.brentq(slope, low, high, xtol=1e-3))
