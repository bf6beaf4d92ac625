"""The k copies of a model: one epoch of them, and their held-out predictions."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.folds.memory import FoldPredictions, FoldRecord, FoldState
from keras_dbc.folds.rows import Rows
from keras_dbc.folds.splits import Splits
from keras_dbc.models.features import Features
from keras_dbc.models.fixed_part import TrainedPart
from keras_dbc.models.recipe import ModelRecipe
from keras_dbc.models.scoring import Predicted, Scorer
from keras_dbc.utils.budget import BUDGET, Chunks
from keras_dbc.utils.errors import DivergedError
from keras_dbc.utils.seeds import Seed


class Schedule(NamedTuple):
    """How the fit goes through its rows."""

    n_steps: int  # in an epoch
    batch_size: int
    shuffle: bool = True


class _Predicted(NamedTuple):
    places: np.ndarray  # among the rows of all folds, one fold after another
    rows: np.ndarray
    predicted: list[np.ndarray]

    def take(self, which: np.ndarray) -> "_Predicted":
        leaves = [leaf[which] for leaf in self.predicted]
        return _Predicted(self.places[which], self.rows[which], leaves)


def _in_order(parts: list[_Predicted]) -> _Predicted:
    whole = keras.tree.map_structure(lambda *leaves: np.concatenate(leaves), *parts)
    return whole.take(np.argsort(whole.places))


class FoldModels:
    """They start from the model's present weights and optimizer.

    Args:
        features: The model.
        trained: The part of it that is copied, or None for all of it.
        rows, splits, schedule: What it trains on, and how.
        seed: Draws the batches.
    """

    def __init__(
        self,
        features: Features,
        trained: TrainedPart | None,
        rows: Rows,
        splits: Splits,
        schedule: Schedule,
        seed: int,
    ) -> None:
        self.rows = rows
        self.splits = splits
        self.schedule = schedule
        self._seed = seed
        caller = features.caller
        targets = caller.as_in_fit(keras.tree.flatten(rows.targets))
        example = [*caller.as_in_fit(rows.data.take(rows.places[:2])), *(t[:2] for t in targets)]
        self.recipe = ModelRecipe(caller, trained, rows.targets, example)
        # Of equal rows, only the first has its features computed.
        inputs = caller.as_in_fit(features.inputs_of(trained, rows.twins))
        self._copies = backends.copies_of(self.recipe, len(splits.folds), [*inputs, *targets])
        scored = caller.as_in_fit(keras.tree.flatten(rows.scored_targets))
        self._targets = keras.tree.pack_sequence_as(rows.scored_targets, scored)
        self._scorer = Scorer(caller.model)
        fitting_rows = BUDGET.step // (4 * features.classifier.values_per_row)
        longest = max(len(fold.held_out) for fold in splits.folds)
        n_calls = math.ceil(longest / max(schedule.batch_size, fitting_rows))
        self._prediction_rows = Chunks(math.ceil(longest / n_calls))
        self._copies.prepare(self.batches(0))

    def batches(self, epoch: int) -> np.ndarray:
        """(k, steps, size) rows.

        A fold takes as many steps as the fit, in smaller batches, so that schedules agree. Batches
        have one size, so the last is filled up with the epoch's first rows.
        """
        n_steps, batch_size, shuffle = self.schedule
        share = min(1, n_steps * batch_size / len(self.rows))
        size = math.ceil(share * max(len(fold.train) for fold in self.splits.folds) / n_steps)
        rng = Seed.FOLD_BATCHES.rng(self._seed, epoch)
        orders = [
            rng.permutation(fold.train) if shuffle else np.sort(fold.train)
            for fold in self.splits.folds
        ]
        return np.stack([np.resize(order, (n_steps, size)) for order in orders])

    def train_epoch(self, epoch: int, rates: np.ndarray | float) -> None:
        """`rates` has the rate that `fit` used in each step. A schedule takes its place."""
        rates = np.full(self.schedule.n_steps, rates, "float32")
        seed = int(Seed.FOLD_BATCHES.rng(self._seed, epoch, 1).integers(2**31))
        self._copies.train(self.batches(epoch), rates, seed)

    def _scored(self, part: _Predicted) -> Predicted:
        targets = keras.tree.map_structure(lambda leaf: leaf[part.rows], self._targets)
        return Predicted(targets, part.predicted, self.recipe.layout)

    def predict(self) -> FoldPredictions:
        """Each fold's predictions for its held-out rows, had the fit ended now."""
        rows = [fold.held_out for fold in self.splits.folds]
        n_rows = sum(map(len, rows))
        parts = self._predict_in_parts(rows)
        first = next(parts)
        n_bytes = n_rows * sum(leaf[0].nbytes for leaf in first.predicted)
        stride = math.ceil(n_bytes / BUDGET.predictions)
        parts = itertools.chain([first], parts)
        if stride == 1:
            kept = _in_order(list(parts))
            scores = self._scorer([self._scored(kept)])
        else:
            samples: list[_Predicted] = []

            def sampled(part: _Predicted) -> Predicted:
                samples.append(part.take(part.places % stride == 0))
                return self._scored(part)

            scores = self._scorer(map(sampled, parts))
            kept = _in_order(samples)
        share = len(kept.rows) / n_rows
        return FoldPredictions(kept.rows, kept.predicted, self.recipe.layout, share, scores)

    def _predict_in_parts(self, rows: list[np.ndarray]) -> Iterator[_Predicted]:
        """All parts have one shape on the device, so that they need one program."""
        sizes = np.array([len(own) for own in rows])
        length = self._prediction_rows.size * math.ceil(sizes.max() / self._prediction_rows.size)
        padded = np.stack([np.resize(own, length) for own in rows])
        is_real = np.arange(length) < sizes[:, None]
        places = np.cumsum(is_real).reshape(is_real.shape) - 1

        def predict(part: slice) -> _Predicted:
            real = is_real[:, part]
            predicted = [leaf[real] for leaf in self._copies.predict(padded[:, part])]
            outputs = predicted[: self.recipe.layout.n_outputs]
            if not all(np.isfinite(output).all() for output in outputs):
                raise DivergedError
            return _Predicted(places[:, part][real], padded[:, part][real], predicted)

        return (part for part in self._prediction_rows.map(predict, length) if len(part.rows))

    def weights_as_ended(self) -> FoldState:
        recipe = self.recipe
        pairs = zip(recipe.places, recipe.as_ended, strict=False)
        return FoldState({place: self._copies.read(index) for place, index in pairs}, [])

    def state(self) -> FoldState:
        recipe = self.recipe
        values = [self._copies.read(index) for index in range(len(recipe.variables))]
        return FoldState(dict(zip(recipe.places, values, strict=False)), values[recipe.n_weights :])

    def load(self, state: FoldState) -> None:
        """A weight that `state` lacks was frozen, so it keeps the model's value."""
        for index, place in enumerate(self.recipe.places):
            if place in state.weights:
                for written in {index, self.recipe.as_ended[index]}:
                    self._copies.write(written, state.weights[place])
        for index, values in enumerate(state.optimizer, self.recipe.n_weights):
            self._copies.write(index, values)

    def record(self) -> FoldRecord:
        """With no epoch yet."""
        rows = self.rows
        return FoldRecord(
            rows.identity,
            rows.by_content,
            self._targets,
            rows.is_used,
            rows.inputs,
            rows.places,
            self.splits,
            rows.data.task,
            rows.class_weight,
        )
