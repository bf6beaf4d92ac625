"""What the stopping rule reads of held-out predictions, and what is logged as `held_out_error`."""

import math

import numpy as np
from scipy import special, stats

from keras_dbc.held_out.rows import HeldOut
from keras_dbc.held_out.temperature import inverse_temperature
from keras_dbc.stopping.curves import N_BLOCKS, HeldOutError
from keras_dbc.tasks.choices import Choices, ChoiceTask

_MOST_RANKED_CLASSES = 32
_MOST_RANKED_ROWS = 2000


class ErrorMeter:
    """Call it with each epoch's predictions. It keeps what a constant gets on the latest rows."""

    def __init__(self) -> None:
        self._constant: tuple[str, np.ndarray | None] = "", None

    def __call__(self, held_out: HeldOut) -> HeldOutError:
        chosen = held_out.chosen
        if chosen and chosen.task.has_risk:
            assert isinstance(chosen.task, ChoiceTask)
            choices = _by_group(held_out, chosen.task.choices(chosen.predictions))
            return error_of_choices(choices, _n_blocks(held_out))
        losses = np.array([held_out.metrics.training_loss(at) for at in _equal_blocks(held_out)])
        return HeldOutError(
            tuple(losses.tolist()), self._skill(held_out, losses), len(held_out), True
        )

    def _skill(self, held_out: HeldOut, losses: np.ndarray) -> float:
        if self._constant[0] != held_out.identity:
            self._constant = held_out.identity, _losses_of_a_constant(held_out)
        _, of_constant = self._constant
        if of_constant is None or len(of_constant) != len(losses) or len(losses) < 2:
            return math.nan
        gains = of_constant - losses
        return float(gains.mean() / (stats.sem(gains) or np.finfo(float).tiny))


def _n_blocks(held_out: HeldOut) -> int:
    return min(N_BLOCKS, len(held_out.by_group[1]))


def _equal_blocks(held_out: HeldOut) -> list[np.ndarray]:
    """A loss may sum or pair its rows, so it is taken of whole blocks. They need one program."""
    indices, _ = held_out.by_group
    n_blocks = _n_blocks(held_out)
    return list(np.resize(indices, (n_blocks, math.ceil(len(indices) / n_blocks))))


def _losses_of_a_constant(held_out: HeldOut) -> np.ndarray | None:
    constants = held_out.constants()
    if constants is None:
        return None
    metrics = held_out.metrics.of_constants(constants)
    return np.array([metrics.training_loss(at) for at in _equal_blocks(held_out)])


def _by_group(held_out: HeldOut, choices: Choices) -> Choices:
    """Weighted as in training."""
    if held_out.row_weights is not None:
        weights = np.broadcast_to(held_out.row_weights[:, None], choices.labels.shape)
        choices = choices._replace(weights=weights)
    indices, _ = held_out.by_group
    return Choices(*(part[indices] for part in choices))


def error_of_choices(choices: Choices, n_blocks: int) -> HeldOutError:
    """Half the Brier score after temperature scaling, so that confidence alone changes nothing."""
    logits, labels, weights = choices
    factor = inverse_temperature(logits.reshape(labels.size, -1), labels.ravel(), weights.ravel())
    probabilities = special.softmax(np.float32(factor) * logits, axis=2)
    right = np.take_along_axis(probabilities, labels[..., None], axis=2)[..., 0]
    scores = (1 + np.square(probabilities).sum(axis=2)) / 2 - right

    # Each block has the mean, moved by what its own rows add to that.
    mean = np.average(scores, weights=weights)
    deviations = ((scores - mean) * weights).sum(axis=1) / weights.sum()
    parts = np.array_split(deviations, n_blocks)
    blocks = tuple(float(mean + len(parts) * part.sum()) for part in parts)
    ranked = np.flatnonzero(weights.any(axis=1))
    ranked = ranked[:: math.ceil(len(ranked) / _MOST_RANKED_ROWS)]
    return HeldOutError(blocks, _ranking_skill(logits[ranked], labels[ranked]), len(labels), False)


def _ranking_skill(logits: np.ndarray, labels: np.ndarray) -> float:
    """By how many standard errors the mean AUC, of each class against the rest, is above chance.

    Unlike an error rate, that shows what a model knows of a rare class.
    """
    n_rows, _, n_choices = logits.shape
    if n_choices == 2:
        scores = logits[..., 1] - logits[..., 0]
        is_member = labels == 1
    else:
        commonest = np.argsort(-np.bincount(labels[:, 0]))[:_MOST_RANKED_CLASSES]
        scores = special.log_softmax(logits[:, 0], axis=1)[:, commonest]
        is_member = labels == commonest
    sizes = is_member.sum(axis=0)
    is_mixed = (sizes > 0) & (sizes < n_rows)
    if not is_mixed.any():
        return math.nan
    sizes = sizes[is_mixed]
    rank_sums = (stats.rankdata(scores, axis=0) * is_member).sum(axis=0)[is_mixed]
    n_pairs = sizes * (n_rows - sizes)
    aucs = (rank_sums - sizes * (sizes + 1) / 2) / n_pairs  # after Mann and Whitney
    variances = (n_rows + 1) / 12 / n_pairs
    weights = np.sqrt(sizes)
    return float(weights @ (aucs - 0.5) / np.sqrt(weights**2 @ variances))
