"""JAX: a batch of each size would need a program, so one loop takes full batches under a mask."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import jax
import keras
import numpy as np

from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.backends.copies import Batch, Copies, Recipe, Steps, Way, Widths, cut
from keras_dbc.backends.jax_programs import Jitted
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET, Pace
from keras_dbc.utils.failures import attempt

_STEPS_PER_CALL = 64

_Function = Callable[..., Nested]


class BackendCopies(Copies):
    def __init__(self, recipe: Recipe, n_copies: int) -> None:
        super().__init__(recipe, n_copies)
        model = recipe.model
        self._groups = (
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )
        own = set(map(id, recipe.variables))
        self._shared = [each for group in self._groups for each in group if id(each) not in own]
        # `fit` donates the model's own arrays, so the copies must not hold them.
        start = [jax.device_put(np.array(variable.value)) for variable in recipe.variables]
        self._states = [list(start) for _ in range(n_copies)]
        self._table: Tensors = []
        self._is_small = False
        self._programs: dict[tuple[_Function, Widths], Jitted] = {}
        self._is_eager = model.run_eagerly or not model.jit_compile
        plain = Way(self._train_plain, Pace.EAGER if self._is_eager else Pace.COMPILED_BY_SHAPE)
        masked = Way(self._train_masked, Pace.LOOP)
        self.ways = [plain] if recipe.has_own_step else [masked, plain]

    def set_table(self, table: Sequence[np.ndarray]) -> None:
        self._table = [jax.device_put(np.array(leaf)) for leaf in table]
        self._is_small = sum(leaf.nbytes for leaf in table) <= BUDGET.cache

    def read(self, index: int) -> Tensors:
        return [state[index] for state in self._states]

    def write(self, index: int, values: Tensors | np.ndarray) -> None:
        for state, value in zip(self._states, values, strict=True):
            is_placed = isinstance(value, jax.Array)
            state[index] = (
                value if is_placed else jax.device_put(np.array(value, state[index].dtype))
            )

    def forget(self) -> None:
        self._programs = {}

    def prepare(self, steps: Steps, tests: Iterable[Batch]) -> None:
        """Each program compiles while the next is traced."""
        arguments = self._states[0], self._shared_values(), self._table
        with self._recipe.attributes():
            if len(self.ways) > 1:
                loop = self._program(self._loop, steps.widths)
                attempt(lambda: loop.prepare(*arguments, *next(_in_calls(steps, -1))))
            if self._is_eager:
                return
            for rows, widths in steps.of_copy(-1):
                self._program(self._step, widths).prepare(*arguments, rows)
        by_shape = {(len(batch.rows), batch.widths): batch for batch in tests}
        for rows, widths in by_shape.values():
            self._program(self._test, widths).prepare(*arguments, rows)

    def _shared_values(self) -> Tensors:
        return [variable.value for variable in self._shared]

    def _program(self, function: _Function, widths: Widths) -> Jitted:
        if (function, widths) not in self._programs:
            is_trial = function == self._step and len(self.ways) > 1
            is_brief = is_trial or (function == self._test and self._is_small)
            self._programs[function, widths] = Jitted(functools.partial(function, widths), is_brief)
        return self._programs[function, widths]

    def _as_in_fit(self, function: _Function, widths: Widths) -> _Function:
        if self._is_eager:
            return functools.partial(function, widths)
        return self._program(function, widths)

    def _train_masked(self, steps: Steps) -> None:
        loop = self._program(self._loop, steps.widths)
        shared = self._shared_values()
        with self._recipe.attributes():
            for copy in range(self._n_copies):
                for call in _in_calls(steps, copy):
                    self._states[copy] = loop(self._states[copy], shared, self._table, *call)

    def _train_plain(self, steps: Steps) -> None:
        step = self._as_in_fit(self._step, steps.widths)
        shared = self._shared_values()
        for copy in range(self._n_copies):
            with self._recipe.attributes():
                for rows, _ in steps.of_copy(copy):
                    self._states[copy] = step(self._states[copy], shared, self._table, rows)

    def test(self, copy: int, batches: Sequence[Batch]) -> Iterator[Tensors]:
        state = [self._states[copy][index] for index in self._recipe.as_ended]
        shared = self._shared_values()
        for rows, widths in batches:
            step = self._as_in_fit(self._test, widths)
            results, totals = step(state, shared, self._table, rows)
            for index, total in totals.items():
                state[index] = total
            yield results

    def _grouped(self, state: Tensors, shared: Tensors) -> list[Tensors]:
        """As Keras's steps take them."""
        variables = *self._recipe.variables, *self._shared
        values = dict(zip(map(id, variables), (*state, *shared), strict=True))
        return [[values[id(variable)] for variable in group] for group in self._groups]

    def _by_index(self, variables: Nested, values: Nested) -> dict[int, Tensor]:
        """Those that are among `recipe.variables`."""
        pairs = zip(keras.tree.flatten(variables), keras.tree.flatten(values), strict=True)
        by_id = {id(variable): value for variable, value in pairs}
        ids = enumerate(map(id, self._recipe.variables))
        return {index: by_id[own] for index, own in ids if own in by_id}

    def _step(
        self,
        widths: Widths,
        state: Tensors,
        shared: Tensors,
        table: Tensors,
        rows: Tensor,
        count: Tensor | None = None,
    ) -> Tensors:
        recipe = self._recipe
        step = functools.partial(recipe.model.train_step, tuple(self._grouped(state, shared)))
        _, after = recipe.train(step, _batch(table, rows, widths), count)
        new = self._by_index(self._groups, after)
        return [jax.numpy.asarray(new.get(i, old), old.dtype) for i, old in enumerate(state)]

    def _loop(
        self,
        widths: Widths,
        state: Tensors,
        shared: Tensors,
        table: Tensors,
        rows: Tensor,
        counts: Tensor,
    ) -> Tensors:
        def step(number: Tensor, state: Tensors) -> Tensors:
            return self._step(widths, state, shared, table, rows[number], counts[number])

        return jax.lax.fori_loop(0, jax.numpy.count_nonzero(counts), step, state)

    def _test(
        self, widths: Widths, state: Tensors, shared: Tensors, table: Tensors, rows: Tensor
    ) -> tuple[Tensors, dict[int, Tensor]]:
        """Also gives the metrics' variables."""
        recipe = self._recipe
        trainable, others, _, totals = self._grouped(state, shared)
        metrics = self._groups[-1]

        def step(data: Nested) -> dict[str, Nested]:
            nonlocal totals
            logs, (*_, totals) = recipe.model.test_step((trainable, others, totals), data)
            with keras.StatelessScope(list(zip(metrics, totals, strict=True))):
                return recipe.final_logs(logs)

        results = recipe.test(step, _batch(table, rows, widths))
        return results, self._by_index(metrics, totals)


def _batch(table: Tensors, rows: Tensor, widths: Widths) -> Tensors:
    return cut([leaf.at[rows].get(mode="promise_in_bounds") for leaf in table], widths)


def _in_calls(steps: Steps, copy: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows and counts of the steps that it takes. Empty steps give all calls one shape."""
    is_taken = steps.counts[copy] > 0
    rows = steps.rows[copy, is_taken]
    counts = steps.counts[copy, is_taken]
    for start in range(0, len(counts), _STEPS_PER_CALL):
        part = slice(start, start + _STEPS_PER_CALL)
        own_rows = np.zeros((_STEPS_PER_CALL, rows.shape[1]), "int32")
        own_counts = np.zeros(_STEPS_PER_CALL, "int32")
        own_rows[: len(counts[part])] = rows[part]
        own_counts[: len(counts[part])] = counts[part]
        yield own_rows, own_counts
