"""Risk: the model's error on the stand-ins.

Errors are soft, 1 − p(label), which makes their curves far smoother than counts would be. The
logits are first scaled to a fixed confidence, so that growing confidence alone changes nothing.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from keras_dbc.risk.stand_ins.base import StandIns
from keras_dbc.stopping.curves import Confusions, EpochMetrics
from keras_dbc.utils.errors import DivergedError

FORMULA = 3  # the version of risk's definition
_LOG_ODDS = 8.0  # of the predicted class against all others together, on a typical training row
_REFEREE_SHARE = 0.6  # of a blend's label, if the referee has seen every row
_LEAST_GAIN = 0.05  # over a constant guess, as a share of its error
_FULL_CLASS = 20  # rows, below which a class counts for less than others in the training error
_LISTED_CLASSES, _MAX_CONFUSIONS = 100, 5000  # all the pairs of so many classes are listed


class Sample(NamedTuple):
    """A model's logits at n rows or stand-ins, and what they should say."""

    logits: np.ndarray  # (n, decisions, choices)
    targets: np.ndarray  # (n, decisions)
    counts: np.ndarray  # (n,) the weight of the data's rows that each one represents

    @property
    def weights(self) -> np.ndarray:
        """(n, decisions), summing to 1. Present tags weigh as much as absent ones, however few."""
        weights = np.broadcast_to(self.counts[:, None], self.targets.shape).astype(float)
        if self.targets.shape[1] > 1:
            weights /= np.bincount(self.targets.ravel(), weights.ravel())[self.targets]
        return weights / weights.sum()

    @property
    def even_weights(self) -> np.ndarray:
        """`weights`, with the same total for each class that is more than a few stray labels."""
        weights, targets = self.weights, self.targets
        weights /= np.bincount(targets.ravel(), weights.ravel())[targets]
        weights *= np.bincount(targets.ravel()).clip(max=_FULL_CLASS)[targets]
        return weights / weights.sum()


class Margins(NamedTuple):
    """For each row, the decision in which its label does worst."""

    values: np.ndarray  # the label's logit less its strongest rival's
    decisions: np.ndarray
    given: np.ndarray
    rivals: np.ndarray


@dataclass(frozen=True)
class Risk:
    """
    Attributes:
        value: The error on the stand-ins.
        error: The share of training rows that the model gets wrong, with classes counted alike.
        confusions: Where the first comes from.
        margins: Those of the training rows.
        usual_lead: Of the predicted class over the runner-up, on them.
        accuracy: On the training rows.
        has_learned: Whether the model clearly beats a constant guess.
    """

    value: float = float("nan")
    error: float = float("nan")
    confusions: Confusions | None = None
    margins: Margins | None = None
    usual_lead: float = float("nan")
    accuracy: float = float("nan")
    has_learned: bool = True

    @property
    def reported(self) -> float:
        """On a rare class a constant answer has a low risk, and must not win a search by it."""
        return self.value if self.has_learned else max(self.value, self.error)

    @property
    def point(self) -> EpochMetrics:
        return EpochMetrics(self.value, self.error, False, self.accuracy)


def score(rows: Sample, stand_ins: Sample) -> Risk:
    # A blend may leave the model's domain, as by going negative before a logarithm.
    known = np.isfinite(stand_ins.logits).all(axis=(1, 2))
    if not np.isfinite(rows.logits).all() or not known.any():
        raise DivergedError
    stand_ins = Sample(*(part[known] for part in stand_ins))
    errors, margins = (
        _errors(stand_ins, scale_of(rows.logits)),
        margins_of(rows.logits, rows.targets),
    )
    is_wrong = rows.logits.argmax(axis=2) != rows.targets
    error = float(rows.even_weights[is_wrong].sum())
    accuracy = 1 - float(np.average(is_wrong.mean(axis=1), weights=rows.counts))
    runner_up, best = np.moveaxis(np.partition(rows.logits, -2, axis=2)[..., -2:], 2, 0)
    lead = float(np.median(best - runner_up))
    confusions = _confusions(errors, stand_ins.targets)
    has_learned = error <= learned_error(rows)
    return Risk(float(errors.sum()), error, confusions, margins, lead, accuracy, has_learned)


