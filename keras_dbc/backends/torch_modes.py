"""Gives one thread its own view of torch modules' `training` flags.

Fits in other threads may share a module, and must not find it in `eval()` during a measurement.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import keras
import torch

from keras_dbc.backends import keras_internals
from keras_dbc.utils import threads

_OWN_MODES = contextvars.ContextVar[dict[int, bool]]("own_modes")  # by the module's id


class _Mode:
    """Stands for `training` on every module. Torch's operations need it to be a real bool."""

    def __get__(self, module: torch.nn.Module | None, owner: type | None = None) -> bool:
        own = _OWN_MODES.get({})
        if id(module) in own:
            return own[id(module)]
        if module is None or "training" not in vars(module):
            raise AttributeError("training")
        return vars(module)["training"]

    def __set__(self, module: torch.nn.Module, is_training: bool) -> None:
        own = _OWN_MODES.get({})
        if id(module) in own:
            own[id(module)] = is_training
        else:
            vars(module)["training"] = is_training


@contextlib.contextmanager
def _modes_by_thread() -> Iterator[None]:
    torch.nn.Module.training = _Mode()
    try:
        yield
    finally:
        del torch.nn.Module.training


def _modules_in(model: keras.Model) -> Iterator[torch.nn.Module]:
    """Torch does not know of the layers that Keras keeps in a list."""
    for layer in (model, *keras_internals.all_layers(model)):
        yield from layer.modules()


@contextlib.contextmanager
def own_modes(model: keras.Model, is_training: bool) -> Iterator[None]:
    """Put its modules in this mode for this thread, and forget any that it sets meanwhile.

    A scripted module keeps its flag in C++, so there the change shows in every thread.
    """
    modes = dict(_OWN_MODES.get({}))
    with contextlib.ExitStack() as undo:
        undo.enter_context(threads.jointly("torch modes", _modes_by_thread))
        for module in _modules_in(model):
            if "training" in vars(module):
                modes[id(module)] = is_training
            else:
                undo.callback(setattr, module, "training", module.training)
                module.training = is_training
        undo.callback(_OWN_MODES.reset, _OWN_MODES.set(modes))
        yield
