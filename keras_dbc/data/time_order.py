"""Tells rows in time order, whose neighbours give each other away, from a table that is sorted."""

import numpy as np

# In time order, the squared distance between rows one apart is below this share of that between
# rows far apart.
_DRIFT = 0.5
_FEWEST_PAIRS = 20


def is_in_time_order(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether (N, d) rows, in the user's order, drift. They are compared only within a class."""
    is_new = np.r_[True, np.diff(values, axis=0).any(axis=1)]
    values = values[is_new]
    labels = labels[is_new]
    values = values[:, _unsorted_columns(values, labels)]
    if not values.size:
        return False
    values = values / values.std(axis=0)

    def usual_distance(lag: int) -> float:
        distances = np.square(values[lag:] - values[:-lag]).sum(axis=1)
        distances = distances[labels[lag:] == labels[:-lag]]
        return float(np.median(distances)) if len(distances) >= _FEWEST_PAIRS else np.nan

    near = usual_distance(1)
    far_lags = (10, max(10, len(values) // 50))
    return any(near < _DRIFT * usual_distance(lag) for lag in far_lags)


def _unsorted_columns(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which columns vary and are no sort key.

    A sort key only rises or only falls, wherever the keys before it are tied.
    """
    steps = np.diff(values, axis=0)
    is_tied = labels[1:] == labels[:-1]
    is_left = np.count_nonzero(steps, axis=0) > 0
    while is_tied.sum() >= _FEWEST_PAIRS:
        rises = (steps[is_tied] > 0).any(axis=0)
        falls = (steps[is_tied] < 0).any(axis=0)
        is_key = is_left & ~(rises & falls)
        if not is_key.any():
            break
        is_left &= ~is_key
        is_tied &= ~steps[:, is_key].any(axis=1)
    return is_left
