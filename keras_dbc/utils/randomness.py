"""Runs users' code without moving the random generators that training will use."""

import contextlib
import functools
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keras_dbc.utils.threads import others_run_user_code

_State: TypeAlias = Any
"""A generator's state, in its own library's form."""

_NESTED = ("dataset", "sampler", "batch_sampler")  # These attributes may hold generators in turn.


class _Generator(NamedTuple):
    """A random generator of Python, NumPy or torch, behind one interface."""

    get_state: Callable[[], _State]
    set_state: Callable[[_State], object]

    def snapshot(self) -> bytes:
        """The state, in a form that can be compared."""
        state = self.get_state()
        if hasattr(state, "numpy"):
            state = state.numpy()
        return pickle.dumps(state)


class _SavedState(NamedTuple):
    generator: _Generator
    state: _State
    snapshot: bytes

    def has_moved(self) -> bool:
        return self.generator.snapshot() != self.snapshot

    def restore(self) -> None:
        self.generator.set_state(self.state)


def _as_generator(value: Any) -> _Generator | None:
    """None if the value is no random generator."""
    if value is random or isinstance(value, random.Random):
        return _Generator(value.getstate, value.setstate)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return _Generator(lambda: bits.state, functools.partial(setattr, bits, "state"))
    torch = sys.modules.get("torch")
    is_from_torch = torch is not None and isinstance(value, torch.Generator)
    if value is np.random or isinstance(value, np.random.RandomState) or is_from_torch:
        return _Generator(value.get_state, value.set_state)
    return value if isinstance(value, _Generator) else None


def _save(values: Iterable[object]) -> list[_SavedState]:
    """The states of those values that are generators."""
    saved = []
    for value in values:
        generator = _as_generator(value)
        if generator is not None:
            saved.append(_SavedState(generator, generator.get_state(), generator.snapshot()))
    return saved


def _attributes(owner: object, depth: int = 3) -> Iterator[object]:
    """The attributes of a stream, and of its data set and samplers."""
    for name, value in getattr(owner, "__dict__", {}).items():
        yield value
        if name in _NESTED and depth > 0:
            yield from _attributes(value, depth - 1)


def _global_generators(with_torch: bool) -> list[object]:
    found: list[object] = [random, np.random]
    torch = sys.modules.get("torch")
    if torch is None or not with_torch:
        return found
    found.append(torch.default_generator)
    for device_module in (torch.cuda, torch.xpu):
        if device_module.is_initialized():
            found.extend(device_module.default_generators)
    if torch.backends.mps.is_available():
        found.append(_Generator(torch.mps.get_rng_state, torch.mps.set_rng_state))
    return found


class SavedStates:
    """The global generators, and those that `stream` holds, as they are now.

    Nothing tells which thread has drawn from a global one. So they are left alone while another
    thread runs the user's code, which would otherwise get its numbers twice.
    """

    def __init__(self, stream: object = None, with_torch: bool = True) -> None:
        global_generators = _global_generators(with_torch)
        global_ids = {id(generator) for generator in global_generators}
        self._was_alone = not others_run_user_code()
        self._global = _save(global_generators)
        self._own = _save(value for value in _attributes(stream) if id(value) not in global_ids)

    def rewind(self) -> bool:
        """Put the generators back, and return whether any had moved."""
        moved_global = [saved for saved in self._global if saved.has_moved()]
        moved_own = [saved for saved in self._own if saved.has_moved()]
        for saved in moved_own:
            saved.restore()
        if moved_global and self._was_alone and not others_run_user_code():
            for saved in moved_global:
                saved.restore()
        return bool(moved_global or moved_own)


@contextlib.contextmanager
def preserved(stream: object = None) -> Iterator[None]:
    """A context that leaves the global generators, and those of `stream`, as it found them."""
    saved = SavedStates(stream)
    try:
        yield
    finally:
        saved.rewind()