def soft_error(sample: Sample) -> float:
    return float(_errors(sample, scale_of(sample.logits)).sum())


def scale_of(logits: np.ndarray) -> float:
    """By a median, because one row with an extreme value has extreme logits too."""
    n_rivals, best = logits.shape[2] - 1, logits.max(axis=2).astype(float)
    lead = np.median(best - (logits.sum(axis=2, dtype=float) - best) / n_rivals)
    return float((_LOG_ODDS + np.log(n_rivals)) / lead) if lead > 0 else 0.0


def _errors(sample: Sample, scale: float) -> np.ndarray:
    """The weighted probability of each wrong choice."""
    wrong = special.softmax(scale * sample.logits, axis=2)
    np.put_along_axis(wrong, sample.targets[..., None], 0, axis=2)
    return wrong * sample.weights[..., None]


def _confusions(errors: np.ndarray, targets: np.ndarray) -> Confusions:
    if (n_decisions := errors.shape[1]) > 1:
        pairs, rates = np.arange(2 * n_decisions).reshape(-1, 2), errors.sum(axis=(0, 2))
    else:
        pairs, rates = _likeliest_pairs(errors[:, 0], targets[:, 0])
    worst = np.argsort(-rates, kind="stable")[:_MAX_CONFUSIONS]
    return Confusions(pairs[worst], rates[worst])


def _likeliest_pairs(errors: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Only the labels that occur get a line of the matrix, to keep it small."""
    n, n_classes = errors.shape
    present = np.union1d(labels, np.arange(min(n_classes, _LISTED_CLASSES)))
    lines = np.searchsorted(present, labels), np.arange(n)
    matrix = sparse.csr_array((np.ones(n, errors.dtype), lines), (len(present), n)) @ errors
    both = matrix[:, present]
    matrix[:, present] = np.where(present[:, None] < present, both + both.T, -1)
    count = min(_MAX_CONFUSIONS, matrix.size)
    least = max(0, np.partition(matrix.ravel(), -count)[-count])
    places = np.r_[np.flatnonzero(matrix > least), np.flatnonzero(matrix == least)[:count]]
    first, second = np.divmod(places, n_classes)
    return np.sort(np.c_[present[first], second], axis=1), matrix.ravel()[places]


def margins_of(logits: np.ndarray, targets: np.ndarray) -> Margins:
    others = logits.copy()
    np.put_along_axis(others, targets[..., None], -np.inf, axis=2)
    values = np.take_along_axis(logits, targets[..., None], axis=2)[..., 0] - others.max(axis=2)
    worst = np.arange(len(values)), values.argmin(axis=1)
    return Margins(values[worst], worst[1], targets[worst], others.argmax(axis=2)[worst])


def learned_error(rows: Sample) -> float:
    """The training error at which a model is clearly better than a constant guess."""
    chance = 1 - np.bincount(rows.targets.ravel(), rows.even_weights.ravel()).max()
    standard_error = np.sqrt(chance * (1 - chance) * np.square(rows.even_weights).sum())
    return float(max(chance - max(2 * standard_error, _LEAST_GAIN * chance), chance / 2))


def labelled(stand_ins: StandIns, logits: np.ndarray) -> Sample:
    """A stand-in on which the referee and its row's label differ is scored once against each."""
    data, opinion = stand_ins.features, stand_ins.opinion
    own, weights = data.targets(stand_ins.rows), data.represented(stand_ins.rows)
    # A model that learns from more rows than the referee may outgrow it.
    refereed, share = (opinion.answers, _REFEREE_SHARE * opinion.seen) if opinion else (own, 0)
    differs = (own != refereed).any(axis=1)
    shares = np.r_[weights * (1 - share * differs), share * weights[differs]]
    return Sample(np.r_[logits, logits[differs]], np.r_[own, refereed[differs]], shares)
