"""Several models' DBC over the local sets that are valid for them all."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

from keras_dbc.analysis.results import LocalDBC
from keras_dbc.utils.statistics import mean_of, quantile_of

_FEWEST_SHARED = 0.1  # of the sets that are valid for the model with the most


def shared_scores(results: Mapping[Any, LocalDBC]) -> dict[Any, np.ndarray]:
    """NaN for a set that is not valid for all models, as means of unlike sets do not compare.

    A model that would leave the others too few gets no score.
    """
    scores = {name: result.scores for name, result in results.items()}
    by_validity = sorted(scores, key=lambda name: -np.isfinite(scores[name]).sum())
    shared = {name: np.full_like(scores[name], np.nan) for name in scores}
    by_sets: dict[bytes, list[Any]] = {}
    for name in by_validity:
        by_sets.setdefault(results[name].neighbors.tobytes(), []).append(name)
    for names in by_sets.values():
        is_shared = np.isfinite(scores[names[0]])
        fewest = _FEWEST_SHARED * is_shared.sum()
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
    """With Student's 95% interval for the mean, and the order-statistic one for the median."""
    known = scores[np.isfinite(scores)]
    bounds = [np.nan] * 4
    if len(known) > 1:
        half = stats.t.ppf(0.975, len(known) - 1) * stats.sem(known)
        median = stats.quantile_test(known).confidence_interval()
        bounds = [known.mean() - half, known.mean() + half, *median]
    names = "dbc_low", "dbc_high", "dbc_median_low", "dbc_median_high"
    centres = {"dbc": mean_of(scores), "dbc_median": quantile_of(scores, 0.5)}
    return centres | dict(zip(names, map(float, bounds), strict=True))
