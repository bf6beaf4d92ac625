"""The pairs of classes whose boundary has the highest DBC."""

import collections
import math
from collections.abc import Iterable
from statistics import fmean

from keras_dbc.tensorboard import schema

LEAST_SETS = 3  # A single set's score says more of its rows than of its classes.
_LISTED = 5


def most_complex(
    anchor_classes: Iterable[int], neighbor_classes: Iterable[int], scores: Iterable[float | None]
) -> list[schema.ComplexPair]:
    """Sets from either class into the other count together. The pairs have no pictures yet."""
    by_pair = collections.defaultdict(list)
    for first, second, score in zip(anchor_classes, neighbor_classes, scores, strict=False):
        if score is not None and not math.isnan(score):
            by_pair[min(first, second), max(first, second)].append(score)
    pairs: list[schema.ComplexPair] = [
        {"pair": list(pair), "mean": round(fmean(known), 6), "n_sets": len(known), "plane": None}
        for pair, known in by_pair.items()
        if len(known) >= LEAST_SETS
    ]
    return sorted(pairs, key=lambda pair: -pair["mean"])[:_LISTED]
