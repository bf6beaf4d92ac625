"""Splits an error among the pairs of classes that the model mixes up."""

import numpy as np
from scipy import sparse

from keras_dbc.held_out.rows import HeldOut
from keras_dbc.stopping.curves import Confusions
from keras_dbc.tasks.choices import ChoiceTask

# Every pair of the first 100 classes is listed, whether or not those classes occur.
_LISTED_CLASSES = 100
_MAX_CONFUSIONS = 5000


def held_out_confusions(held_out: HeldOut) -> Confusions | None:
    """Each pair's rate is the share of the labels that were taken for the other of the two."""
    chosen = held_out.chosen
    if chosen is None or not chosen.task.has_risk:
        return None
    assert isinstance(chosen.task, ChoiceTask)
    logits, labels, weights = chosen.task.choices(chosen.predictions)
    answers = logits.argmax(axis=2)
    errors = np.zeros(logits.shape, "float32")
    shares = (answers != labels) * weights / weights.sum()
    np.put_along_axis(errors, answers[..., None], shares[..., None], axis=2)
    return confusions_of(errors, labels)


def confusions_of(errors: np.ndarray, targets: np.ndarray) -> Confusions:
    """The most confused pairs of classes.

    Args:
        errors: (n, decisions, choices) the weighted probability of each wrong choice.
        targets: (n, decisions) the right choices.
    """
    n_decisions = errors.shape[1]
    if n_decisions > 1:
        pairs = np.arange(2 * n_decisions).reshape(-1, 2)
        rates = errors.sum(axis=(0, 2))
    else:
        pairs, rates = _likeliest_pairs(errors[:, 0], targets[:, 0])
    worst = np.argsort(-rates, kind="stable")[:_MAX_CONFUSIONS]
    return Confusions(pairs[worst], rates[worst])


def _likeliest_pairs(errors: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of classes, with the lower number first, and the error between each pair."""
    n_rows, n_classes = errors.shape
    # Only the labels that occur get a row of the confusion matrix, to keep it small.
    present = np.union1d(labels, np.arange(min(n_classes, _LISTED_CLASSES)))
    cells = np.searchsorted(present, labels), np.arange(n_rows)
    one_hot = sparse.csr_array((np.ones(n_rows, errors.dtype), cells), (len(present), n_rows))
    matrix = one_hot @ errors

    # A pair's two directions are added above the diagonal, and −1 rules out the other cell.
    square = matrix[:, present]
    matrix[:, present] = np.where(present[:, None] < present, square + square.T, -1)

    count = min(_MAX_CONFUSIONS, matrix.size)
    cut_off = max(0, np.partition(matrix.ravel(), -count)[-count])
    above = np.flatnonzero(matrix > cut_off)
    tied = np.flatnonzero(matrix == cut_off)[:count]
    kept = np.concatenate([above, tied])
    rows, columns = np.divmod(kept, n_classes)
    pairs = np.column_stack([present[rows], columns])
    return np.sort(pairs, axis=1), matrix.ravel()[kept]
