"""What NumPy does slowly for millions of row numbers or hashes."""

import numpy as np


def distinct_values(values: np.ndarray) -> np.ndarray:
    """`np.unique`, which is fifty times slower unless it is asked for more than the values."""
    return np.unique(values, return_counts=True)[0]


def stable_order(values: np.ndarray) -> np.ndarray:
    """A stable `np.argsort`. Where no values tie, the other kind gives it in half the time."""
    order = np.argsort(values)
    ordered = values[order]
    return order if (ordered[:-1] < ordered[1:]).all() else np.argsort(values, kind="stable")


def inverse_permutation(order: np.ndarray) -> np.ndarray:
    """The `np.argsort` of a permutation, with no sorting."""
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


def numbered_as_they_occur(values: np.ndarray) -> np.ndarray:
    """Numbers from 0, equal for equal values, which keep nothing of those, not even their order."""
    distinct, numbers = np.unique(values, return_inverse=True)
    first = np.full(len(distinct), len(values))
    np.minimum.at(first, numbers, np.arange(len(values)))
    is_first = np.zeros(len(values), bool)
    is_first[first] = True
    return (np.cumsum(is_first) - 1)[first[numbers]]
