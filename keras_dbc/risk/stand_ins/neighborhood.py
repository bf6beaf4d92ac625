"""Each row's nearest rows of any class, and how much they say about its label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from keras_dbc.data import Dataset
from keras_dbc.data.hashing import flatten
from keras_dbc.neighbors.exact import Features, nearest
from keras_dbc.utils.budget import BUDGET, in_steps

_VOTERS = 15
_CODE_LENGTH = 16  # of the random vector that stands for a category
_CODES = 4099  # a prime, so that few ids of one column share a code
_SPREAD_ROWS = 256
_WIDEST, _PROJECTED_WIDTH = 16_384, 4096  # squared distances then have an error of about 2%


class _Labels(NamedTuple):
    values: np.ndarray
    weights: np.ndarray  # in proportion to how often each row occurs


@dataclass(frozen=True)
class Neighborhood:
    """
    Attributes:
        neighbors: (n, k) rows, nearest first, never the row itself.
        skill: How well a vote among them predicts labels: 0 by chance, 1 always (Cohen's kappa).
        evidence: By how many standard errors they share a row's label more often than by chance.
    """

    neighbors: np.ndarray
    skill: float
    evidence: float


def find_neighborhood(
    data: Dataset,
    shuffled: np.ndarray,
    n_rows: int,
    numbers: Sequence[int],
    categories: Sequence[int],
) -> Neighborhood:
    """For the first `n_rows` of `shuffled`, by the columns of `numbers` and `categories`."""
    most = BUDGET.neighbor_rows(1 if data.is_sparse else data.n_features)
    rows, candidates = shuffled[:n_rows], shuffled[: max(n_rows, most)]
    features = _narrowed(_vectors(data, shuffled[:_SPREAD_ROWS], numbers, categories), candidates)
    neighbors = nearest(features, rows, candidates, min(_VOTERS, len(candidates) - 1))
    # Repeats may be the only sign of a majority, or one much repeated row may drown the rest.
    figures = []
    for weights in (np.ones(len(data.counts)), data.counts.astype(float)):
        by_decision = [
            _agreement(*(_Labels(answers[r], weights[r]) for r in (rows, neighbors, candidates)))
            for answers in data.targets(np.arange(len(weights))).T
        ]
        figures.append(np.mean(by_decision, axis=0) * [1, np.sqrt(len(by_decision))])
    return Neighborhood(neighbors, *np.max(figures, axis=0))


def _vectors(
    data: Dataset, sample: np.ndarray, numbers: Sequence[int], categories: Sequence[int]
) -> Features:
    """Rows as points, among which another category is as far away as a typical number's value."""
    if len(numbers) == len(data.columns):
        return data.vectors
    spread = 1.0
    if numbers:
        values = flatten([data.columns[i].take(sample) for i in numbers])
        low, high = np.quantile(values, [0.16, 0.84], axis=0)
        spread = float(np.median(high - low) / 2) or 1.0
    codes = np.random.default_rng(0).choice([-1.0, 1.0], (_CODES, _CODE_LENGTH))
    codes *= spread / np.sqrt(_CODE_LENGTH)

    def vectors(rows: np.ndarray) -> np.ndarray:
        coded = [codes[data.columns[i].take(rows).astype(np.int64) % _CODES] for i in categories]
        return flatten([*(data.columns[i].take(rows) for i in numbers), *coded])

    return vectors


def _narrowed(features: Features, rows: np.ndarray) -> Features:
    """Very wide dense `rows` under a fixed random projection, which nearly keeps distances."""
    first = features(rows[:1])
    if sparse.issparse(first) or first.size <= _WIDEST:
        return features
    rows = np.sort(rows)

    def projected(part: slice) -> np.ndarray:
        return linalg.clarkson_woodruff_transform(features(rows[part]).T, _PROJECTED_WIDTH, 0).T

    short = np.vstack(list(in_steps(projected, len(rows), 2 * first.size)))
    return lambda wanted: short[np.searchsorted(rows, wanted)]


def _agreement(own: _Labels, theirs: _Labels, pool: _Labels) -> tuple[float, float]:
    """The skill and the evidence, for n rows, their (n, k) neighbours and all the candidates."""
    totals = np.bincount(pool.values, pool.weights)
    # The most common label among the neighbours, and the nearest of those that tie.
    alike = theirs.values[:, :, None] == theirs.values[:, None, :]
    support = (alike * theirs.weights[:, None, :]).sum(axis=2)
    votes = np.take_along_axis(theirs.values, support.argmax(axis=1)[:, None], axis=1)[:, 0]
    shares = np.bincount(votes, own.weights, len(totals)) / own.weights.sum()
    accuracy, chance = np.average([votes == own.values, shares[own.values]], 1, own.weights)
    skill = (accuracy - chance) / (1 - chance) if chance < 1 else 0.0

    expected = ((totals[own.values] - own.weights) / (totals.sum() - own.weights))[:, None]
    pairs = own.weights[:, None] * theirs.weights
    excess = np.sum(pairs * ((theirs.values == own.values[:, None]) - expected))
    # Neighbours are often mutual, which up to doubles the variance.
    variance = 2 * np.sum(pairs**2 * expected * (1 - expected))
    return skill, excess / np.sqrt(variance) if variance > 0 else 0.0
