"""PyTorch: one step of all copies is traced into plain operations, which skip Keras's Python.

Where a layer or the optimizer cannot be traced, each copy takes its steps eagerly.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.backends.copies import Copies, Recipe
from keras_dbc.backends.torch_modes import own_modes
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.failures import attempt
from keras_dbc.utils.randomness import SavedStates

Step = Callable[[Tensors, Tensors, Tensor], object]
"""Takes a state, a batch and a learning rate, and changes the state in place."""

_Values = list[tuple[keras.Variable, Tensor]]
"""Each variable, with its value in one copy."""


class BackendCopies(Copies):
    def __init__(self, recipe: Recipe, n_copies: int, table: Sequence[np.ndarray]) -> None:
        super().__init__(recipe, n_copies, table)
        self._table = [keras.ops.convert_to_tensor(np.array(leaf)) for leaf in table]
        self._device = self._table[0].device
        self._originals = [_tensor_of(variable) for variable in recipe.variables]
        self._state = [torch.stack([tensor.detach()] * n_copies) for tensor in self._originals]
        self._step: Step | None = None

    def read(self, place: int) -> np.ndarray:
        return to_numpy(self._state[place]).copy()

    def write(self, place: int, values: np.ndarray) -> None:
        self._state[place].copy_(torch.tensor(values))

    def prepare(self, batches: np.ndarray) -> None:
        if self._step is not None:
            return
        batch = self._batch(torch.tensor(batches[:, 0], device=self._device))
        rate = torch.zeros((), device=self._device)
        layers = keras_internals.all_layers(self._recipe.model)
        # A wrapped module reads its parameters directly, where no scope can replace them.
        has_module = any(isinstance(layer, keras.layers.TorchModuleWrapper) for layer in layers)
        with self._isolated(seed=0):
            if not has_module:
                for trace in (self._trace_all, self._trace_one):
                    self._step = attempt(functools.partial(trace, batch, rate))
                    if self._step is not None:
                        return
            self._step = _one_by_one(self._eager_step)
            # A step on a spare state raises now if the model cannot be copied.
            self._step([tensor.clone() for tensor in self._state], batch, rate)

    def train(self, batches: np.ndarray, rates: np.ndarray, seed: int) -> None:
        self.prepare(batches)
        assert self._step is not None
        by_step = torch.tensor(batches.swapaxes(0, 1), device=self._device)
        with self._isolated(seed):
            for rows, rate in zip(by_step, torch.tensor(rates, device=self._device), strict=True):
                self._step(self._state, self._batch(rows), rate)

    def predict(self, rows: np.ndarray) -> list[np.ndarray]:
        by_copy = []
        with self._isolated(seed=0, is_training=False):
            for index, own_rows in enumerate(torch.tensor(rows, device=self._device)):
                state = [self._state[place][index] for place in self._recipe.as_ended]
                with _pointing_at(self._originals, state):
                    outputs = self._recipe.predict(self._batch(own_rows))
                by_copy.append([to_numpy(output) for output in outputs])
        return [np.stack(outputs) for outputs in zip(*by_copy, strict=True)]

    def _batch(self, rows: Tensor) -> Tensors:
        return [leaf[rows] for leaf in self._table]

    @contextlib.contextmanager
    def _isolated(self, seed: int, is_training: bool = True) -> Iterator[None]:
        """A context with its own random numbers, metrics and learning rate, and no gradients."""
        model = self._recipe.model
        others = [*model.metrics_variables, self._recipe.rate, keras_internals.global_seed_state()]
        scratch = [variable.value for variable in others if variable is not None]
        devices = [self._device] if self._device.type == "cuda" else []
        with (
            torch.random.fork_rng(devices),
            torch.no_grad(),
            own_modes(model, is_training),
            _pointing_at(scratch, [tensor.detach().clone() for tensor in scratch]),
        ):
            torch.default_generator.manual_seed(seed)
            if devices:
                torch.cuda.manual_seed(seed)
            yield

    def _trace_all(self, batch: Tensors, rate: Tensor) -> Step:
        step = torch.vmap(self._traceable_step, in_dims=(0, 0, None), randomness="different")
        with warnings.catch_warnings():
            # An operation that `vmap` must loop over is no concern of the user.
            warnings.filterwarnings("ignore", "There is a performance drop")
            return _traced(step, [tensor.clone() for tensor in self._state], batch, rate)

    def _trace_one(self, batch: Tensors, rate: Tensor) -> Step:
        state = [tensor[0].clone() for tensor in self._state]
        first_batch = [leaf[0] for leaf in batch]
        return _one_by_one(_traced(self._traceable_step, state, first_batch, rate))

    def _traceable_step(self, state: Tensors, batch: Tensors, rate: Tensor) -> Tensors:
        """One copy's step, which changes `state` in place."""
        own = list(zip(self._recipe.variables, state, strict=True))
        gradients = self._forward_and_backward(own, batch)
        self._apply_gradients(own, gradients, rate)
        return []

    def _forward_and_backward(self, own: _Values, batch: Tensors) -> Tensors:
        """Return the gradients, and update what the call changes, such as moving statistics."""
        recipe = self._recipe
        trainable = recipe.model.trainable_variables
        by_id = {id(variable): value for variable, value in own}

        def objective(weights: Tensors) -> tuple[Tensor, Tensors]:
            mapping = [*own, *zip(trainable, weights, strict=True)]
            with keras.StatelessScope(mapping, collect_losses=True) as scope:
                loss = recipe.loss(batch)
            return loss, [scope.get_current_value(variable) for variable in recipe.variables]

        weights = [by_id[id(variable)] for variable in trainable]
        gradients, after_call = torch.func.grad(objective, has_aux=True)(weights)
        trained = {id(variable) for variable in trainable}
        for (variable, value), new in zip(own, after_call, strict=True):
            if id(variable) not in trained and new is not value:
                value.copy_(new)
        return gradients

    def _apply_gradients(self, own: _Values, gradients: Tensors, rate: Tensor) -> None:
        recipe = self._recipe
        mapping = list(own)
        if recipe.rate is not None:
            mapping.append((recipe.rate, rate))
        with keras.StatelessScope(mapping) as scope, _OneTensorAtATime():
            recipe.model.optimizer.apply(gradients, recipe.model.trainable_variables)
        for variable, value in own:
            if scope.get_current_value(variable) is not value:
                value.copy_(scope.get_current_value(variable))

    def _eager_step(self, state: Tensors, batch: Tensors, rate: Tensor) -> None:
        recipe = self._recipe
        weights = recipe.model.trainable_weights
        if recipe.rate is not None:
            recipe.rate.assign(rate)
        with _pointing_at(self._originals, state):
            with torch.enable_grad():
                parameters = [weight.value for weight in weights]
                gradients = torch.autograd.grad(recipe.loss(batch), parameters, allow_unused=True)
            recipe.model.optimizer.apply(list(gradients), weights)


