"""Error rates at training rows that were moved toward other rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.models.engine import Engine, predicted
from keras_dbc.models.tables import Block, Tables
from keras_dbc.utils.seeds import Seed

N_TRIPLES = 4000


def same_class_triples(data: Dataset, seed: int) -> np.ndarray:
    """(N_TRIPLES, 3) a random row, and two more of its class."""
    rng = Seed.SAME_CLASS.rng(seed)
    triples = np.repeat(rng.choice(data.with_repeats, (N_TRIPLES, 1)), 3, axis=1)
    labels = data.labels[triples[:, 0]]
    present, starts = np.unique(data.labels[data.with_repeats], return_index=True)
    for label, members in zip(present, np.split(data.with_repeats, starts[1:]), strict=True):
        triples[labels == label, 1:] = rng.choice(members, ((labels == label).sum(), 2))
    return triples


def error_at_sums(
    engine: Engine, data: Dataset, triples: np.ndarray, weights: tuple[float, float, float]
) -> float:
    """How often the weighted sum of three rows is not given the first one's label."""

    def predict(block: Block, table: Sequence[Any]) -> np.ndarray:
        each = np.tile(weights, (len(block.local), 1))
        return predicted(engine.mixed_logits(table, block.local, each))

    predictions = Tables(engine, triples, data.take, data.is_sparse).map(predict)
    return float(np.mean(np.concatenate(predictions) != data.targets(triples[:, 0])))


def perturbed_errors(engine: Engine, data: Dataset, seed: int) -> tuple[float, float, float]:
    """The error rates after three ways of moving a training row x.

    Jitter is x + 0.7 (u − v) with u and v from x's class: noise of the class's own shape.
    Mixup (Natekar and Sharma) is halfway to u. The Gi-style move (after Schiff et al.) is 30%
    of the way to a row of any class.
    """
    same_class = same_class_triples(data, seed)
    any_class = Seed.ANY_CLASS.rng(seed).choice(data.with_repeats, same_class.shape)
    jitter = error_at_sums(engine, data, same_class, (1, 0.7, -0.7))
    mixup = error_at_sums(engine, data, same_class, (0.5, 0.5, 0))
    return jitter, mixup, error_at_sums(engine, data, any_class, (0.7, 0.3, 0))


def fragility(jitter: float, mixup: float, gi: float) -> float:
    """Their geometric mean, with jitter counted three times."""
    rates = np.maximum([jitter, jitter, jitter, mixup, gi], 0.5 / N_TRIPLES)  # zero hides the rest
    return float(np.exp(np.log(rates).mean()))
