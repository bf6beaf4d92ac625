"""Hands the folds' batches to the model's own `train_step` and `test_step`."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

import keras
import numpy as np
from keras import ops

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors, overrides
from keras_dbc.folds.masking import masking_rows_after
from keras_dbc.folds.rows import Rows
from keras_dbc.folds.scoring import Tested
from keras_dbc.folds.table import Table
from keras_dbc.models import showing
from keras_dbc.models.attributes import Attributes
from keras_dbc.models.caller import Caller, as_tensor
from keras_dbc.models.copied_part import is_preprocessing
from keras_dbc.models.fixed_part import TrainedPart
from keras_dbc.utils import threads
from keras_dbc.utils.aliases import Nested

_SMALL = 4096  # values in a variable
_T = TypeVar("_T")


def runs_in_python(model: keras.Model) -> bool:
    """Whether `fit` runs its step's Python for each batch, and not only to trace it."""
    backend = keras.config.backend()
    return backend == "torch" or model.run_eagerly or (backend == "jax" and not model.jit_compile)


def settable_variables(model: keras.Model) -> list[keras.Variable]:
    """Those that a callback may set to steer training, such as a learning rate or a loss weight."""
    fixed: set[int] = set()
    for layer in keras_internals.all_layers(model):
        if is_preprocessing(layer) or not (layer.trainable or layer.trainable_weights):
            fixed.update(map(id, layer.weights))
    weights = [weight for weight in model.non_trainable_weights if id(weight) not in fixed]
    small = [weight for weight in weights if is_small(weight)]
    return [*small, *(variable for variable in model.optimizer.variables if not variable.ndim)]


def is_small(variable: keras.Variable) -> bool:
    return math.prod(variable.shape) <= _SMALL


