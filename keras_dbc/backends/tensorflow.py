"""TensorFlow: a `tf.function`, split across the replicas of a distribution strategy."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from keras_dbc.backends.arrays import Arrays, Tensor
from keras_dbc.backends.base import Kernel, Runtime, Tensors
from keras_dbc.backends.tensorflow_programs import Flat, Program
from keras_dbc.utils import threads
from keras_dbc.utils.budget import BUDGET


class _Arrays(Arrays):
    library = tf
    amax, any, sum = map(staticmethod, (tf.reduce_max, tf.reduce_any, tf.reduce_sum))
    concatenate, isfinite = map(staticmethod, (tf.concat, tf.math.is_finite))

    def take(self, values: Any, rows: Any) -> Any:
        return tf.gather(values, rows)

    def pick(self, values: Any, columns: Any) -> Any:
        return tf.gather(values, columns, batch_dims=1)

    def cast(self, values: Any, dtype: Any) -> Any:
        return tf.cast(values, dtype)

    def put(self, values: Any, places: Any, new: Any) -> Any:
        return tf.tensor_scatter_nd_update(values, places[:, None], new)


def _compiled(kernel: Kernel, xla: bool = False, any_rows: bool = False) -> Kernel:
    """It is traced for each set of shapes. With `any_rows`, the number of rows is left open."""

    @functools.cache
    def program(n_shared: int, *kinds: tuple[tuple[int | None, ...], tf.DType]) -> Flat:
        def flat(*tensors: Tensor) -> Tensors:
            return list(kernel(tensors[:n_shared], tensors[n_shared:]))

        return Program(flat, [tf.TensorSpec(*kind) for kind in kinds], xla)

    def run(shared: Tensors, split: Tensors) -> Tensors:
        tensors = [tf.convert_to_tensor(values) for values in (*shared, *split)]
        shapes = [tuple(tensor.shape) for tensor in tensors]
        if any_rows:
            shapes[len(shared) :] = [(None, *shape[1:]) for shape in shapes[len(shared) :]]
        kinds = zip(shapes, (tensor.dtype for tensor in tensors), strict=True)
        return program(len(shared), *kinds)(*tensors)

    return run


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    config = tf.config.experimental
    tf32 = config.tensor_float_32_execution_enabled()
    config.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        config.enable_tensor_float_32_execution(tf32)


class BackendRuntime(Runtime):
    arrays = _Arrays()

    def __init__(self, model: Any) -> None:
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
        """oneDNN pools its memory, and convolves large batches twice as fast."""
        return BUDGET.limit // 2

    def variants(self, kernel: Kernel) -> list[Kernel]:
        def stateless(values: Tensors, shared: Tensors, split: Tensors) -> Tensors:
            variables = self.model.non_trainable_variables
            with keras.StatelessScope(list(zip(variables, values, strict=False))):
                return kernel(shared, [tf.convert_to_tensor(t) for t in split])

        def mirrored(shared: Tensors, split: Tensors) -> Tensors:
            shares = self._strategy.experimental_distribute_values_from_function(
                lambda c: [tf.split(t, self.replicas)[c.replica_id_in_sync_group] for t in split]
            )
            # Replicas' moving statistics differ. All must use those that would be saved.
            values = [tf.convert_to_tensor(v.value) for v in self.model.non_trainable_variables]
            unconverted = tf.autograph.experimental.do_not_convert(
                threads.with_our_overrides(stateless)
            )
            results = self._strategy.run(unconverted, args=(values, shared, shares))
            return [tf.concat(self._strategy.experimental_local_results(r), 0) for r in results]

        run = mirrored if self.replicas > 1 else functools.partial(stateless, ())
        if self.model.run_eagerly:
            return [run]
        if self.takes_any_rows:  # on a CPU, XLA's convolutions are slower than TensorFlow's own
            return [_compiled(run, any_rows=True), run]
        if self.replicas > 1:
            return [tf.function(functools.partial(run), autograph=False), run]
        # `model.jit_compile` is no guide: layers that turn it off, such as augmentation, often do
        # nothing in inference.
        return [_compiled(run, xla=True), _compiled(run), run]

    def measuring(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def full_precision(self) -> contextlib.AbstractContextManager[Any]:
        return threads.jointly("tf32", _without_tf32)
