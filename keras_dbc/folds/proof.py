"""Whether a faster way to train the folds reproduces the model's own step."""

import math

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.copies import Copies, Steps, Way
from keras_dbc.folds.own_steps import OwnSteps
from keras_dbc.utils.convert import to_numpy

_OWN_SHARE = 0.4  # of the batch. With so few, any effect of the rest is plain to see.
_TOLERANCE = 1e-3  # of a value's change
_HALF_PRECISION_TOLERANCE = 0.05
# A gradient that should be zero is rounding error, which Adam scales up to a whole step.
_AGREEING_SHARE = 0.8
_READ_VALUES = 256  # of each variable on an accelerator

_Values = list[np.ndarray]
"""Those of the trainable weights, of the model's other variables, and of the optimizer's."""


def trial_of(steps: Steps, batch: np.ndarray) -> Steps:
    """One step on a part of a batch. Only the last copy needs to take it."""
    n_copies, _, size = steps.rows.shape
    rows = np.tile(np.resize(batch, size), (n_copies, 1, 1))
    counts = np.zeros((n_copies, 1), steps.counts.dtype)
    counts[-1] = np.clip(round(_OWN_SHARE * size), min(2, size - 1) or 1, size)
    return Steps(rows, counts, steps.widths)


class Proof:
    """It leaves the copies as they were."""

    def __init__(self, recipe: OwnSteps, copies: Copies, on_accelerator: bool) -> None:
        self._copies = copies
        self._on_accelerator = on_accelerator
        self._n_variables = len(recipe.variables)
        trainable = set(map(id, recipe.model.trainable_variables))
        own = range(len(recipe.indices))
        self._groups = [
            [index for index in own if id(recipe.variables[index]) in trainable],
            [index for index in own if id(recipe.variables[index]) not in trainable],
            list(range(len(recipe.indices), recipe.n_lasting)),
        ]
        layers = keras_internals.all_layers(recipe.model)
        is_half = any("16" in layer.compute_dtype for layer in layers)
        self._tolerance = _HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE

    def holds(self, way: Way, trial: Steps, may_mix_rows: bool) -> bool:
        """Its step must equal the plain one. With `may_mix_rows`, the filling is changed too."""
        saved = [self._copies.read(index) for index in range(self._n_variables)]
        before = self._values()

        def after(way: Way, steps: Steps) -> _Values:
            try:
                way.train(steps)
                return self._values()
            finally:
                for index, values in enumerate(saved):
                    self._copies.write(index, values)

        other_rows = trial.rows.copy()
        other_rows[:, :, trial.counts.max() :] = trial.rows[:, :, :1]
        with self._copies.same_noise():
            fast = after(way, trial)
            if not self._agree(before, fast, after(self._copies.ways[-1], trial)):
                return False
            if not may_mix_rows:
                return True
            otherwise_filled = after(way, trial._replace(rows=other_rows))
        if self._on_accelerator:  # It may add up in any order.
            return self._agree(before, fast, otherwise_filled)
        pairs = zip(fast, otherwise_filled, strict=True)
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)

    def _values(self) -> _Values:
        return [
            np.concatenate([np.zeros(0, "float32"), *map(self._of_last_copy, group)])
            for group in self._groups
        ]

    def _of_last_copy(self, index: int) -> np.ndarray:
        values: Tensor = self._copies.read(index)[-1]
        if self._on_accelerator:
            values = keras.ops.ravel(values)[:: math.ceil(math.prod(values.shape) / _READ_VALUES)]
        return to_numpy(values).ravel().astype("float32", copy=False)

    def _agree(self, before: _Values, found: _Values, expected: _Values) -> bool:
        for old, own, right in zip(before, found, expected, strict=True):
            allowed = self._tolerance * np.abs(right - old) + 5e-7 * np.abs(right)
            is_wrong = (np.abs(own - right) > allowed) | (np.isnan(own) != np.isnan(right))
            n_moved = np.count_nonzero((own != old) | (right != old))
            if np.count_nonzero(is_wrong) > (1 - _AGREEING_SHARE) * n_moved:
                return False
        return True