class OwnSteps:
    """The `backends.copies.Recipe` of a Keras model.

    Args:
        caller: The whole model.
        trained: Its trained part, if the table holds features in place of inputs.
        rows, table: What it trains on.
        own_indices: Those of variables that need copies even if they are frozen.

    Attributes:
        variables: The model's, then the optimizer's, and last those that start each pass afresh.
        indices: The index of each of the model's among all its variables and buffers.
        n_lasting: How many of `variables` are the model's or the optimizer's.
        seen_attributes: As `fit`'s step saw them.
        tested: How to read what `test` gave last.
        has_counted: Whether a step has changed one of those.
        index_of: Each of `variables`' index, by its id.
    """

    def __init__(
        self,
        caller: Caller,
        trained: TrainedPart | None,
        rows: Rows,
        table: Table,
        own_indices: Collection[int] = (),
    ) -> None:
        model = caller.model
        self.model = model
        self.has_own_step = overrides(model, "train_step")
        self._caller = caller
        self._trained = trained
        self._n_inputs = table.n_inputs
        self._targets = keras.tree.map_structure(lambda _: 0, rows.targets)
        self._has_class_weights = bool(rows.class_weight)
        self._has_unused_rows = not rows.is_used.all()
        self.tested = Tested([], (), None)
        example = caller.as_in_fit([column.take(slice(2)) for column in rows.fed])
        self._build(example, [leaf[:2] for leaf in table.leaves[table.n_inputs :]])
        self.seen_attributes = Attributes(model)
        self.has_counted = False

        everything = [*model.variables, *caller.runtime.buffers(model)]
        shared = self._shared_weights(example)
        self.indices = [
            position
            for position, variable in enumerate(everything)
            if id(variable) not in shared or position in own_indices
        ]
        self.variables = [everything[position] for position in self.indices]
        self.variables += model.optimizer.variables
        self.n_lasting = len(self.variables)
        metrics = keras_internals.all_metrics(model)
        afresh = [variable for metric in metrics for variable in metric.variables]
        afresh.append(keras_internals.global_seed_state())
        known = set(map(id, self.variables))
        for variable in afresh:
            if variable is not None and id(variable) not in known:
                known.add(id(variable))
                self.variables.append(variable)

        self.index_of = {id(variable): index for index, variable in enumerate(self.variables)}
        self.as_ended = list(range(len(self.variables)))
        for weight, average in keras_internals.moving_averages(model, ()):
            self.as_ended[self.index_of[id(weight)]] = self.index_of[id(average)]

    def _build(self, inputs: list[np.ndarray], targets: list[np.ndarray]) -> None:
        """The model's own `train_step` may not have built the loss and the metrics."""
        inputs = [as_tensor(leaf) if leaf.dtype.kind == "O" else leaf for leaf in inputs]
        x = self._caller.packed(inputs, as_ragged=False)
        data = x, *keras.tree.pack_sequence_as(self._targets, targets)
        keras_internals.build_for_training(self.model, data)

    def _shared_weights(self, inputs: list[np.ndarray]) -> set[int]:
        """No step changes these, so the copies read the model's."""
        model = self.model
        if self.has_own_step:
            return set()
        weights = set(map(id, model.non_trainable_weights))
        weights -= set(map(id, settable_variables(model)))
        if overrides(model, "compute_loss"):
            layers = keras_internals.all_layers(model)
            weights &= {id(w) for layer in layers if not layer.trainable for w in layer.weights}
        if not weights:
            return set()
        with self._caller.measuring():
            return weights - self._caller.changed_by_a_training_call(inputs)

    def fresh_values(self) -> list[np.ndarray]:
        """Those with which the last of `variables` start each pass."""
        with keras.StatelessScope():
            for metric in keras_internals.all_metrics(self.model):
                if metric.variables:
                    metric.reset_state()
            return [
                np.array(ops.convert_to_numpy(v.value)) for v in self.variables[self.n_lasting :]
            ]

    @contextlib.contextmanager
    def attributes(self) -> Iterator[None]:
        with self.seen_attributes.held():
            yield
            self.has_counted |= self.seen_attributes.have_changed

    def train(self, step: Callable[[Nested], _T], batch: Tensors, count: Tensor | None) -> _T:
        model = self.model
        with contextlib.ExitStack() as stack:
            x = stack.enter_context(self._inputs(batch))
            if not (self.has_own_step or overrides(model, "compute_metrics")):
                # Nothing reads the folds' training metrics.
                stack.enter_context(threads.overridden(model, "compute_metrics", _no_metrics))
            if count is not None:
                stack.enter_context(masking_rows_after(count, len(batch[0]), model))
            return step((x, *self._targets_in(batch)))

    def test(self, step: Callable[[Nested], dict[str, Nested]], batch: Tensors) -> Tensors:
        targets = self._targets_in(batch)
        if self._has_class_weights:
            # Keras's validation has no class weights, and `fit` takes them or sample weights.
            y, weights = targets
            targets = (y, ops.sign(weights)) if self._has_unused_rows else (y,)
        with self._inputs(batch) as x, showing.noting_loss_calls(self.model) as calls:
            logs = step((x, *targets))
        logs = _flat_logs(logs)
        shown = showing.shown_in(calls)
        shown_targets, leaves, layout = showing.flattened(shown) if shown else ((), [], None)
        nesting = keras.tree.map_structure(lambda _: 0, shown_targets)
        self.tested = Tested(list(logs), nesting, layout)
        values = [ops.convert_to_tensor(value) for value in logs.values()]
        return [*values, *keras.tree.flatten(shown_targets), *leaves]

    def final_logs(self, logs: dict[str, Nested]) -> dict[str, Nested]:
        if not overrides(self.model, "test_step") and not overrides(self.model, "compute_metrics"):
            return logs
        results = self.model.get_metrics_result()
        return results if results.keys() == logs.keys() else logs

    def _targets_in(self, batch: Tensors) -> tuple[Nested, ...]:
        return keras.tree.pack_sequence_as(self._targets, batch[self._n_inputs :])

    @contextlib.contextmanager
    def _inputs(self, batch: Tensors) -> Iterator[Nested]:
        """The step's `x`. Where the batch holds features, the model's call starts from those."""
        model = self.model
        trained = self._trained
        inputs = batch[: self._n_inputs]
        if trained is None:
            yield self._caller.packed(inputs)
            return
        usual = threads.seen_here(model, "call")

        def call(_: Nested, training: bool = False, **__: Nested) -> Nested:
            with threads.overridden(model, "call", usual):
                return trained.all_outputs(inputs, training)

        with threads.overridden(model, "call", call), keras_internals.without_input_checks(model):
            yield inputs[0]


def _no_metrics(*_: Nested, **__: Nested) -> dict[str, Tensor]:
    return {}


def _flat_logs(logs: dict[str, Nested]) -> dict[str, Tensor]:
    """As Keras logs a metric that gives a dict."""
    flat = {}
    for key, value in logs.items():
        flat.update(_flat_logs(value) if isinstance(value, dict) else {key: value})
    return flat
