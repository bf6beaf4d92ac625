"""PyTorch: eager calls without gradients, on tensors that stay on the device."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import keras
import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Arrays, DType, Tensor
from keras_dbc.backends.base import Kernel, Runtime, Tensors
from keras_dbc.backends.torch_modes import own_modes
from keras_dbc.utils import threads
from keras_dbc.utils.budget import BUDGET


@contextlib.contextmanager
def _temporarily_set(owners: Iterable[object], name: str, value: object) -> Iterator[None]:
    """Set an attribute of each owner in turn, unless it has that value already."""
    with contextlib.ExitStack() as restore:
        for owner in owners:
            usual = getattr(owner, name)
            if usual != value:
                restore.callback(setattr, owner, name, usual)
                setattr(owner, name, value)
        yield


def _without_tf32() -> contextlib.AbstractContextManager[None]:
    matmul = torch.backends.cuda.matmul
    cudnn = torch.backends.cudnn
    if not hasattr(cudnn, "conv"):  # Up to version 2.8, torch has only these two switches.
        return _temporarily_set([matmul, cudnn], "allow_tf32", False)
    # The global switch comes first, so that those which follow it go on following it.
    switches = [torch.backends, cudnn, matmul, cudnn.conv, cudnn.rnn]
    return _temporarily_set(switches, "fp32_precision", "ieee")


def _parallel_wrapper(model: keras.Model) -> DistributedDataParallel | None:
    """The wrapper through which several processes train `model`, made by Keras or by the user."""
    for candidate in (*vars(model).values(), *model.modules()):
        if isinstance(candidate, DistributedDataParallel):
            return candidate
    return None


class _Arrays(Arrays):
    library = torch

    def take(self, values: Tensor, rows: Tensor) -> Tensor:
        return values.index_select(0, rows)

    def pick(self, values: Tensor, columns: Tensor) -> Tensor:
        return values[torch.arange(len(values), device=values.device), columns]

    def cast(self, values: Tensor, dtype: DType) -> Tensor:
        return values.to(dtype)


class BackendRuntime(Runtime):
    arrays = _Arrays()
    takes_any_rows = True

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self._device = keras.ops.convert_to_tensor(0.0).device
        self._group = getattr(_parallel_wrapper(model), "process_group", None)
        is_model_parallel = any(hasattr(weight, "full_tensor") for weight in model.parameters())
        if is_model_parallel:
            self._group = torch.distributed.group.WORLD
            self.runs_alone = torch.distributed.get_world_size() == 1
        # Constants are kept by their array's id, with the array, until the measurement ends.
        self._constants: dict[int, tuple[np.ndarray, Tensor]] = {}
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
        with torch.no_grad(), own_modes(self.model, is_training=False):
            try:
                yield
            finally:
                self._constants.clear()

    def full_precision(self) -> contextlib.AbstractContextManager[object]:
        return threads.jointly("tf32", _without_tf32)

    def constant(self, array: np.ndarray, convert: Callable[[np.ndarray], Tensor]) -> Tensor:
        """The array is copied from the host once in each measurement."""
        if id(array) not in self._constants:
            self._constants[id(array)] = (array, convert(array))
        _, tensor = self._constants[id(array)]
        # A layer may change what it is given, so it gets a copy.
        return tensor.clone() if torch.is_tensor(tensor) else tensor

    def whole(self, tensor: Tensor) -> Tensor:
        return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor

    def require_same(self, fingerprint: str) -> None:
        if self.runs_alone:
            return
        fingerprints = [None] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(fingerprints, fingerprint)
        if len(set(fingerprints)) > 1:
            raise ValueError(
                "The processes of a ModelParallel run the model together, but have different rows. "
                "Pass all of them the same ones, as in DBCCallback(x, y)."
            )

    def buffers(self, layer: keras.Layer) -> list[Tensor]:
        by_id = {}
        for part in (layer, *keras_internals.all_layers(layer)):
            for buffer in part.buffers():
                by_id[id(buffer)] = buffer
        return list(by_id.values())

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        if self._group is None:
            return values
        shared = torch.tensor(values, device=self._device)
        chief = torch.distributed.get_global_rank(self._group, 0)
        torch.distributed.broadcast(shared, chief, self._group)
        return shared.cpu().numpy()
