"""JAX: an epoch of all copies is a `scan` over steps, mapped over the copies."""

from collections.abc import Callable, Sequence

import jax
import keras
import numpy as np

from keras_dbc.backends import jax_programs
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.backends.copies import Copies, Recipe
from keras_dbc.utils.convert import to_numpy

Values = dict[int, Tensor]
"""The value of each variable, by the variable's id."""


class BackendCopies(Copies):
    def __init__(self, recipe: Recipe, n_copies: int, table: Sequence[np.ndarray]) -> None:
        super().__init__(recipe, n_copies, table)
        model = recipe.model
        self._variables = [*model.variables, *model.optimizer.variables, *model.metrics_variables]
        own = {id(variable) for variable in recipe.variables}
        self._shared = [variable for variable in self._variables if id(variable) not in own]
        self._table = [jax.device_put(leaf) for leaf in table]
        self._state = [
            jax.device_put(np.stack([np.asarray(variable.value)] * n_copies))
            for variable in recipe.variables
        ]
        self._train = jax_programs.Jitted(_for_each_copy(self._epoch))
        self._predict = jax_programs.Jitted(_for_each_copy(self._predictions))

    def read(self, place: int) -> np.ndarray:
        return to_numpy(self._state[place])

    def write(self, place: int, values: np.ndarray) -> None:
        self._state[place] = jax.device_put(values.astype(self._state[place].dtype))

    def prepare(self, batches: np.ndarray) -> None:
        rates = np.zeros(batches.shape[1], "float32")
        self._train.prepare(self._state, batches, self._shared_values(), self._table, rates)

    def train(self, batches: np.ndarray, rates: np.ndarray, seed: int) -> None:
        self._state = self._train(self._state, batches, self._shared_values(), self._table, rates)

    def predict(self, rows: np.ndarray) -> list[np.ndarray]:
        state = [self._state[place] for place in self._recipe.as_ended]
        outputs = self._predict(state, rows, self._shared_values(), self._table)
        return [to_numpy(output) for output in outputs]

    def _shared_values(self) -> Tensors:
        return [variable.value for variable in self._shared]

    def _values(self, state: Tensors, shared: Tensors) -> Values:
        return _by_id(self._recipe.variables, state) | _by_id(self._shared, shared)

    def _scope(self, values: Values) -> keras.StatelessScope:
        mapping = [(variable, values[id(variable)]) for variable in self._variables]
        return keras.StatelessScope(mapping, collect_losses=True)

    def _predictions(
        self, state: Tensors, rows: Tensor, shared: Tensors, table: Tensors
    ) -> Tensors:
        with self._scope(self._values(state, shared)):
            return self._recipe.predict([leaf[rows] for leaf in table])

    def _epoch(
        self, state: Tensors, batches: Tensor, shared: Tensors, table: Tensors, rates: Tensor
    ) -> Tensors:
        recipe = self._recipe
        take_step = self._own_step if recipe.has_own_step else self._usual_step

        def step(state: Tensors, rows_and_rate: tuple[Tensor, Tensor]) -> tuple[Tensors, None]:
            rows, rate = rows_and_rate
            values = self._values(state, shared)
            if recipe.rate is not None:
                values[id(recipe.rate)] = rate.astype(recipe.rate.dtype)
            values |= take_step(values, [leaf[rows] for leaf in table])
            return _values_of(recipe.variables, values), None

        final_state, _ = jax.lax.scan(step, state, (batches, rates))
        return final_state

    def _usual_step(self, values: Values, batch: Tensors) -> Values:
        model = self._recipe.model
        trainable = model.trainable_variables
        optimizer = model.optimizer

        def objective(weights: Tensors) -> tuple[Tensor, Values]:
            with self._scope(values | _by_id(trainable, weights)) as scope:
                loss = self._recipe.loss(batch)
            others = model.non_trainable_variables
            return loss, _by_id(others, [scope.get_current_value(other) for other in others])

        weights = _values_of(trainable, values)
        gradients, statistics = jax.grad(objective, has_aux=True)(weights)
        slots = _values_of(optimizer.variables, values)
        weights, slots = optimizer.stateless_apply(slots, gradients, weights)
        return statistics | _by_id(trainable, weights) | _by_id(optimizer.variables, slots)

    def _own_step(self, values: Values, batch: Tensors) -> Values:
        model = self._recipe.model
        variables = (
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )
        state = tuple(_values_of(group, values) for group in variables)
        _, state = model.train_step(state, self._recipe.data(batch))
        return _by_id(keras.tree.flatten(variables), keras.tree.flatten(state))


def _by_id(variables: Sequence[keras.Variable], values: Tensors) -> Values:
    return dict(zip(map(id, variables), values, strict=True))


def _values_of(variables: Sequence[keras.Variable], values: Values) -> list[Tensor]:
    return [values[id(variable)] for variable in variables]


def _for_each_copy(function: Callable[..., Tensors]) -> Callable[..., Tensors]:
    """Map `function` over a leading axis of its first two arguments.

    On a CPU a loop runs convolutions faster than `vmap` does.
    """

    def mapped(state: Tensors, rows: Tensor, *shared: Tensor | Tensors) -> Tensors:
        def of_one(own: tuple[Tensors, Tensor]) -> Tensors:
            return function(*own, *shared)

        if jax.default_backend() == "cpu":
            return jax.lax.map(of_one, (state, rows))
        return jax.vmap(of_one)((state, rows))

    return mapped
