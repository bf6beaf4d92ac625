"""What each backend provides in order to run a model for measuring."""

import abc
import contextlib
import functools
from collections.abc import Callable, Sequence

import keras
import numpy as np

from keras_dbc.backends.arrays import Arrays, Tensor
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.failures import attempt

Tensors = Sequence[Tensor]
Kernel = Callable[[Tensors, Tensors], Tensors]
"""A function of `(shared, split)` tensors. Each replica gets all of `shared` and an equal share
of the rows of `split`, and the replicas' results are concatenated."""


def overrides(model: keras.Model, method: str) -> bool:
    """Whether the model has its own version of a method of `keras.Model`."""
    return method in vars(model) or getattr(type(model), method) is not getattr(keras.Model, method)


class Runtime(abc.ABC):
    """Runs kernels with the model's current weights, and changes none of its state.

    Attributes:
        arrays: The backend's array functions.
        replicas: The number of devices that share the rows of each call.
        is_chief: Whether this is the first of the processes that train together, or the only one.
        is_distributed: Whether the model is spread over several devices or processes.
        runs_alone: False if every process must take part in each call of the model.
        takes_any_rows: Whether a kernel takes any number of rows without compiling again.
    """

    arrays: Arrays
    replicas = 1
    is_chief = True
    is_distributed = False
    runs_alone = True
    takes_any_rows = False

    def __init__(self, model: keras.Model) -> None:
        self.model = model

    @property
    @abc.abstractmethod
    def on_accelerator(self) -> bool: ...

    def cpu_call_bytes(self, depth: float) -> int:
        """The memory for one call's activations, which are `depth` times as large as the widest."""
        return BUDGET.step

    @abc.abstractmethod
    def variants(self, kernel: Kernel) -> list[Kernel]:
        """Ways to run `kernel`, fastest first."""

    @abc.abstractmethod
    def measuring(self) -> contextlib.AbstractContextManager[object]:
        """A context in which the backend is in inference mode."""

    @abc.abstractmethod
    def full_precision(self) -> contextlib.AbstractContextManager[object]:
        """A context in which float32 arithmetic does not use TF32."""

    def run_once(self, function: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
        """Run a function of the model that is needed once, compiled only where that is faster."""
        return function(inputs)

    def keep(self, tensor: Tensor) -> Tensor | None:
        """Inside `run_once`, a value to return from it, or None if the tensor cannot leave."""
        try:
            # Copying it at once means that the device holds no more than in a plain call.
            return to_numpy(tensor)
        except (TypeError, NotImplementedError, ValueError):
            return None

    def constant(self, array: np.ndarray, convert: Callable[[np.ndarray], Tensor]) -> Tensor:
        """A tensor that a kernel needs in each of its calls."""
        return convert(array)

    def whole(self, tensor: Tensor) -> Tensor:
        """Gather on this process a tensor that may be spread over several."""
        return tensor

    def gathered(self, batch: Nested) -> Nested:
        """One of `fit`'s batches, such that this process can read it. All must make this call."""
        return batch

    def from_all_replicas(self, tensor: Tensor) -> Tensor:
        """Inside a step, the rows of every replica, in a form that outlasts Keras's averaging."""
        return tensor

    def build_as_first_step(self, batch: Nested) -> None:  # noqa: B027 (most need nothing)
        """Build the model and its optimizer, if `fit` leaves that to its first step."""

    def require_same(self, fingerprint: str) -> None:  # noqa: B027 (most need nothing)
        """Raise if processes that must run the model together have different rows."""

    def buffers(self, layer: keras.Layer) -> list[Tensor]:
        """The tensors in `layer` that are no weights of Keras's, as a wrapped torch module has."""
        return []

    def place(self, array: np.ndarray) -> Tensor:
        """Move an array to the device."""
        return keras.ops.convert_to_tensor(array)

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        """The chief worker's `values`. Every worker must make the same calls."""
        return values

    def compile(self, kernel: Kernel) -> Kernel:
        """The fastest variant of `kernel` that the model's layers accept, as a call will show."""
        variants = self.variants(kernel)

        def run(shared: Tensors, split: Tensors) -> Tensors:
            nonlocal variants
            *faster, slowest = variants
            for variant in faster:
                result = attempt(functools.partial(variant, shared, split))
                if result is not None:
                    variants = [variant]
                    return result
            result = slowest(shared, split)
            variants = [slowest]
            return result

        return run
