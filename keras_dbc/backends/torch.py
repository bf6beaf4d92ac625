"""PyTorch: eager calls without gradients, on tensors that stay on the device."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import torch

from keras_dbc.backends.base import Kernel, Runtime, Tensors


class BackendRuntime(Runtime):
    call_cost = 2

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._device = keras.ops.convert_to_tensor(0.0).device
        self.on_accelerator = self._device.type != "cpu"

    def variants(self, kernel: Kernel) -> list[Kernel]:
        def stateless(shared: Tensors, split: Tensors) -> Tensors:
            with keras.StatelessScope():
                return kernel(shared, [keras.ops.convert_to_tensor(t) for t in split])

        return [stateless]

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        cuda = [self._device] if self._device.type == "cuda" else []
        with torch.no_grad(), torch.random.fork_rng(cuda), contextlib.ExitStack() as restore:
            for flags in (torch.backends.cuda.matmul, torch.backends.cudnn.conv):
                restore.callback(setattr, flags, "fp32_precision", flags.fp32_precision)
                flags.fp32_precision = "ieee"
            for module in self.model.modules():
                restore.callback(setattr, module, "training", module.training)
            self.model.eval()
            yield
