"""What one epoch's held-out predictions say about new rows."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, pstdev
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_dbc.backends.checksums import checksum
from keras_dbc.cross_validation.memory import FoldRecord
from keras_dbc.cross_validation.scoring import Scorer, Scores
from keras_dbc.data.labels import LabelReader
from keras_dbc.data.outputs import choose_output
from keras_dbc.models.directions import mode_of_metric
from keras_dbc.models.losses import output_names
from keras_dbc.models.model_options import ModelOptions
from keras_dbc.models.recipe import unpack_targets
from keras_dbc.stopping.signal import REACH
from keras_dbc.stopping.standing import SURE, Standing
from keras_dbc.tasks import Opaque, Predictions, Task
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.seeds import Seed

_RESAMPLES = 100
_MOST_RESAMPLED = 4096  # rows in each
_WIDENING = 1.45  # for another seed, and all rows trained on. It was chosen on the quick benchmark.
_DRAWS_PER_ROW = 4  # where rows are drawn in proportion to their weights

Score: TypeAlias = Any
"""A metric's value. It is a float, or an array where the metric has one for each class."""

Interval = tuple[Score, Score]


class Estimates:
    """Gives the metrics, their intervals and their baselines for one epoch of a model's folds.

    Args:
        model, record, epoch: Whose predictions.
        options: How to read the model's output.
        seed: Draws the resamples.
    """

    def __init__(
        self, model: keras.Model, record: FoldRecord, epoch: int, options: ModelOptions, seed: int
    ) -> None:
        self.record = record
        self.held_out = record.moments[epoch].held_out
        self._model = model
        self._epoch = epoch
        self._options = options
        self._seed = seed
        self._scorer = Scorer(model, record.targets, self.held_out.layout)

    # Each output's predictions

    def _leaf_of(self, output: int | str | None) -> int:
        layout = self.held_out.layout
        leaves = layout.outputs_in(range(layout.n_outputs))
        return choose_output(leaves, output, output_names(self._model), "The model's output")

    def of_output(self, output: int | str | None) -> tuple[Task, Predictions]:
        held_out = self.held_out
        names = output_names(self._model)
        y, weights = unpack_targets(self.record.targets, keras.tree.flatten(self.record.targets))
        y = choose_output(y, output, names, "y")[held_out.rows]
        is_used = self.record.is_used[held_out.rows].astype(float)
        if weights is None:
            weights = is_used
        else:
            weights = choose_output(weights, output, names, "sample_weight")[held_out.rows]
            weights = _times(weights, is_used)
        leaf = self._leaf_of(output)
        mask, _ = held_out.layout.attached_in(held_out.predicted)[leaf]
        if mask is not None:
            weights = _times(weights, mask)
        options = replace(self._options, output=output, threshold=None)
        outputs = held_out.predicted[leaf]
        reader = LabelReader(options.label_format(self._model))
        labels, _ = reader.read(y, None, len(y))
        task = reader.task(labels)
        if not task.fits_output(outputs.shape[1:], reader.width):
            task = Opaque("The output has another shape.")
        return task, Predictions(y, outputs, weights)

    @functools.cached_property
    def chosen(self) -> tuple[Task, Predictions] | None:
        """None for opaque targets, or several outputs of which the user has named none."""
        if isinstance(self.record.task, Opaque):
            return None
        if self._options.output is None and self.held_out.layout.n_outputs > 1:
            return None
        return self.of_output(self._options.output)

    def own_outputs(self) -> np.ndarray | None:
        own = self.record.own
        return None if own is None else own.predicted[self._leaf_of(self._options.output)]

    def by_row(self) -> Nested:
        """The outputs in the rows' order, with NaN for a row that was never held out."""
        held_out = self.held_out
        if held_out.share < 1:
            return None
        counts = np.bincount(held_out.rows, minlength=len(self.record.is_used))

        def averaged(outputs: np.ndarray) -> np.ndarray:
            sums = np.zeros((len(counts), *outputs.shape[1:]))
            np.add.at(sums, held_out.rows, outputs)
            return (sums.T / np.where(counts, counts, np.nan)).T.astype(outputs.dtype)

        return keras.tree.map_structure(averaged, held_out.outputs)

    # The figures

    def _score(self, which: np.ndarray | slice) -> Scores:
        return self._scorer([self.held_out.part(which)])

    def optimism(self, key: str) -> float:
        """An epoch that was chosen on these folds is lucky by what it gains on its neighbours."""
        curve = self.record.curves.get(key, {})
        epoch = self._epoch
        reach = min(REACH, epoch - min(curve, default=epoch), max(curve, default=epoch) - epoch)
        window = [curve.get(at, math.nan) for at in range(epoch - reach, epoch + reach + 1)]
        gain = curve.get(epoch, math.nan) - fmean(window or [math.nan])
        mode = mode_of_metric(key, self._model)
        is_lucky = (gain > 0 and mode == "max") or (gain < 0 and mode == "min")
        return gain if is_lucky else 0.0

    def _unsteadiness(self, key: str) -> float:
        """One model's figure varies from epoch to epoch by more than the mean of k folds does."""
        curve = self.record.curves.get(key, {})
        window = [value for at, value in curve.items() if abs(at - self._epoch) <= REACH]
        window = [value for value in window if math.isfinite(value)]
        return math.sqrt(len(self.record.splits.folds)) * pstdev(window or [0])

    @functools.cached_property
    def metrics(self) -> Scores:
        """The model may have been compiled with other metrics since."""
        scores = self._score(slice(None)) if self.held_out.share == 1 else self.held_out.scores
        return {key: value - self.optimism(key) for key, value in scores.items()}

    @functools.cached_property
    def intervals(self) -> dict[str, Interval]:
        resampled = [self._score(which) for which in self._resamples()]
        return {
            key: self._interval(key, value, np.array([scores[key] for scores in resampled]))
            for key, value in self.metrics.items()
        }

    @functools.cached_property
    def baseline(self) -> Scores:
        """It is empty if the best constant is not known for every output."""
        if isinstance(self.record.task, Opaque):
            return {}
        held_out = self.held_out
        layout = held_out.layout
        predicted = list(held_out.predicted)
        attached = layout.attached_in(range(len(predicted)))
        for output in range(layout.n_outputs):
            task, predictions = self.of_output(output)
            constant = task.constant(predictions)
            if constant is None:
                return {}
            leaf = self._leaf_of(output)
            predicted[leaf] = np.zeros_like(predicted[leaf])
            predicted[leaf][:] = constant
            _, logits = attached[leaf]
            if logits is not None:
                predicted[logits] = np.zeros_like(predicted[logits])
                predicted[logits][:] = _logits_of(predicted[leaf], predictions.outputs)
        predicted[-1] = np.zeros_like(predicted[-1])  # it has no penalty
        return self._scorer([(held_out.rows, predicted)])

    def accuracy(self) -> tuple[float, Interval]:
        """Weighted as in the loss, whether it is a compiled metric or not. NaN for numbers."""
        if self.chosen is None:
            return math.nan, (math.nan, math.nan)
        task, predictions = self.chosen
        threshold = self._options.threshold
        value = task.accuracy(predictions, threshold)
        if math.isnan(value):
            return math.nan, (math.nan, math.nan)
        key = next((key for key in self.metrics if key.endswith(("accuracy", "acc"))), "accuracy")
        value -= self.optimism(key)
        samples = (Predictions(*(part[at] for part in predictions)) for at in self._resamples())
        resampled = np.array([task.accuracy(sample, threshold) for sample in samples])
        return value, self._interval(key, value, resampled)

    def standings(self) -> dict[str, Standing]:
        """By each metric that is one number with a direction. Rows count as they do in the loss."""
        held_out = self.held_out
        weights = self._row_weights()
        targets = self.record.targets if weights is None else self.record.targets[:1]
        scorer = self._scorer if weights is None else Scorer(self._model, targets, held_out.layout)
        predicted = [*held_out.predicted[:-1], np.zeros_like(held_out.predicted[-1])]

        def score(which: np.ndarray) -> Scores:
            which = which if weights is None else _in_proportion(which, weights[which])
            return scorer([(held_out.rows[which], [leaf[which] for leaf in predicted])])

        whole = score(np.arange(len(held_out.rows)))
        resampled = [score(which) for which in self._resamples()]
        standings = {}
        for key, value in whole.items():
            mode = mode_of_metric(key, self._model)
            if mode and np.ndim(value) == 0:
                deviations = self._narrowing * np.array([each[key] - value for each in resampled])
                value -= self.optimism(key)
                if mode == "max":
                    standings[key] = Standing(1 - value, -deviations)
                else:
                    standings[key] = Standing(value, deviations)
        return standings

    @property
    def basis(self) -> str:
        """Equal where standings compare: for the same rows, with the same weights."""
        weights = self._row_weights()
        if weights is None:
            return self.record.identity
        return f"{self.record.identity}-{checksum([np.unique(weights / weights.max()).round(4)])}"

    def _row_weights(self) -> np.ndarray | None:
        """None unless each row has one weight, and those differ."""
        _, *weights = self.record.targets
        if not weights or not isinstance(weights[0], np.ndarray) or weights[0][0].size > 1:
            return None
        by_row = weights[0].ravel()[self.held_out.rows]
        return by_row if np.ptp(by_row) else None

    # Resampling

    @functools.cached_property
    def _resample_size(self) -> int:
        held_out = self.held_out
        fitting = BUDGET.cache * 8 // sum(leaf[0].nbytes for leaf in held_out.predicted)
        return min(len(held_out.rows), _MOST_RESAMPLED, max(64, fitting))

    @property
    def _narrowing(self) -> float:
        """A resample of fewer rows varies more than all of them would."""
        return math.sqrt(self._resample_size * self.held_out.share / len(self.held_out.rows))

    def _resamples(self) -> Iterator[np.ndarray]:
        """Of whole groups, as places in `held_out`. All have one size, and so need one program."""
        rows = self.held_out.rows
        by_content = np.argsort(np.argsort(self.record.by_content)[rows], kind="stable")
        groups = self.record.splits.groups[rows[by_content]]
        _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
        groups = first.argsort().argsort()[groups]  # numbered as they occur, for any row order
        members = by_content[np.argsort(groups, kind="stable")]
        sizes = np.bincount(groups)
        starts = np.cumsum(sizes) - sizes
        rng = Seed.BOOTSTRAP.rng(self._seed)
        n_drawn = math.ceil(self._resample_size / sizes.mean())
        for _ in range(_RESAMPLES):
            drawn = rng.integers(len(sizes), size=n_drawn)
            counts = sizes[drawn]
            offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
            yield np.resize(members[starts[drawn].repeat(counts) + offsets], self._resample_size)

    def _interval(self, key: str, value: Score, resampled: np.ndarray) -> Interval:
        spread = _WIDENING * self._narrowing * resampled.std(axis=0)
        spread = np.hypot(spread, self._unsteadiness(key))
        is_share = mode_of_metric(key, self._model) == "max" and resampled.max() <= 1
        if is_share:  # resampling shows no spread where no held-out row was wrong
            spread = np.hypot(spread, self.held_out.share / len(self.held_out.rows))
        least = 0 if resampled.min() >= 0 else -np.inf
        low = np.maximum(value - SURE * spread, least)
        high = np.minimum(value + SURE * spread, 1 if is_share else np.inf)
        return (low, high) if np.ndim(value) else (float(low), float(high))


def _times(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Their first axes agree."""
    return (first.T * second.T).T


def _logits_of(constant: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Of a softmax if the model's `outputs` sum to 1, and else of a sigmoid."""
    is_softmax = outputs.shape[-1] > 1 and np.allclose(outputs.sum(axis=-1), 1, atol=0.01)
    return np.log(constant) if is_softmax else np.log(constant / (1 - constant))


def _in_proportion(which: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Keras's plain metrics take no weights, so each row is repeated as its weight says."""
    n_draws = _DRAWS_PER_ROW * len(which)
    points = (np.arange(n_draws) + 0.5) * weights.sum() / n_draws
    return which[np.searchsorted(np.cumsum(weights), points).clip(max=len(which) - 1)]
