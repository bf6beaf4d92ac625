"""Tells rows in time order, whose neighbours give each other away, from a table that is sorted."""

import math

import numpy as np
from scipy import stats

# In time order, the squared difference between near rows is below this share of that between
# rows far apart.
_DRIFT = 0.5
_SURE = 5  # standard errors, as many columns and lags are tried
_LONGEST_LAG = 32  # So many sites or sensors may take turns.
_FAR = 10  # times the lag
_FEWEST_PAIRS = 20
_MOST_CATEGORIES = 12
_MOST_COLUMNS = 64
_MOST_PAIRS = 1024
_FOLLOWS_A_KEY = 0.9  # as a rank correlation


def interleaved_series(values: np.ndarray, labels: np.ndarray) -> int:
    """How many series take turns in (N, d) rows, or 0 if no column drifts at any lag.

    The rows are in the user's order, and are compared only within a class.
    """
    is_new = np.r_[True, np.diff(values, axis=0).any(axis=1)]
    values = values[is_new]
    labels = labels[is_new]
    is_key = _sort_keys(values, labels)
    # A table may be sorted by a category that is coded in any order, or in several columns.
    n_values = 1 + np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0), axis=0)
    others = np.flatnonzero(~is_key & (n_values > _MOST_CATEGORIES))
    if not len(others):
        return 0
    ranks = _ranks(values[:, others[:: math.ceil(len(others) / _MOST_COLUMNS)]])
    correlations = ranks.T @ _ranks(values[:, is_key]) / len(ranks)
    ranks = ranks[:, (np.abs(correlations) < _FOLLOWS_A_KEY).all(axis=1)]

    def differences(lag: int) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean squared difference, and the variance of that mean."""
        pairs = np.flatnonzero(labels[lag:] == labels[:-lag])
        if len(pairs) < _FEWEST_PAIRS:
            return np.full(ranks.shape[1], np.nan), np.full(ranks.shape[1], np.nan)
        pairs = pairs[:: math.ceil(len(pairs) / _MOST_PAIRS)]
        steps = ranks[pairs + lag] - ranks[pairs]
        # A steady trend only shows that the table is sorted by something that it lacks.
        squares = np.square(steps - steps.mean(axis=0))
        return squares.mean(axis=0), squares.var(axis=0) / len(pairs)

    nearest = np.full(ranks.shape[1], np.inf)  # at any shorter lag
    # Rows that lie over an eighth of a sorted table apart differ for that reason alone.
    for lag in range(1, 1 + np.clip(len(values) // (8 * _FAR), 1, _LONGEST_LAG)):
        near, near_variance = differences(lag)
        for times in {_FAR, max(_FAR, len(values) // 50 // lag)}:
            far, far_variance = differences(times * lag)
            is_sure = far - near > _SURE * np.sqrt(near_variance + far_variance)
            drifts = is_sure & (near < _DRIFT * far)
            if drifts.any():
                return lag if (drifts & (near < _DRIFT * nearest)).any() else 1
        nearest = np.minimum(nearest, near)
    return 0


def _ranks(values: np.ndarray) -> np.ndarray:
    """With a mean of 0 and a variance of 1, so that no extreme value decides."""
    ranks = stats.rankdata(values, axis=0)
    return ((ranks - ranks.mean(axis=0)) / ranks.std(axis=0)).astype("float32")


def _sort_keys(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which columns only rise or only fall, wherever the keys before them are tied."""
    steps = np.diff(values, axis=0)
    is_tied = labels[1:] == labels[:-1]
    varies = np.count_nonzero(steps, axis=0) > 0
    is_left = varies.copy()
    while is_tied.sum() >= _FEWEST_PAIRS:
        rises = (steps[is_tied] > 0).any(axis=0)
        falls = (steps[is_tied] < 0).any(axis=0)
        is_key = is_left & ~(rises & falls)
        if not is_key.any():
            break
        is_left &= ~is_key
        is_tied &= ~steps[:, is_key].any(axis=1)
    return varies & ~is_left
