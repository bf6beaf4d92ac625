"""PyTorch: the model's own step is recorded, so that it can be repeated without Keras's Python.

The fastest way runs the recording on all copies at once, which needs full batches under a mask.
The next has a recording for each shape of batch. The plain way calls the step itself.
"""

import contextlib
import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence

import keras
import numpy as np
import torch

from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.backends.copies import Batch, Copies, Recipe, Steps, Way, Widths, cut
from keras_dbc.backends.torch_modes import own_modes
from keras_dbc.backends.torch_recording import (
    Function,
    OwnWritesOnly,
    Recording,
    SameNoise,
    of_all_copies,
    seed_generators,
)
from keras_dbc.utils.budget import BUDGET, Pace
from keras_dbc.utils.failures import attempt, tolerating

_MOST_RECORDINGS = 128


class BackendCopies(Copies):
    def __init__(self, recipe: Recipe, n_copies: int) -> None:
        super().__init__(recipe, n_copies)
        self._originals = [_tensor_of(variable) for variable in recipe.variables]
        self._device = self._originals[0].device
        self._state = [torch.stack([tensor.detach()] * n_copies) for tensor in self._originals]
        self._by_copy = [[tensor[copy] for tensor in self._state] for copy in range(n_copies)]
        self._table: Tensors = []
        self._recordings: dict[Hashable, Recording] = {}
        self._may_draw = True  # until a recording of all copies shows otherwise
        self._replays_tests = True
        self._has_tested = False
        self.ways = [Way(self._train_by_shape, Pace.REPLAYED), Way(self._train_plain, Pace.EAGER)]
        if not recipe.has_own_step:
            self.ways.insert(0, Way(self._train_masked, Pace.LOOP))

    def set_table(self, table: Sequence[np.ndarray]) -> None:
        self._table = [torch.tensor(leaf.copy(), device=self._device) for leaf in table]

    def read(self, index: int) -> Tensors:
        return self._state[index].clone()

    def write(self, index: int, values: Tensors | np.ndarray) -> None:
        self._state[index].copy_(values if torch.is_tensor(values) else torch.tensor(values))

    def forget(self) -> None:
        self._recordings = {}
        self._may_draw = True

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        devices = [self._device] if self._device.type == "cuda" else []
        with torch.random.fork_rng(devices), torch.no_grad():
            seed_generators(seed)
            yield

    def same_noise(self) -> contextlib.AbstractContextManager[object]:
        return SameNoise() if self._may_draw else contextlib.nullcontext()

    def prepare(self, steps: Steps, tests: Iterable[Batch]) -> None:
        """A step on a spare state shows whether it would change anything of the user's."""
        n_values = steps.rows.size * sum(leaf[0].numel() for leaf in self._table)
        if 4 * n_values > BUDGET.step:  # All copies at once would take memory, and save no time.
            self.ways = [way for way in self.ways if way.pace is not Pace.LOOP]
        inputs = [*_clones(self._by_copy[0]), *self._batch(*steps.of_copy(-1)[0])]
        with self._recipe.attributes(), OwnWritesOnly(inputs):
            self._train_step(inputs)

    def _batch(self, rows: np.ndarray, widths: Widths) -> Tensors:
        indices = torch.as_tensor(rows, device=self._device)
        batch = cut([leaf.index_select(0, indices) for leaf in self._table], widths)
        return [leaf.contiguous() for leaf in batch]

    @contextlib.contextmanager
    def _in_the_model(self, state: Tensors, is_training: bool) -> Iterator[None]:
        """Whatever reads or writes one of the model's tensors gets the copy's memory instead."""
        saved = [(tensor.data, tensor.grad) for tensor in self._originals]
        try:
            for tensor, value in zip(self._originals, state, strict=True):
                tensor.grad = None
                tensor.data = value
            with own_modes(self._recipe.model, is_training), torch.set_grad_enabled(is_training):
                yield
        finally:
            for tensor, (data, gradient) in zip(self._originals, saved, strict=True):
                tensor.data = data
                tensor.grad = gradient

    def _train_step(self, inputs: Tensors, count: Tensor | None = None) -> Tensors:
        """It takes a state, which it changes, and then a batch."""
        recipe = self._recipe
        with self._in_the_model(inputs[: len(self._state)], is_training=True):
            recipe.train(recipe.model.train_step, inputs[len(self._state) :], count)
        return []

    def _test_step(self, inputs: Tensors) -> Tensors:
        with self._in_the_model(inputs[: len(self._state)], is_training=False):
            return self._test_in_the_model(inputs[len(self._state) :])

    def _test_in_the_model(self, batch: Tensors) -> Tensors:
        recipe = self._recipe
        return recipe.test(lambda data: recipe.final_logs(recipe.model.test_step(data)), batch)

    def _recording(self, function: Function, inputs: Tensors) -> Function:
        """Recording draws no number from the generators that the copies train with."""
        key = function, *(tensor.shape for tensor in inputs[len(self._state) :])
        if key not in self._recordings:
            if len(self._recordings) >= _MOST_RECORDINGS:
                return function
            with self.seeded(0):
                self._recordings[key] = Recording(function, _clones(inputs))
        return self._recordings[key]

    def _train_plain(self, steps: Steps) -> None:
        recipe = self._recipe
        for copy, state in enumerate(self._by_copy):
            batches = steps.of_copy(copy)
            if not batches:
                continue
            with recipe.attributes(), self._in_the_model(state, is_training=True):
                for batch in batches:
                    with _unless_one_row_is_refused(batch):
                        recipe.train(recipe.model.train_step, self._batch(*batch), None)

    def _train_by_shape(self, steps: Steps) -> None:
        with self._recipe.attributes():
            for copy, state in enumerate(self._by_copy):
                for batch in steps.of_copy(copy):
                    inputs = [*state, *self._batch(*batch)]
                    with _unless_one_row_is_refused(batch):
                        self._recording(self._train_step, inputs)(inputs)

    def _masked_step(self, inputs: Tensors) -> Tensors:
        return self._train_step(inputs[:-1], inputs[-1])

    def _train_masked(self, steps: Steps) -> None:
        counts = torch.as_tensor(steps.counts.T.copy(), device=self._device)
        n_copies, _, size = steps.rows.shape
        for number, own_counts in enumerate(counts):
            batch = self._batch(steps.rows[:, number].ravel(), steps.widths)
            batch = [leaf.unflatten(0, (n_copies, size)) for leaf in batch]
            inputs = [*self._state, *batch, own_counts]
            idle = [self._by_copy[copy] for copy in np.flatnonzero(steps.counts[:, number] == 0)]
            with _left_unchanged([tensor for state in idle for tensor in state]):
                self._recording_of_all(inputs)(inputs)

    def _recording_of_all(self, inputs: Tensors) -> Function:
        key = tuple(tensor.shape for tensor in inputs[len(self._state) :])
        if key not in self._recordings:
            with self._recipe.attributes(), self.seeded(0):
                self._recordings[key] = of_all_copies(self._masked_step, _clones(inputs))
            self._may_draw = self._recordings[key].is_random
        return self._recordings[key]

    def test(self, copy: int, batches: Sequence[Batch]) -> Iterator[Tensors]:
        test = self._test_by_shape if self._replays_tests else self._test_plain
        return test(self._as_ended(copy), batches)

    def _as_ended(self, copy: int) -> Tensors:
        return [self._by_copy[copy][index] for index in self._recipe.as_ended]

    def prove_tests(self, batches: Sequence[Batch]) -> None:
        if self._replays_tests:
            # At first, a second batch shows whether the metrics add up.
            n_batches = 1 if self._has_tested else 2
            self._replays_tests = self._tests_agree(self._as_ended(0), batches[:n_batches])
            self._has_tested = True

    def _tests_agree(self, state: Tensors, batches: Sequence[Batch]) -> bool:
        """A recording from an earlier epoch is made again if it no longer agrees."""
        *_, expected = self._test_plain(_clones(state), batches)

        def agrees() -> bool:
            *_, found = self._test_by_shape(_clones(state), batches)
            close = functools.partial(torch.allclose, rtol=1e-5, equal_nan=True)
            return len(found) == len(expected) and all(map(close, found, expected))

        if attempt(agrees):
            return True
        self.forget()
        return bool(attempt(agrees))

    def _test_plain(self, state: Tensors, batches: Sequence[Batch]) -> Iterator[Tensors]:
        with self._in_the_model(state, is_training=False):
            self._recipe.model.reset_metrics()
            for batch in batches:
                yield self._test_in_the_model(self._batch(*batch))

    def _test_by_shape(self, state: Tensors, batches: Sequence[Batch]) -> Iterator[Tensors]:
        for batch in batches:
            inputs = [*state, *self._batch(*batch)]
            yield self._recording(self._test_step, inputs)(inputs)


def _tensor_of(variable: keras.Variable | Tensor) -> Tensor:
    """A wrapped module's buffers are tensors already."""
    return variable.value if isinstance(variable, keras.Variable) else variable


def _clones(tensors: Tensors) -> list[Tensor]:
    return [tensor.clone() for tensor in tensors]


@contextlib.contextmanager
def _left_unchanged(tensors: Tensors) -> Iterator[None]:
    saved = _clones(tensors)
    yield
    for tensor, value in zip(tensors, saved, strict=True):
        tensor.copy_(value)


def _unless_one_row_is_refused(batch: Batch) -> contextlib.AbstractContextManager[None]:
    """PyTorch's own batch normalisation cannot train on a single row, so that step is skipped."""
    return tolerating(lambda error: len(batch.rows) == 1 and "more than 1 value" in str(error))
