"""PyTorch: eager calls without gradients, on tensors that stay on the device."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Arrays
from keras_dbc.backends.base import Kernel, Runtime, Tensors
from keras_dbc.utils import threads
from keras_dbc.utils.budget import BUDGET


@contextlib.contextmanager
def _set(settings: Iterable[tuple[Any, str, Any]]) -> Iterator[None]:
    """Each (owner, attribute, value) in turn, unless that is its value already."""
    with contextlib.ExitStack() as restore:
        for owner, name, value in settings:
            if (usual := getattr(owner, name)) != value:
                restore.callback(setattr, owner, name, usual)
                setattr(owner, name, value)
        yield


def _without_tf32() -> contextlib.AbstractContextManager[None]:
    """From the global switch down, so that those which follow it go on following."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if not hasattr(cudnn, "conv"):  # up to torch 2.8
        return _set((flags, "allow_tf32", False) for flags in (matmul, cudnn))
    switches = torch.backends, cudnn, matmul, cudnn.conv, cudnn.rnn
    return _set((flags, "fp32_precision", "ieee") for flags in switches)


def _parallel_wrapper(model: Any) -> DistributedDataParallel | None:
    """The wrapper through which several processes train `model`, made by Keras or by the user."""
    candidates = [*vars(model).values(), *model.modules()]
    return next((c for c in candidates if isinstance(c, DistributedDataParallel)), None)


class _Arrays(Arrays):
    library = torch

    def take(self, values: Any, rows: Any) -> Any:
        return values.index_select(0, rows)

    def pick(self, values: Any, columns: Any) -> Any:
        return values[torch.arange(len(values), device=values.device), columns]

    def cast(self, values: Any, dtype: Any) -> Any:
        return values.to(dtype)


class BackendRuntime(Runtime):
    arrays = _Arrays()
    takes_any_rows = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._device = keras.ops.convert_to_tensor(0.0).device
        self._group = getattr(_parallel_wrapper(model), "process_group", None)
        if any(hasattr(weight, "full_tensor") for weight in model.parameters()):  # `ModelParallel`
            self._group = torch.distributed.group.WORLD
            self.runs_alone = torch.distributed.get_world_size() == 1
        self._constants: dict[int, tuple[np.ndarray, Any]] = {}
        self.is_distributed = self._group is not None
        self.is_chief = self._group is None or self._group.rank() == 0

    @property
    def on_accelerator(self) -> bool:
        return self._device.type != "cpu"

    def cpu_call_bytes(self, depth: float) -> int:
        """Each layer's call costs time in Python, so a deep model needs more rows to pay for it."""
        return int(BUDGET.step * np.clip(depth / 3, 1, 4))

    def variants(self, kernel: Kernel) -> list[Kernel]:
        def stateless(shared: Tensors, split: Tensors) -> Tensors:
            with keras.StatelessScope():
                return kernel(shared, [keras.ops.convert_to_tensor(t) for t in split])

        return [stateless]

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        with torch.no_grad(), _set((module, "training", False) for module in self.model.modules()):
            try:
                yield
            finally:
                self._constants.clear()

    def full_precision(self) -> contextlib.AbstractContextManager[Any]:
        return threads.jointly("tf32", _without_tf32)

    def constant(self, array: np.ndarray, convert: Callable[[np.ndarray], Any]) -> Any:
        """It is copied from the host once in a measurement. A layer may change what it is given."""
        if id(array) not in self._constants:
            self._constants[id(array)] = array, convert(array)
        tensor = self._constants[id(array)][1]
        return tensor.clone() if torch.is_tensor(tensor) else tensor

    def whole(self, tensor: Any) -> Any:
        return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor

    def require_same(self, fingerprint: str) -> None:
        if self.runs_alone:
            return
        torch.distributed.all_gather_object(
            found := [None] * torch.distributed.get_world_size(), fingerprint
        )
        if len(set(found)) > 1:
            raise ValueError(
                "The processes of a ModelParallel run the model together, but have different rows. "
                "Pass all of them the same ones, as in DBCCallback(x, y)."
            )

    def buffers(self, layer: Any) -> list[Any]:
        parts = layer, *keras_internals.all_layers(layer)
        return list({id(b): b for part in parts for b in part.buffers()}.values())

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        if self._group is None:
            return values
        shared = torch.tensor(values, device=self._device)
        chief = torch.distributed.get_global_rank(self._group, 0)
        torch.distributed.broadcast(shared, chief, self._group)
        return shared.cpu().numpy()
