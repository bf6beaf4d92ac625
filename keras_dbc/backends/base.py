"""What each backend provides."""

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_dbc.backends.arrays import Arrays, Tensor
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.errors import is_out_of_memory

Tensors = Sequence[Tensor]
Kernel = Callable[[Tensors, Tensors], Tensors]
"""A function of `(shared, split)` tensors. Each replica gets all of `shared` and an equal share
of the rows of `split`, and the replicas' results are concatenated."""


class Runtime(abc.ABC):
    """Runs kernels with the model's current weights, and changes none of its state."""

    arrays: Arrays
    replicas = 1
    is_chief = True
    is_distributed = False  # over several devices or processes
    runs_alone = True  # or else every process must make each call of the model
    takes_any_rows = False  # without compiling again for each number of them

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    @abc.abstractmethod
    def on_accelerator(self) -> bool: ...

    def cpu_call_bytes(self, depth: float) -> int:
        """For all the activations of one call, which are `depth` times as large as the widest."""
        return BUDGET.step

    @abc.abstractmethod
    def variants(self, kernel: Kernel) -> list[Kernel]:
        """Ways to run `kernel`, fastest first."""

    @abc.abstractmethod
    def measuring(self) -> contextlib.AbstractContextManager[Any]:
        """Inference mode."""

    @abc.abstractmethod
    def full_precision(self) -> contextlib.AbstractContextManager[Any]:
        """Float32 arithmetic without TF32."""

    def run_once(self, function: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
        """A function of the model that is not worth compiling, unless each operation would be."""
        return function(inputs)

    def keep(self, tensor: Tensor) -> Tensor | None:
        """Inside `run_once`, a value to return from it, or None if the tensor cannot leave."""
        try:
            return to_numpy(tensor)  # at once, so that the device holds no more than in a call
        except (TypeError, NotImplementedError, ValueError):
            return None

    def constant(self, array: np.ndarray, convert: Callable[[np.ndarray], Any]) -> Any:
        """A tensor that a kernel needs in each of its calls."""
        return convert(array)

    def whole(self, tensor: Any) -> Any:
        """A tensor that may be spread over several processes, on this one."""
        return tensor

    def require_same(self, fingerprint: str) -> None:  # noqa: B027 (most need nothing)
        """Of the rows, if several processes must run the model together."""

    def buffers(self, layer: Any) -> list[Any]:
        """The tensors in `layer` that are no weights of Keras's, as a wrapped torch module has."""
        return []

    def place(self, array: np.ndarray) -> Any:
        return keras.ops.convert_to_tensor(array)

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        """The chief worker's `values`. Every worker must make the same calls."""
        return values

    def compile(self, kernel: Kernel) -> Kernel:
        """The fastest variant of `kernel` that the model's layers accept."""
        variants = self.variants(kernel)

        def run(shared: Tensors, split: Tensors) -> Tensors:
            index = 0
            while True:
                try:
                    result = variants[index](shared, split)
                except Exception as error:
                    index += 1
                    if index == len(variants) or is_out_of_memory(error):
                        raise
                else:
                    variants[:] = [variants[index]]
                    return result

        return run
