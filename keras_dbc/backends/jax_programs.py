"""`jax.jit` that compiles once per architecture, for a tuner's trials and for repeated fits.

JAX knows a function by its identity, and each model has its own. We know it by what it lowers to.
"""

import hashlib
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from keras_dbc.backends.programs import PROGRAMS

Program = Callable[..., Any]


class Jitted:
    """Call it as you would `jax.jit(function)`."""

    def __init__(self, function: Program) -> None:
        self._jitted = jax.jit(function, keep_unused=True)
        self._programs: dict[Hashable, Future[Program] | None] = {}

    def __call__(self, *args: Any) -> Any:
        compiling = self.prepare(*args)
        program = compiling.result() if compiling else self._jitted
        return program(*args)

    def prepare(self, *args: Any) -> Future[Program] | None:
        """Trace now, and compile in the background, as while `fit` compiles its own step."""
        leaves, structure = jax.tree.flatten(args)
        arrays = ((leaf.shape, leaf.dtype, getattr(leaf, "sharding", None)) for leaf in leaves)
        kinds = structure, jax.config.jax_default_device, *arrays
        if kinds not in self._programs:
            self._programs[kinds] = _shared(self._jitted.lower(*args), kinds, len(leaves))
        return self._programs[kinds]


def _shared(
    lowered: jax.stages.Lowered, kinds: Hashable, n_arguments: int
) -> Future[Program] | None:
    """None if the text omits something: a Python callback, or a constant passed as an argument."""
    text = lowered.as_text()
    signature = text.partition("@main(")[2].partition("\n")[0]
    if "callback" in text or signature.count("%arg") != n_arguments:
        return None
    key = hashlib.sha256(text.encode()).digest(), kinds, lowered.out_tree

    def compile_or_forget() -> Program:
        try:
            return lowered.compile()
        except BaseException:
            PROGRAMS.forget(key)  # a lack of memory may pass
            raise

    def start_compiling() -> Future[Program]:
        thread = ThreadPoolExecutor(1)
        compiling = thread.submit(compile_or_forget)
        thread.shutdown(wait=False)
        return compiling

    return PROGRAMS.get(key, start_compiling)
