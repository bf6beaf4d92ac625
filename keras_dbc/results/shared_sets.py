"""Several models' DBC over the local sets that are valid for them all."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np
from scipy import stats

from keras_dbc.results.dbc import LocalDBC
from keras_dbc.utils.statistics import mean_of, quantile_of

# The models must share at least this part of the valid sets of the model that has the most.
_MIN_SHARED = 0.1

_Name = TypeVar("_Name", bound=Hashable)


def shared_scores(results: Mapping[_Name, LocalDBC]) -> dict[_Name, np.ndarray]:
    """Each model's scores, with NaN for a set that is not valid for all the models.

    Means over unlike sets would not compare. A model that would leave the others too few sets gets
    no score.
    """
    scores = {name: result.scores for name, result in results.items()}
    most_valid_first = sorted(scores, key=lambda name: -np.isfinite(scores[name]).sum())
    shared = {name: np.full_like(scores[name], np.nan) for name in scores}
    names_by_sets: dict[bytes, list[_Name]] = {}
    for name in most_valid_first:
        names_by_sets.setdefault(results[name].neighbors.tobytes(), []).append(name)
    for names in names_by_sets.values():
        is_shared = np.isfinite(scores[names[0]])
        fewest = _MIN_SHARED * is_shared.sum()
        included = []
        for name in names:
            remaining = is_shared & np.isfinite(scores[name])
            if remaining.sum() >= fewest:
                is_shared = remaining
                included.append(name)
        for name in included:
            shared[name] = np.where(is_shared, scores[name], np.nan)
    return shared


def summary_of(scores: np.ndarray) -> dict[str, float]:
    """The mean and the median, with Student's and the order-statistic 95% interval for them."""
    summary = {
        "dbc": mean_of(scores),
        "dbc_median": quantile_of(scores, 0.5),
        "dbc_low": np.nan,
        "dbc_high": np.nan,
        "dbc_median_low": np.nan,
        "dbc_median_high": np.nan,
    }
    known = scores[np.isfinite(scores)]
    if len(known) > 1:
        half_width = stats.t.ppf(0.975, len(known) - 1) * stats.sem(known)
        median_low, median_high = stats.quantile_test(known).confidence_interval()
        summary["dbc_low"] = float(known.mean() - half_width)
        summary["dbc_high"] = float(known.mean() + half_width)
        summary["dbc_median_low"] = float(median_low)
        summary["dbc_median_high"] = float(median_high)
    return summary
