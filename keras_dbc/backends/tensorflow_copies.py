"""TensorFlow: one graph loops over an epoch's steps, and is run on each copy's variables."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from keras_dbc.backends import keras_internals, runtime_for
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.backends.copies import Copies, Recipe
from keras_dbc.backends.tensorflow_programs import Flat, Program
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.errors import NoFoldsError


class BackendCopies(Copies):
    def __init__(self, recipe: Recipe, n_copies: int, table: Sequence[np.ndarray]) -> None:
        super().__init__(recipe, n_copies, table)
        self._table = [tf.convert_to_tensor(leaf) for leaf in table]
        self._on_accelerator = runtime_for(recipe.model).on_accelerator
        self._originals = [variable.value for variable in recipe.variables]
        self._state = [self._copies_of(original) for original in self._originals]
        # A step may write other variables too, such as a metric's, and a callback may set them.
        # Each has copies here, which get the original's value before every run.
        self._scratch: list[tuple[tf.Variable, list[tf.Variable]]] = []
        self._programs: dict[tuple[str, tuple[int, ...]], list[Flat]] = {}

    def _copies_of(self, variable: tf.Variable) -> list[tf.Variable]:
        return [tf.Variable(variable.read_value()) for _ in range(self._n_copies)]

    def read(self, place: int) -> np.ndarray:
        return to_numpy(np.stack([variable.numpy() for variable in self._state[place]]))

    def write(self, place: int, values: np.ndarray) -> None:
        for variable, value in zip(self._state[place], values, strict=True):
            variable.assign(value.astype(variable.dtype.as_numpy_dtype))

    def prepare(self, batches: np.ndarray) -> None:
        if ("train", batches.shape) not in self._programs:
            batches_spec = tf.TensorSpec(batches.shape[1:], tf.int64)
            rates_spec = tf.TensorSpec(batches.shape[1:2])
            specs = [batches_spec, rates_spec]
            self._programs["train", batches.shape] = self._trace(self._epoch, specs, self._state)

    def train(self, batches: np.ndarray, rates: np.ndarray, seed: int) -> None:
        self.prepare(batches)
        self._run(self._programs["train", batches.shape], batches, tf.constant(rates))

    def predict(self, rows: np.ndarray) -> list[np.ndarray]:
        if ("predict", rows.shape) not in self._programs:
            specs = [tf.TensorSpec(rows.shape[1:], tf.int64)]
            state = [self._state[place] for place in self._recipe.as_ended]
            self._programs["predict", rows.shape] = self._trace(self._predictions, specs, state)
        by_copy = self._run(self._programs["predict", rows.shape], rows)
        return [np.stack(outputs) for outputs in zip(*by_copy, strict=True)]

    def _run(self, programs: list[Flat], rows: np.ndarray, *shared: Tensor) -> list[Tensors]:
        """A small model's steps leave cores idle, so on a CPU the copies run side by side."""
        for original, copies in self._scratch:
            value = original.read_value()
            for variable in copies:
                variable.assign(value, read_value=False)

        def run(program: Flat, own_rows: np.ndarray) -> Tensors:
            return program(tf.constant(own_rows, tf.int64), *shared, *self._table)

        if self._on_accelerator:
            return list(map(run, programs, rows))
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            return list(threads.map(run, programs, rows))

    def _trace(
        self,
        function: Callable[..., Tensors],
        specs: list[tf.TensorSpec],
        state: list[list[tf.Variable]],
    ) -> list[Flat]:
        """A program for each copy."""
        model = self._recipe.model
        specs = [*specs, *map(tf.TensorSpec.from_tensor, self._table)]
        program = Program(function, specs, xla=self._on_accelerator and bool(model.jit_compile))
        settled = self._frozen_or_copied()
        others = [variable for variable in program.variables if id(variable) not in settled]
        if self._recipe.has_own_step:
            self._refuse_unknown(others)
        self._scratch += [(variable, self._copies_of(variable)) for variable in others]
        pairs = [*zip(self._originals, state, strict=True), *self._scratch]
        programs = []
        for index in range(self._n_copies):
            replacements = [(original, copies[index]) for original, copies in pairs]
            programs.append(program.with_variables(replacements))
        return programs

    def _frozen_or_copied(self) -> set[int]:
        """The ids of the variables that need no copies, or have them already."""
        ids = {id(original) for original in self._originals}
        ids.update(id(original) for original, _ in self._scratch)
        for layer in keras_internals.all_layers(self._recipe.model):
            if not layer.trainable:
                ids.update(id(weight.value) for weight in layer.weights)
        return ids

    def _refuse_unknown(self, variables: list[tf.Variable]) -> None:
        model = self._recipe.model
        known = {id(v.value) for v in (*model.metrics_variables, *model.optimizer.variables)}
        for variable in variables:
            if id(variable) not in known:
                raise NoFoldsError(
                    f"the model's own train_step uses the variable {variable.name!r}, which its "
                    "copies would not get. Make it with `add_weight`"
                )

    def _predictions(self, rows: Tensor, *table: Tensor) -> Tensors:
        return self._recipe.predict([tf.gather(leaf, rows) for leaf in table])

    def _epoch(self, batches: Tensor, rates: Tensor, *table: Tensor) -> Tensors:
        recipe = self._recipe

        def step(index: Tensor) -> list[Tensor]:
            if recipe.rate is not None:
                recipe.rate.assign(tf.gather(rates, index))
            rows = tf.gather(batches, index)
            batch = [tf.gather(leaf, rows) for leaf in table]
            if recipe.has_own_step:
                recipe.model.train_step(recipe.data(batch))
            else:
                self._usual_step(batch)
            return [index + 1]

        is_unfinished = functools.partial(tf.greater, tf.constant(batches.shape[0], tf.int64))
        return tf.while_loop(is_unfinished, step, [tf.constant(0, tf.int64)], parallel_iterations=1)

    def _usual_step(self, batch: Tensors) -> None:
        model = self._recipe.model
        with tf.GradientTape() as tape:
            loss = self._recipe.loss(batch)
        weights = model.trainable_weights
        gradients = tape.gradient(loss, weights)
        model.optimizer.apply_gradients(zip(gradients, weights, strict=True))
