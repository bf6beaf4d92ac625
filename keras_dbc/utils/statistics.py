"""Statistics of values among which NaN marks the unknown ones."""

import numpy as np


def paired_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """One-sided Wilcoxon signed-rank test on the sets valid for both: small if `first` is lower.

    NaN if no set is valid for both, and 1 if the scores are all equal.
    """
    from scipy import stats  # slow to import, and TensorBoard loads this module at its start

    both = np.isfinite(first) & np.isfinite(second)
    if not both.any():
        return float("nan")
    if (first[both] == second[both]).all():
        return 1.0
    return float(stats.wilcoxon(first[both], second[both], alternative="less").pvalue)


def mean_of(values: np.ndarray) -> float:
    """The mean of the values that are not NaN, or NaN if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else float("nan")


def stderr_of(values: np.ndarray) -> float:
    """The standard error of `mean_of`, or NaN if under two values are known."""
    known = values[~np.isnan(values)]
    if known.size < 2:
        return float("nan")
    return float(known.std(ddof=1) / np.sqrt(known.size))


def quantile_of(values: np.ndarray, q: float) -> float:
    known = values[~np.isnan(values)]
    return float(np.quantile(known, q)) if known.size else float("nan")
