"""What one epoch's held-out predictions say about new rows."""

import functools
import math
import zlib
from collections.abc import Iterator, Mapping
from statistics import fmean, pstdev
from typing import Any, TypeAlias

import numpy as np

from keras_dbc.held_out.rows import HeldOut, Scores
from keras_dbc.held_out.suspects import WrongLabels, wrong_labels
from keras_dbc.stopping.curves import FOLDS, VALIDATION
from keras_dbc.stopping.ranking import SURE, Bootstrap
from keras_dbc.stopping.sources import REACH
from keras_dbc.tasks import Predictions
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.seeds import Seed

_RESAMPLES = 100
_MOST_RESAMPLED = 4096  # rows in each
# Folds are other models, on fewer rows, and an epoch that validation rows chose is lucky on them.
# These were chosen on the stopping benchmark's tuning runs.
_WIDENING = {FOLDS: 1.45, VALIDATION: 1.35}
_DRAWS_PER_ROW = 4  # where rows are drawn in proportion to their weights
_OTHER_SCALE = 1.5  # as a factor

Score: TypeAlias = Any
"""A metric's value. It is a float, or an array where the metric has one for each class."""

Interval = tuple[Score, Score]
Curves = Mapping[str, Mapping[int, float]]


class Estimates:
    """Gives the metrics, their intervals and their baselines.

    Args:
        held_out: The predictions.
        curves, epoch: {key: {epoch: value}} of the folds' scores, and which epoch this is.
        seed: Draws the resamples.
    """

    def __init__(self, held_out: HeldOut, seed: int, curves: Curves, epoch: int) -> None:
        self.held_out = held_out
        self._metrics = held_out.metrics
        self._seed = seed
        self._curves = curves
        self._epoch = epoch
        self._all = np.arange(len(held_out))

    def optimism(self, key: str) -> float:
        """An epoch that was chosen on these folds is lucky by what it gains on its neighbours."""
        curve = self._curves.get(key, {})
        epoch = self._epoch
        reach = min(REACH, epoch - min(curve, default=epoch), max(curve, default=epoch) - epoch)
        window = [curve.get(at, math.nan) for at in range(epoch - reach, epoch + reach + 1)]
        gain = curve.get(epoch, math.nan) - fmean(window or [math.nan])
        mode = self._metrics.mode(key)
        is_lucky = (gain > 0 and mode == "max") or (gain < 0 and mode == "min")
        return gain if is_lucky else 0.0

    def _unsteadiness(self, key: str) -> float:
        """One model's figure varies from epoch to epoch by more than the mean of k folds does."""
        curve = self._curves.get(key, {})
        window = [value for at, value in curve.items() if abs(at - self._epoch) <= REACH]
        window = [value for value in window if math.isfinite(value)]
        return math.sqrt(self.held_out.n_models) * pstdev(window or [0])

    @functools.cached_property
    def wrong_labels(self) -> WrongLabels:
        return wrong_labels(self.held_out)

    @functools.cached_property
    def metrics(self) -> Scores:
        """As they were logged, and any that the model has been compiled with since."""
        logged = self.held_out.scores
        scores = self._metrics.as_reported(next(self._resamples()))
        if scores.keys() - logged.keys():
            scores = self._metrics.as_reported(self._all)
        scores = scores | logged
        return {key: value - self.optimism(key) for key, value in scores.items()}

    @functools.cached_property
    def intervals(self) -> dict[str, Interval]:
        """NaN for a metric that only the model's own step can compute."""
        resampled = [self._metrics.as_reported(which) for which in self._resamples()]
        intervals = {}
        for key, value in self.metrics.items():
            values = np.array([scores.get(key, value * math.nan) for scores in resampled])
            intervals[key] = self._interval(key, value, values)
        return intervals

    @functools.cached_property
    def baseline(self) -> Scores:
        """Of the best constant. Where that is not known, it is of the model's mean output."""
        constants = []
        for task, predictions in self.held_out.outputs:
            best = task.constant(predictions)
            constants.append(predictions.outputs.mean(axis=0) if best is None else best)
        if not constants:
            return {}
        metrics = self._metrics.of_constants(constants)
        scores = metrics.as_reported(self._all)
        if self._loss_depends_on_batch():
            scores = {key: scores[key] for key in scores if not key.endswith("loss")}
            scores = metrics.in_batches() | scores
        return {key: value for key, value in scores.items() if np.isfinite(value).all()}

    def _loss_depends_on_batch(self) -> bool:
        """As it does if it sums its rows, pairs them or reads their order."""
        few = self._all[:64]
        twice = self._metrics.training_loss(np.tile(few, 2))
        return not math.isclose(self._metrics.training_loss(few), twice, rel_tol=1e-2)

    def accuracy(self, threshold: float | None) -> tuple[float, Interval]:
        """Whether it is a compiled metric or not. NaN for numbers."""
        if self.held_out.chosen is None:
            return math.nan, (math.nan, math.nan)
        task, predictions = self.held_out.chosen
        value = task.accuracy(predictions, threshold)
        if math.isnan(value):
            return math.nan, (math.nan, math.nan)
        key = next((key for key in self.metrics if key.endswith(("accuracy", "acc"))), "accuracy")
        value -= self.optimism(key)
        samples = (Predictions(*(part[at] for part in predictions)) for at in self._resamples())
        resampled = np.array([task.accuracy(sample, threshold) for sample in samples])
        return value, self._interval(key, value, resampled)

    @functools.cached_property
    def bootstraps(self) -> dict[str, Bootstrap]:
        """By each metric that is one number with a direction. Rows count as they do in training."""
        weights = self.held_out.row_weights

        def score(which: np.ndarray) -> Scores:
            if weights is not None:
                which = _in_proportion(which, weights[which])
            return self._metrics.plain(which)

        resampled = [score(which) for which in self._resamples()]
        bootstraps = {}
        for key, value in score(self._all).items():
            mode = self._metrics.mode(key)
            if mode and np.ndim(value) == 0:
                deviations = self._narrowing * np.array([each[key] - value for each in resampled])
                value -= self.optimism(key)
                if mode == "max":
                    bootstraps[key] = Bootstrap(1 - value, -deviations)
                else:
                    bootstraps[key] = Bootstrap(value, deviations)
        return bootstraps

    @property
    def basis(self) -> str:
        """Equal where errors compare: for the same rows, in the same groups, weighted alike."""
        held_out = self.held_out
        basis = held_out.identity
        weights = held_out.row_weights
        if weights is not None:
            levels = np.unique((weights / weights.max()).round(4).astype("float32"))
            basis += f"-{zlib.crc32(levels.tobytes())}"
        _, sizes = held_out.by_group
        group_size = 2 ** round(
            math.log2(sizes.mean())
        )  # A few near-duplicates make no difference.
        return basis if group_size == 1 else f"{basis}-groups of {group_size}"

    @functools.cached_property
    def _resample_size(self) -> int:
        row_bytes = sum(output.predictions.outputs[0].nbytes for output in self.held_out.outputs)
        fitting = BUDGET.cache * 8 // max(1, row_bytes)
        return min(len(self.held_out), _MOST_RESAMPLED, max(64, fitting))

    @property
    def _narrowing(self) -> float:
        """A resample of fewer rows varies more than all of them would."""
        return math.sqrt(self._resample_size * self.held_out.share / len(self.held_out))

    def _resamples(self) -> Iterator[np.ndarray]:
        """Of whole groups, as indices in `held_out`. All have one size, and so need one program."""
        members, sizes = self.held_out.by_group
        starts = np.cumsum(sizes) - sizes
        rng = Seed.BOOTSTRAP.rng(self._seed)
        n_drawn = math.ceil(self._resample_size / sizes.mean())
        for _ in range(_RESAMPLES):
            drawn = rng.integers(len(sizes), size=n_drawn)
            counts = sizes[drawn]
            offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
            yield np.resize(members[starts[drawn].repeat(counts) + offsets], self._resample_size)

    def _interval(self, key: str, value: Score, resampled: np.ndarray) -> Interval:
        held_out = self.held_out
        resampled = resampled[np.isfinite(resampled).reshape(len(resampled), -1).all(axis=1)]
        if not len(resampled) or (key == "loss" and not np.ptp(resampled)):
            return value * math.nan, value * math.nan
        spread = _WIDENING[held_out.source] * self._narrowing * resampled.std(axis=0)
        spread = np.hypot(spread * _change_of_scale(value, resampled), self._unsteadiness(key))
        is_share = self._metrics.mode(key) == "max" and resampled.max() <= 1
        if is_share:  # resampling shows no spread where no held-out row was wrong
            spread = np.hypot(spread, held_out.share / len(held_out))
        least = 0 if min(resampled.min(), np.min(value)) >= 0 else -np.inf
        low = np.maximum(value - SURE * spread, least)
        high = np.minimum(value + SURE * spread, 1 if is_share else np.inf)
        return (low, high) if np.ndim(value) else (float(low), float(high))


def _change_of_scale(value: Score, resampled: np.ndarray) -> float:
    """A count or a summed loss grows with its rows, of which a resample has another number."""
    typical = resampled.mean()
    if abs(typical) <= 2 * resampled.std():
        return 1.0
    ratio = abs(float(np.mean(value) / typical))
    return 1.0 if 1 / _OTHER_SCALE < ratio < _OTHER_SCALE else ratio


def _in_proportion(which: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Keras's plain metrics take no weights, so each row is repeated as its weight says."""
    n_draws = _DRAWS_PER_ROW * len(which)
    points = (np.arange(n_draws) + 0.5) * weights.sum() / n_draws
    return which[np.searchsorted(np.cumsum(weights), points).clip(max=len(which) - 1)]
