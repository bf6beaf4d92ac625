"""TensorFlow: a `tf.function`, split across the replicas of a `MirroredStrategy`."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from keras_dbc.backends.arrays import Arrays
from keras_dbc.backends.base import Kernel, Runtime, Tensors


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


class BackendRuntime(Runtime):
    arrays = _Arrays()

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._strategy = model.distribute_strategy
        if isinstance(self._strategy, tf.distribute.MirroredStrategy):
            self.replicas = self._strategy.num_replicas_in_sync

    @property
    def on_accelerator(self) -> bool:
        return bool(tf.config.get_visible_devices("GPU"))

    def variants(self, kernel: Kernel) -> list[Kernel]:
        def stateless(shared: Tensors, split: Tensors, values: Tensors = ()) -> Tensors:
            variables = self.model.non_trainable_variables
            with keras.StatelessScope(list(zip(variables, values, strict=False))):
                return kernel(shared, [tf.convert_to_tensor(t) for t in split])

        def mirrored(shared: Tensors, split: Tensors) -> Tensors:
            shares = self._strategy.experimental_distribute_values_from_function(
                lambda c: [tf.split(t, self.replicas)[c.replica_id_in_sync_group] for t in split]
            )
            # Replicas' moving statistics differ. All must use those that would be saved.
            values = [tf.convert_to_tensor(v.value) for v in self.model.non_trainable_variables]
            unconverted = tf.autograph.experimental.do_not_convert(stateless)
            results = self._strategy.run(unconverted, args=(shared, shares, values))
            return [tf.concat(self._strategy.experimental_local_results(r), 0) for r in results]

        run = mirrored if self.replicas > 1 else stateless
        if self.model.run_eagerly:
            return [run]
        # On a CPU, XLA's convolutions are slower than TensorFlow's own. `model.jit_compile` is no
        # guide: layers that turn it off, such as augmentation, often do nothing in inference.
        try_xla = self.on_accelerator and self.replicas == 1
        modes = [True, False] if try_xla else [False]
        # TensorFlow counts traces by code object, and would warn of retracing across engines.
        options = [{"autograph": False, "jit_compile": xla} for xla in modes]
        return [*(tf.function(functools.partial(run), **o) for o in options), run]

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        config = tf.config.experimental
        tf32 = config.tensor_float_32_execution_enabled()
        config.enable_tensor_float_32_execution(False)
        try:
            yield
        finally:
            config.enable_tensor_float_32_execution(tf32)
