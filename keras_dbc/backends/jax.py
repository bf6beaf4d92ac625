"""JAX: a jitted function of the variables, split across the devices of a `DataParallel`."""

import contextlib
from collections.abc import Callable

import jax
import keras
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from keras_dbc.backends import jax_programs
from keras_dbc.backends.arrays import Arrays, Tensor
from keras_dbc.backends.base import Kernel, Runtime, Tensors
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.failures import attempt


class _Arrays(Arrays):
    library = jax.numpy

    def put(self, values: Tensor, indices: Tensor, new: Tensor) -> Tensor:
        return values.at[indices].set(new)


class BackendRuntime(Runtime):
    arrays = _Arrays()

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self._distribution = keras.distribution.distribution()
        self.is_distributed = self._distribution is not None
        self._mesh = None
        if isinstance(self._distribution, keras.distribution.DataParallel):
            # Each process has all the weights, so it measures on its own devices.
            devices = self._distribution.device_mesh.backend_mesh.local_devices
            self._mesh = Mesh(np.array(devices), ("rows",))
            self.replicas = len(devices)
        self._is_multi_process = self._distribution is not None and jax.process_count() > 1
        self.is_chief = not self._is_multi_process or jax.process_index() == 0

    @property
    def on_accelerator(self) -> bool:
        return jax.default_backend() != "cpu"

    def place(self, array: Tensor) -> Tensor:
        if self._mesh is None:
            return jax.device_put(array)
        if not getattr(array, "is_fully_addressable", True):
            array = array.addressable_data(0)
        return jax.device_put(array, NamedSharding(self._mesh, PartitionSpec()))

    def _values(self, variables: list[keras.Variable]) -> list[Tensor]:
        values = [variable.value for variable in variables]
        return values if self._mesh is None else [self.place(value) for value in values]

    def variants(self, kernel: Kernel) -> list[Kernel]:
        variables = self.model.variables

        # The weights are arguments: a closure over them would freeze their first values.
        def stateless(values: Tensors, shared: Tensors, split: Tensors) -> Tensors:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return kernel(shared, split)

        mapped = stateless
        if self._mesh is not None:
            whole = PartitionSpec()
            by_rows = PartitionSpec("rows")
            mapped = jax.shard_map(
                stateless,
                mesh=self._mesh,
                in_specs=(whole, whole, by_rows),
                out_specs=by_rows,
                check_vma=False,
            )
        jitted = jax.jit(mapped) if self._distribution else jax_programs.Jitted(mapped)

        def compiled(shared: Tensors, split: Tensors) -> Tensors:
            return jitted(self._values(variables), shared, split)

        def eager(shared: Tensors, split: Tensors) -> Tensors:
            with jax.disable_jit():
                return mapped(self._values(variables), shared, list(map(self.place, split)))

        return [eager] if self.model.run_eagerly else [compiled, eager]

    def run_once(self, function: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
        """An eager call would compile each operation in turn: over a hundred for a ResNet."""
        variables = self.model.variables

        def stateless(values: Tensors, inputs: Tensors) -> Tensors:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return function(inputs)

        has_text = any(leaf.dtype.kind == "O" for leaf in inputs)
        if not (has_text or self.model.run_eagerly or self.is_distributed):
            jitted = jax_programs.Jitted(stateless)
            # A tensor from inside a loop, such as an RNN's, cannot leave a compiled function.
            with contextlib.suppress(jax.errors.UnexpectedTracerError):
                results = attempt(lambda: jitted(self._values(variables), inputs))
                if results is not None:
                    return results
        # Some layers run only on real values, as those that wrap TensorFlow do.
        results = function(inputs)
        return [None if isinstance(tensor, jax.core.Tracer) else tensor for tensor in results]

    def keep(self, tensor: Tensor) -> Tensor | None:
        return tensor

    def measuring(self) -> contextlib.AbstractContextManager[object]:
        if not self._is_multi_process or self._mesh is None:
            return contextlib.nullcontext()
        variables = self.model.variables
        return keras.StatelessScope(list(zip(variables, self._values(variables), strict=True)))

    def full_precision(self) -> contextlib.AbstractContextManager[object]:
        return jax.default_matmul_precision("highest")

    def gathered(self, batch: Nested) -> Nested:
        if not self._is_multi_process:
            return batch
        return multihost_utils.process_allgather(batch, tiled=True)

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        if not self._is_multi_process:
            return values
        words = values.view(np.uint32)  # JAX would round float64 on the way.
        return np.asarray(multihost_utils.broadcast_one_to_all(words)).view(values.dtype)
