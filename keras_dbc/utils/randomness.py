"""Running users' code without moving the random generators that training will use."""

import contextlib
import functools
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_dbc.utils.threads import others_run_user_code

_NESTED = ("dataset", "sampler", "batch_sampler")  # attributes that may hold generators in turn


class _Generator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]

    def snapshot(self) -> bytes:
        state = self.get_state()
        return pickle.dumps(state.numpy() if hasattr(state, "numpy") else state)


def _as_generator(value: Any) -> _Generator | None:
    torch = sys.modules.get("torch")
    if value is random or isinstance(value, random.Random):
        return _Generator(value.getstate, value.setstate)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return _Generator(lambda: bits.state, functools.partial(setattr, bits, "state"))
    is_torchs = torch is not None and isinstance(value, torch.Generator)
    if value is np.random or isinstance(value, np.random.RandomState) or is_torchs:
        return _Generator(value.get_state, value.set_state)
    return value if isinstance(value, _Generator) else None


def _attributes(owner: Any, depth: int = 3) -> Iterator[Any]:
    """The attributes of a stream, and of its data set and samplers."""
    for name, value in getattr(owner, "__dict__", {}).items():
        yield value
        if name in _NESTED and depth:
            yield from _attributes(value, depth - 1)


def _global_generators(with_torch: bool) -> list[Any]:
    found: list[Any] = [random, np.random]
    torch = sys.modules.get("torch")
    if torch and with_torch:
        devices = (module for module in (torch.cuda, torch.xpu) if module.is_initialized())
        found += [torch.default_generator, *(g for d in devices for g in d.default_generators)]
        if torch.backends.mps.is_available():
            found.append(_Generator(torch.mps.get_rng_state, torch.mps.set_rng_state))
    return found


class SavedStates:
    """The global generators, and those that `stream` holds, as they are now.

    Nothing tells which thread has drawn from a global one. So they are left alone while another
    thread runs the user's code, which would otherwise get its numbers twice.
    """

    def __init__(self, stream: Any = None, with_torch: bool = True) -> None:
        shared = _global_generators(with_torch)
        self._was_alone = not others_run_user_code()
        own = (value for value in _attributes(stream) if not any(value is g for g in shared))
        self._shared, self._own = (
            [(g, g.get_state(), g.snapshot()) for g in filter(None, map(_as_generator, values))]
            for values in (shared, own)
        )

    def rewind(self) -> bool:
        """Return whether any generator had moved."""
        shared, own = (
            [(g, state) for g, state, before in saved if g.snapshot() != before]
            for saved in (self._shared, self._own)
        )
        is_alone = bool(shared) and self._was_alone and not others_run_user_code()
        for generator, state in (*own, *(shared if is_alone else ())):
            generator.set_state(state)
        return bool(shared or own)


@contextlib.contextmanager
def preserved(stream: Any = None) -> Iterator[None]:
    saved = SavedStates(stream)
    try:
        yield
    finally:
        saved.rewind()
