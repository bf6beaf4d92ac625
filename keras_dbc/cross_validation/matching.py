"""Finds the epochs at which new folds fit their training rows as well as a trained model does."""

from typing import NamedTuple

import numpy as np

from keras_dbc.cross_validation.class_balance import Balance, balance_of
from keras_dbc.cross_validation.error import fold_error, sample_of
from keras_dbc.cross_validation.fold_models import FoldModels
from keras_dbc.cross_validation.memory import FoldState
from keras_dbc.models.features import Features
from keras_dbc.risk.error import Sample
from keras_dbc.utils.seeds import Seed

# The folds' error may be this much above the model's.
_ERROR_SLACK = 0.03
# If the epochs run out, this share of the fall in the loss may be left to make.
_NEAR_ENOUGH = 0.05


class _TrainingFit(NamedTuple):
    """Each fold's, on a sample of its training rows.

    The loss alone would not do, as an overconfident classifier's can be above that of new weights.
    """

    losses: np.ndarray
    errors: np.ndarray  # Confidence does not change these. They are zero for a task with no risk.


class EpochMatcher:
    """Holds each fold's weights from its best epoch so far.

    That is mostly the latest. Under batch normalisation, though, the loss may leap from epoch to
    epoch, and the folds are then never all at once as good as a model that was stopped well.

    Args:
        features: The model.
        models: They have the model's weights, and are given `new_state`.
        probes: From `draw_probes`.
    """

    def __init__(
        self, features: Features, models: FoldModels, new_state: FoldState, probes: np.ndarray
    ) -> None:
        self._features = features
        self._models = models
        self._probes = probes
        self._goal = self._measure()
        self._goal_balance = self._measure_balance()
        models.load(new_state)
        self._first = self._measure()
        self._best = self._first
        self.state = models.weights_as_ended()

    def _measure(self) -> _TrainingFit:
        models = self._models
        n_folds, n_probes = self._probes.shape
        fit = _TrainingFit(np.zeros(n_folds), np.zeros(n_folds))
        for fold, part in models.predict_by_fold(self._probes):
            share = len(part.rows) / n_probes
            fit.losses[fold] += share * part.scores["loss"]
            if models.rows.data.task.has_risk:
                error = fold_error(self._features, models.rows, part).error
                fit.errors[fold] += share * error
        return fit

    def _measure_balance(self) -> Balance:
        rows = self._models.rows
        if not rows.data.task.has_one_class:
            return Balance()
        parts = self._models.predict_by_fold(self._probes)
        samples = [sample_of(self._features, rows, part) for _, part in parts]
        return balance_of(Sample(*map(np.concatenate, zip(*samples, strict=True))))

    def favours_like_classes(self) -> bool:
        """Whether the folds, with the weights that they have now, lean as the model does."""
        return self._goal_balance.is_like(self._measure_balance())

    def _excess_errors(self, fit: _TrainingFit) -> np.ndarray:
        return fit.errors - self._goal.errors - _ERROR_SLACK

    def note_epoch(self) -> None:
        """The error decides until it is low enough, and the loss from then on."""
        fit = self._measure()
        excess = self._excess_errors(fit).clip(min=0)
        best_excess = self._excess_errors(self._best).clip(min=0)
        has_lower_loss = fit.losses < self._best.losses
        is_better = np.where(excess == best_excess, has_lower_loss, excess < best_excess)
        self._best = _TrainingFit(
            losses=np.where(is_better, fit.losses, self._best.losses),
            errors=np.where(is_better, fit.errors, self._best.errors),
        )
        latest = self._models.weights_as_ended().weights
        for place, held in self.state.weights.items():
            by_fold = is_better.reshape(-1, *[1] * (held.ndim - 1))
            self.state.weights[place] = np.where(by_fold, latest[place], held)

    def _is_within(self, loss_slack: float) -> bool:
        excess_loss = np.mean(self._best.losses - self._goal.losses) - loss_slack
        return bool(excess_loss <= 0 and self._excess_errors(self._best).mean() <= 0)

    @property
    def is_matched(self) -> bool:
        return self._is_within(0)

    @property
    def is_nearly_matched(self) -> bool:
        fall = abs(np.mean(self._first.losses - self._goal.losses))
        return self._is_within(_NEAR_ENOUGH * float(fall))


def draw_probes(models: FoldModels, n_trained_rows: int, seed: int) -> np.ndarray:
    """(k, n) of each fold's training rows, among the first ones, on which the model trained too."""
    folds = models.splits.folds
    is_shared = models.rows.is_used.copy()
    is_shared[n_trained_rows:] = False
    rng = Seed.PROBES.rng(seed)
    n_probes = max(len(fold.held_out) for fold in folds)
    shared_rows = [fold.train[is_shared[fold.train]] for fold in folds]
    return np.stack([np.resize(rng.permutation(rows), n_probes) for rows in shared_rows])
