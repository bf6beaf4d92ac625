"""TensorFlow: one graph loops over batches of any size, and is run on each copy's variables."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_dbc.backends import keras_internals, runtime_for
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.backends.copies import Batch, Copies, Recipe, Steps, Way, Widths, cut
from keras_dbc.backends.tensorflow_programs import Flat, Program
from keras_dbc.utils.budget import Pace
from keras_dbc.utils.errors import NoFoldsError
from keras_dbc.utils.failures import attempt

_ROWS = tf.TensorSpec([None], tf.int64)
_ROWS_BY_STEP = tf.TensorSpec([None, None], tf.int64)


class _Shape(NamedTuple):
    """That of the batches which a program takes. None stands for any."""

    n_rows: int | None
    widths: tuple[int | None, ...]


class BackendCopies(Copies):
    def __init__(self, recipe: Recipe, n_copies: int) -> None:
        super().__init__(recipe, n_copies)
        self._table: Tensors = []
        self._on_accelerator = runtime_for(recipe.model).on_accelerator
        self._originals = [variable.value for variable in recipe.variables]
        self._state = [self._copies_of(original) for original in self._originals]
        # A step may use variables from outside the model, which a callback may set. Each has copies
        # here, which get the original's value before every run.
        self._scratch: list[tuple[tf.Variable, list[tf.Variable]]] = []
        self._programs: dict[tuple[Flat, _Shape], list[Flat]] = {}
        self._takes_any_shape = True
        self.ways = [Way(self._train_in_a_loop, Pace.LOOP)]
        if recipe.model.run_eagerly:
            self.ways = [Way(self._train_eagerly, Pace.EAGER)]

    def _copies_of(self, variable: tf.Variable) -> list[tf.Variable]:
        return [tf.Variable(variable.read_value()) for _ in range(self._n_copies)]

    def set_table(self, table: Sequence[np.ndarray]) -> None:
        shapes = [leaf.shape for leaf in self._table]
        self._table = [tf.convert_to_tensor(np.array(leaf)) for leaf in table]
        if shapes != [leaf.shape for leaf in self._table]:
            self._programs = {}

    def read(self, index: int) -> Tensors:
        return [variable.read_value() for variable in self._state[index]]

    def write(self, index: int, values: Tensors | np.ndarray) -> None:
        for variable, value in zip(self._state[index], values, strict=True):
            if not tf.is_tensor(value):
                value = np.array(value, variable.dtype.as_numpy_dtype)
            variable.assign(value, read_value=False)

    def prepare(self, steps: Steps, tests: Iterable[Batch]) -> None:
        """A layer that reads its batch's size in Python needs a program for each size."""
        if self._recipe.model.run_eagerly:
            return
        batch = steps.of_copy(-1)[0]
        if attempt(lambda: self._training_programs(batch)) is None:
            self._takes_any_shape = False
            self.ways = [Way(self._train_by_shape, Pace.COMPILED_BY_SHAPE)]
            self._training_programs(batch)

    def _train_in_a_loop(self, steps: Steps) -> None:
        """A small model's steps leave cores idle, so on a CPU the copies run side by side."""
        programs = self._training_programs(Batch(steps.rows[0, 0], steps.widths))
        self._refresh_scratch()

        def run(program: Flat, rows: np.ndarray, counts: np.ndarray) -> None:
            program(*_tensors(rows[counts > 0], counts[counts > 0], steps.widths), *self._table)

        if self._on_accelerator:
            list(map(run, programs, steps.rows, steps.counts))
            return
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(run, programs, steps.rows, steps.counts))

    def _train_by_shape(self, steps: Steps) -> None:
        self._refresh_scratch()
        for copy in range(self._n_copies):
            for batch in steps.of_copy(copy):
                arguments = _tensors([batch.rows], [len(batch.rows)], batch.widths)
                self._training_programs(batch)[copy](*arguments, *self._table)

    def _train_eagerly(self, steps: Steps) -> None:
        recipe = self._recipe
        for copy in range(self._n_copies):
            with recipe.attributes(), self._in_the_model(copy, range(len(self._state))):
                for batch in steps.of_copy(copy):
                    recipe.train(recipe.model.train_step, self._eager_batch(batch), None)
                for copies, original in zip(self._state, self._originals, strict=True):
                    copies[copy].assign(original)

    def test(self, copy: int, batches: Sequence[Batch]) -> Iterator[Tensors]:
        if self._recipe.model.run_eagerly:
            with self._in_the_model(copy, self._recipe.as_ended):
                self._recipe.model.reset_metrics()
                for batch in batches:
                    yield self._test_step(self._eager_batch(batch))
            return
        self._refresh_scratch()
        for batch in batches:
            programs = self._programs_for(self._test, batch, [_ROWS], self._recipe.as_ended)
            yield programs[copy](*_tensors(batch.rows, batch.widths), *self._table)

    def _eager_batch(self, batch: Batch) -> Tensors:
        return cut([tf.gather(leaf, batch.rows) for leaf in self._table], batch.widths)

    @contextlib.contextmanager
    def _in_the_model(self, copy: int, indices: Iterable[int]) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for original, index in zip(self._originals, indices, strict=True):
                undo.callback(original.assign, original.read_value())
                original.assign(self._state[index][copy])
            yield

    def _refresh_scratch(self) -> None:
        for original, copies in self._scratch:
            value = original.read_value()
            for variable in copies:
                variable.assign(value, read_value=False)

    def _training_programs(self, batch: Batch) -> list[Flat]:
        with self._recipe.attributes():
            return self._programs_for(
                self._loop, batch, [_ROWS_BY_STEP, _ROWS], range(len(self._state))
            )

    def _programs_for(
        self, function: Flat, batch: Batch, specs: list[tf.TensorSpec], indices: Iterable[int]
    ) -> list[Flat]:
        """One for each copy, on its variables at these `indices`."""
        shape = _Shape(len(batch.rows), batch.widths)
        if self._takes_any_shape:
            # Keras weighs each output's logged loss by the batch's size only if the trace knows it.
            is_sized = function == self._test and keras_internals.logs_each_loss(self._recipe.model)
            widths = tuple(None if width else 0 for width in batch.widths)
            shape = _Shape(shape.n_rows if is_sized else None, widths)
        if (function, shape) not in self._programs:
            specs = [*specs, _ROWS, *map(tf.TensorSpec.from_tensor, self._table)]
            program = Program(functools.partial(function, shape), specs)
            self._add_scratch(program)
            state = [self._state[index] for index in indices]
            pairs = [*zip(self._originals, state, strict=True), *self._scratch]
            self._programs[function, shape] = [
                program.with_variables((original, copies[copy]) for original, copies in pairs)
                for copy in range(self._n_copies)
            ]
        return self._programs[function, shape]

    def _add_scratch(self, program: Program) -> None:
        model = self._recipe.model
        settled = {id(original) for original in self._originals}
        settled.update(id(original) for original, _ in self._scratch)
        settled.update(id(weight.value) for weight in model.weights)
        for variable in program.variables:
            if id(variable) in settled:
                continue
            if self._recipe.has_own_step:
                raise NoFoldsError(
                    f"the model's own train_step uses the variable {variable.name!r}, which its "
                    "copies would not get. Make it with `add_weight`"
                )
            self._scratch.append((variable, self._copies_of(variable)))

    def _test_step(self, batch: Tensors) -> Tensors:
        recipe = self._recipe
        return recipe.test(lambda data: recipe.final_logs(recipe.model.test_step(data)), batch)

    def _test(self, shape: _Shape, rows: Tensor, widths: Tensor, *table: Tensor) -> Tensors:
        return self._test_step(_batch(table, rows, widths, shape))

    def _loop(
        self, shape: _Shape, rows: Tensor, counts: Tensor, widths: Tensor, *table: Tensor
    ) -> Tensors:
        recipe = self._recipe

        def step(number: Tensor) -> list[Tensor]:
            batch = _batch(table, rows[number, : counts[number]], widths, shape)
            recipe.train(recipe.model.train_step, batch, None)
            return [number + 1]

        is_unfinished = functools.partial(tf.greater, tf.size(counts, tf.int64))
        return tf.while_loop(is_unfinished, step, [tf.constant(0, tf.int64)], parallel_iterations=1)


def _tensors(*arrays: Sequence[object] | np.ndarray | Widths) -> Tensors:
    return [tf.constant(np.asarray(array, "int64")) for array in arrays]


def _batch(table: Tensors, rows: Tensor, widths: Tensor, shape: _Shape) -> Tensors:
    if shape.n_rows is not None:
        rows = tf.ensure_shape(rows, [shape.n_rows])
    own = [widths[index] if width is None else width for index, width in enumerate(shape.widths)]
    return cut([tf.gather(leaf, rows) for leaf in table], own)
