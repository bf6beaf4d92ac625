"""Running users' code without moving the random generators that training will use."""

import contextlib
import functools
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

_NESTED = ("dataset", "sampler", "batch_sampler")  # attributes that may hold generators in turn
_WATCH_SECONDS = 0.02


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
    return None


def _attributes(owner: Any, depth: int = 3) -> Iterator[Any]:
    """The attributes of a stream, and of its data set and samplers."""
    for name, value in getattr(owner, "__dict__", {}).items():
        yield value
        if name in _NESTED and depth:
            yield from _attributes(value, depth - 1)


class SavedStates:
    """The global generators, and those that `stream` holds, as they are now."""

    def __init__(self, stream: Any = None) -> None:
        torch = sys.modules.get("torch")
        shared = [random, np.random, *([torch.default_generator] if torch else [])]
        generators = filter(None, map(_as_generator, [*shared, *_attributes(stream)]))
        self._saved = [(g, g.get_state(), g.snapshot()) for g in generators]

    def rewind(self) -> bool:
        """Return whether any generator had moved."""
        moved = [(g, state) for g, state, before in self._saved if g.snapshot() != before]
        for generator, state in moved:
            if not _is_in_use(generator):
                generator.set_state(state)
        return bool(moved)


def _is_in_use(generator: _Generator) -> bool:
    """Whether another thread is drawing from it, and would get its numbers twice if rewound."""
    before = generator.snapshot()
    time.sleep(_WATCH_SECONDS)
    return generator.snapshot() != before


@contextlib.contextmanager
def preserved(stream: Any = None) -> Iterator[None]:
    saved = SavedStates(stream)
    try:
        yield
    finally:
        saved.rewind()
