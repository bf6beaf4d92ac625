"""PyTorch: eager calls without gradients, on tensors that stay on the device."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from keras_dbc.backends.arrays import Arrays
from keras_dbc.backends.base import Kernel, Runtime, Tensors
from keras_dbc.utils import keras_internals


def _full_precision_settings() -> list[tuple[Any, str, Any]]:
    """(owner, attribute, value) for each switch that turns TF32 off."""
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    if hasattr(cudnn, "conv"):  # from torch 2.9
        return [(flags, "fp32_precision", "ieee") for flags in (cuda.matmul, cudnn.conv, cudnn.rnn)]
    return [(flags, "allow_tf32", False) for flags in (cuda.matmul, cudnn)]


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
        self.is_chief = self._group is None or self._group.rank() == 0

    @property
    def on_accelerator(self) -> bool:
        return self._device.type != "cpu"

    def variants(self, kernel: Kernel) -> list[Kernel]:
        def stateless(shared: Tensors, split: Tensors) -> Tensors:
            with keras.StatelessScope():
                return kernel(shared, [keras.ops.convert_to_tensor(t) for t in split])

        return [stateless]

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        with torch.no_grad(), contextlib.ExitStack() as restore:
            if self._device.type == "cuda":
                state = torch.cuda.get_rng_state(self._device)
                restore.callback(torch.cuda.set_rng_state, state, self._device)
            modes = [(module, "training", False) for module in self.model.modules()]
            for owner, name, value in (*_full_precision_settings(), *modes):
                restore.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            yield

    def buffers(self, layer: Any) -> list[Any]:
        return [b for part in (layer, *keras_internals.all_layers(layer)) for b in part.buffers()]

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        if self._group is None:
            return values
        shared = torch.tensor(values, device=self._device)
        chief = torch.distributed.get_global_rank(self._group, 0)
        torch.distributed.broadcast(shared, chief, self._group)
        return shared.cpu().numpy()
