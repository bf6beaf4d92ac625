"""ModelOptions a stream without moving the random generators that training will use."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_NESTED = ("dataset", "sampler", "batch_sampler")


def _holdings(owner: Any, depth: int = 3) -> Iterator[Any]:
    """The attributes of a stream, and of its data set and samplers."""
    for name, value in getattr(owner, "__dict__", {}).items():
        yield value
        if name in _NESTED and depth:
            yield from _holdings(value, depth - 1)


@contextlib.contextmanager
def preserved(stream: Any = None) -> Iterator[None]:
    """Restore the global generators, and those that `stream` holds, on leaving."""
    generators = [random, np.random, *_holdings(stream)]
    torch = sys.modules.get("torch")
    if torch is not None:
        generators.append(torch.default_generator)
    with contextlib.ExitStack() as restore:
        for g in generators:
            if g is random or isinstance(g, random.Random):
                restore.callback(g.setstate, g.getstate())
            elif isinstance(g, np.random.Generator):
                restore.callback(setattr, g.bit_generator, "state", g.bit_generator.state)
            elif (
                g is np.random
                or isinstance(g, np.random.RandomState)
                or (torch is not None and isinstance(g, torch.Generator))
            ):
                restore.callback(g.set_state, g.get_state())
        yield