def _tensor_of(variable: keras.Variable | Tensor) -> Tensor:
    """A wrapped module's buffers are tensors already."""
    return variable.value if isinstance(variable, keras.Variable) else variable


@contextlib.contextmanager
def _pointing_at(tensors: Tensors, values: Tensors) -> Iterator[None]:
    """Whatever reads or writes one of the tensors gets the memory of its value instead."""
    originals = [tensor.data for tensor in tensors]
    try:
        for tensor, value in zip(tensors, values, strict=True):
            tensor.data = value
        yield
    finally:
        for tensor, original in zip(tensors, originals, strict=True):
            tensor.data = original


def _one_by_one(step: Step) -> Step:
    def step_each(state: Tensors, batch: Tensors, rate: Tensor) -> None:
        for index in range(len(batch[0])):
            step([tensor[index] for tensor in state], [leaf[index] for leaf in batch], rate)

    return step_each


def _traced(step: Step, state: Tensors, batch: Tensors, rate: Tensor) -> Step:
    host_generators = SavedStates(with_torch=False)
    graph = make_fx(lambda *arguments: step(*arguments))(state, batch, rate)
    if host_generators.rewind():
        raise ValueError("A trace would repeat the random numbers that a layer drew in Python.")
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph.forward


class _OneTensorAtATime(TorchFunctionMode):
    """Keras's optimizers update lists of tensors with `torch._foreach_*`, which `vmap` rejects."""

    def __torch_function__(
        self,
        function: Callable[..., Nested],
        types: Sequence[type],
        args: Sequence[Nested] = (),
        kwargs: dict[str, Nested] | None = None,
    ) -> Nested:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if not name.startswith("_foreach_"):
            return function(*args, **kwargs)
        name = name.removeprefix("_foreach_")
        results = []
        for index in range(len(args[0])):
            first, *rest = (arg[index] if isinstance(arg, list | tuple) else arg for arg in args)
            if "alpha" in kwargs:
                rest[0] = rest[0] * kwargs["alpha"]
            if name == "maximum_":
                results.append(first.copy_(first.maximum(*rest)))
            else:
                results.append(getattr(first, name)(*rest))
        return results
