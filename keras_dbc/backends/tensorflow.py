"""TensorFlow: a `tf.function`, split across the replicas of a distribution strategy."""

import contextlib
import functools
from collections.abc import Hashable, Iterator

import keras
import tensorflow as tf

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Arrays, DType, Tensor
from keras_dbc.backends.base import Kernel, Runtime, Tensors, overrides
from keras_dbc.backends.tensorflow_programs import Program
from keras_dbc.utils import threads
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET


class _Arrays(Arrays):
    library = tf
    amax = staticmethod(tf.reduce_max)
    any = staticmethod(tf.reduce_any)
    sum = staticmethod(tf.reduce_sum)
    concatenate = staticmethod(tf.concat)
    isfinite = staticmethod(tf.math.is_finite)

    def take(self, values: Tensor, rows: Tensor) -> Tensor:
        return tf.gather(values, rows)

    def pick(self, values: Tensor, columns: Tensor) -> Tensor:
        return tf.gather(values, columns, batch_dims=1)

    def cast(self, values: Tensor, dtype: DType) -> Tensor:
        return tf.cast(values, dtype)

    def put(self, values: Tensor, indices: Tensor, new: Tensor) -> Tensor:
        return tf.tensor_scatter_nd_update(values, indices[:, None], new)


class _CompiledKernel:
    """A kernel that is traced once for each set of shapes and dtypes.

    It keeps those few programs for as long as it lives. With `any_rows`, one program serves every
    number of rows.
    """

    def __init__(self, kernel: Kernel, xla: bool = False, any_rows: bool = False) -> None:
        self._kernel = kernel
        self._xla = xla
        self._any_rows = any_rows
        self._programs: dict[Hashable, Program] = {}

    def __call__(self, shared: Tensors, split: Tensors) -> Tensors:
        tensors = [tf.convert_to_tensor(values) for values in (*shared, *split)]
        n_shared = len(shared)
        signature = []
        for index, tensor in enumerate(tensors):
            shape = tuple(tensor.shape)
            if self._any_rows and index >= n_shared:
                shape = (None, *shape[1:])
            signature.append((shape, tensor.dtype))
        key = (n_shared, *signature)
        if key not in self._programs:
            specs = [tf.TensorSpec(shape, dtype) for shape, dtype in signature]
            self._programs[key] = self._trace(n_shared, specs)
        return self._programs[key](*tensors)

    def _trace(self, n_shared: int, specs: list[tf.TensorSpec]) -> Program:
        kernel = self._kernel

        def flat(*tensors: Tensor) -> Tensors:
            return list(kernel(tensors[:n_shared], tensors[n_shared:]))

        return Program(flat, specs, self._xla)


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    config = tf.config.experimental
    was_enabled = config.tensor_float_32_execution_enabled()
    config.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        config.enable_tensor_float_32_execution(was_enabled)


class BackendRuntime(Runtime):
    arrays = _Arrays()

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self._strategy = model.distribute_strategy
        if isinstance(self._strategy, tf.distribute.MirroredStrategy | tf.distribute.TPUStrategy):
            self.replicas = self._strategy.num_replicas_in_sync
        self.is_distributed = any(
            isinstance(v.value, tf.distribute.DistributedValues) for v in model.variables[:1]
        )
        self.takes_any_rows = self.replicas == 1 and not self.on_accelerator

    @property
    def on_accelerator(self) -> bool:
        return any(device.device_type != "CPU" for device in tf.config.list_logical_devices())

    def cpu_call_bytes(self, depth: float) -> int:
        """oneDNN gains from large batches. Without it, each layer's output must fit a step."""
        return int(BUDGET.step * min(depth, 16))

    def variants(self, kernel: Kernel) -> list[Kernel]:
        def stateless(values: Tensors, shared: Tensors, split: Tensors) -> Tensors:
            variables = self.model.non_trainable_variables
            with keras.StatelessScope(list(zip(variables, values, strict=False))):
                return kernel(shared, [tf.convert_to_tensor(t) for t in split])

        def mirrored(shared: Tensors, split: Tensors) -> Tensors:
            def share_of(context: tf.distribute.experimental.ValueContext) -> Tensors:
                replica = context.replica_id_in_sync_group
                return [tf.split(tensor, self.replicas)[replica] for tensor in split]

            shares = self._strategy.experimental_distribute_values_from_function(share_of)
            # Replicas' moving statistics differ. All must use those that would be saved.
            values = [tf.convert_to_tensor(v.value) for v in self.model.non_trainable_variables]
            unconverted = tf.autograph.experimental.do_not_convert(
                threads.with_our_overrides(stateless)
            )
            results = self._strategy.run(unconverted, args=(values, shared, shares))
            by_replica = [self._strategy.experimental_local_results(result) for result in results]
            return [tf.concat(parts, 0) for parts in by_replica]

        run = mirrored if self.replicas > 1 else functools.partial(stateless, ())
        if self.model.run_eagerly:
            return [run]
        if self.takes_any_rows:  # On a CPU, XLA's convolutions are slower than TensorFlow's own.
            return [_CompiledKernel(run, any_rows=True), run]
        if self.replicas > 1:
            return [tf.function(functools.partial(run), autograph=False), run]
        # `model.jit_compile` is no guide: layers that turn it off, such as augmentation, often do
        # nothing in inference.
        return [_CompiledKernel(run, xla=True), _CompiledKernel(run), run]

    def from_all_replicas(self, tensor: Tensor) -> Tensor:
        if self._strategy.num_replicas_in_sync == 1:
            return tensor
        return tf.distribute.get_replica_context().all_gather(tf.cast(tensor, "float32"), axis=0)

    def build_as_first_step(self, batch: Nested) -> None:
        """Only a trace shows which weights will train. It is Keras's own, which the step reuses."""
        model = self.model
        if model.built and model.optimizer.built:
            return
        if not model.run_eagerly:
            keras_internals.traced_train_step(model).get_concrete_function(batch)
        elif not overrides(model, "train_step"):
            keras_internals.build_for_training(model, batch)

    def measuring(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def full_precision(self) -> contextlib.AbstractContextManager[object]:
        return threads.jointly("tf32", _without_tf32)
