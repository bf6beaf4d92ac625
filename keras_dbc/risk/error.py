"""Risk: the model's error on the stand-ins.

Errors are soft, 1 − p(label), which makes their curves far smoother than counts would be. The
logits are first scaled to a fixed confidence, so that growing confidence alone changes nothing.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from keras_dbc.held_out.confusions import confusions_of
from keras_dbc.risk.stand_ins.base import StandIns
from keras_dbc.stopping.curves import Confusions, EpochMetrics
from keras_dbc.utils.errors import DivergedError

# This is the version of risk's definition.
FORMULA = 3
# On a typical training row, the predicted class gets these log odds against all others together.
_LOG_ODDS = 8.0
# The referee decides this share of a blend's label, if it has learned from every row.
_REFEREE_SHARE = 0.6
# A model has learned only once it beats a constant guess by this share of that guess's error.
_MIN_GAIN = 0.05
# A class with fewer rows than this counts for less than the others in the training error.
_FULL_CLASS_ROWS = 20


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
            weights /= self._class_totals(weights)
        return weights / weights.sum()

    @property
    def even_weights(self) -> np.ndarray:
        """`weights`, with the same total for each class that is more than a few stray labels."""
        weights = self.weights
        weights /= self._class_totals(weights)
        class_sizes = np.bincount(self.targets.ravel())
        weights *= class_sizes.clip(max=_FULL_CLASS_ROWS)[self.targets]
        return weights / weights.sum()

    def _class_totals(self, weights: np.ndarray) -> np.ndarray:
        """For each target, the total weight of the targets that are equal to it."""
        return np.bincount(self.targets.ravel(), weights.ravel())[self.targets]


@dataclass(frozen=True)
class Risk:
    """One measurement of risk. The defaults stand for one that failed.

    Attributes:
        value: The error on the stand-ins.
        error: The share of training rows that the model gets wrong, with classes counted alike.
        confusions: The pairs of classes that `value` comes from.
        accuracy: The accuracy on the training rows.
        has_learned: Whether the model clearly beats a constant guess.
    """

    value: float = math.nan
    error: float = math.nan
    confusions: Confusions | None = None
    accuracy: float = math.nan
    has_learned: bool = True

    @property
    def reported(self) -> float:
        """The value to log.

        Where one class is rare, a constant guess has a low risk, and must not win a search by it.
        """
        return self.value if self.has_learned else max(self.value, self.error)

    @property
    def point(self) -> EpochMetrics:
        """What a run's history keeps of it."""
        return EpochMetrics(self.value, self.error, has_diverged=False, accuracy=self.accuracy)


def score(rows: Sample, stand_ins: Sample) -> Risk:
    """Risk, from a model's logits at training rows and at stand-ins."""
    # A blend may leave the model's domain, as by going negative before a logarithm.
    is_known = np.isfinite(stand_ins.logits).all(axis=(1, 2))
    if not np.isfinite(rows.logits).all() or not is_known.any():
        raise DivergedError
    stand_ins = Sample(*(field[is_known] for field in stand_ins))
    errors = _soft_errors(stand_ins, scale_of(rows.logits))

    is_wrong = rows.logits.argmax(axis=2) != rows.targets
    training_error = float(rows.even_weights[is_wrong].sum())
    return Risk(
        value=float(errors.sum()),
        error=training_error,
        confusions=confusions_of(errors, stand_ins.targets),
        accuracy=1 - float(np.average(is_wrong.mean(axis=1), weights=rows.counts)),
        has_learned=training_error <= learned_error(rows),
    )


def scale_of(logits: np.ndarray) -> float:
    """The factor that gives these logits a fixed confidence.

    It goes by a median, because one row with an extreme value has extreme logits too.
    """
    n_rivals = logits.shape[2] - 1
    best = logits.max(axis=2).astype(float)
    mean_rival = (logits.sum(axis=2, dtype=float) - best) / n_rivals
    lead = np.median(best - mean_rival)
    return float((_LOG_ODDS + np.log(n_rivals)) / lead) if lead > 0 else 0.0


def _soft_errors(sample: Sample, scale: float) -> np.ndarray:
    """The weighted probability of each wrong choice."""
    probabilities = special.softmax(scale * sample.logits, axis=2)
    np.put_along_axis(probabilities, sample.targets[..., None], 0, axis=2)
    return probabilities * sample.weights[..., None]


def learned_error(rows: Sample) -> float:
    """The training error at which a model is clearly better than a constant guess."""
    weights = rows.even_weights
    chance = 1 - np.bincount(rows.targets.ravel(), weights.ravel()).max()
    standard_error = np.sqrt(chance * (1 - chance) * np.square(weights).sum())
    clear_gain = max(2 * standard_error, _MIN_GAIN * chance)
    return float(max(chance - clear_gain, chance / 2))


def labelled(stand_ins: StandIns, logits: np.ndarray) -> Sample:
    """The stand-ins' logits, with their labels and weights.

    Where the referee disagrees with a row's label, its stand-in is scored once against each.
    """
    own_labels = stand_ins.features.targets(stand_ins.rows)
    weights = stand_ins.features.represented(stand_ins.rows)
    referee_labels = own_labels
    referee_share = 0.0
    if stand_ins.opinion is not None:
        referee_labels = stand_ins.opinion.answers
        # A model that learns from more rows than the referee may outgrow it.
        referee_share = _REFEREE_SHARE * stand_ins.opinion.seen
    differs = (own_labels != referee_labels).any(axis=1)
    own_shares = np.where(differs, 1 - referee_share, 1.0)
    return Sample(
        logits=np.concatenate([logits, logits[differs]]),
        targets=np.concatenate([own_labels, referee_labels[differs]]),
        counts=np.concatenate([weights * own_shares, referee_share * weights[differs]]),
    )
