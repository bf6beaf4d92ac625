"""`jax.jit` that compiles once per architecture, for a tuner's trials and for repeated fits.

JAX knows a function by its identity, and each model has its own. We know it by what it lowers to.
"""

import contextlib
import hashlib
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor

import jax

from keras_dbc.backends.programs import PROGRAMS
from keras_dbc.utils.aliases import Nested

Program = Callable[..., Nested]

_UNOPTIMISED = {"xla_backend_optimization_level": 0}


class Jitted:
    """Call it as you would `jax.jit(function)`. If it `is_brief`, it is not worth optimising."""

    def __init__(self, function: Program, is_brief: bool = False) -> None:
        self._is_brief = is_brief
        self._jitted = jax.jit(function, keep_unused=True)
        self._programs: dict[Hashable, Future[Program] | None] = {}

    def __call__(self, *args: Nested) -> Nested:
        compiling = self.prepare(*args)
        program = compiling.result() if compiling else self._jitted
        return program(*args)

    def prepare(self, *args: Nested) -> Future[Program] | None:
        """Trace now, and compile in the background, as while `fit` compiles its own step."""
        leaves, structure = jax.tree.flatten(args)
        specs = [(leaf.shape, leaf.dtype, getattr(leaf, "sharding", None)) for leaf in leaves]
        signature = (structure, jax.config.jax_default_device, *specs)
        if signature not in self._programs:
            self._programs[signature] = _shared_program(
                self._jitted.lower(*args), signature, len(leaves), self._is_brief
            )
        return self._programs[signature]


def _shared_program(
    lowered: jax.stages.Lowered, signature: Hashable, n_arguments: int, is_brief: bool
) -> Future[Program] | None:
    """Start compiling the program, unless an equal one is in the cache.

    Returns None if it cannot be shared, because its text omits something: a Python callback, or a
    constant that is passed as an argument.
    """
    text = lowered.as_text()
    _, _, main_function = text.partition("@main(")
    parameters, _, _ = main_function.partition("\n")
    if "callback" in text or parameters.count("%arg") != n_arguments:
        return None
    key = hashlib.sha256(text.encode()).digest(), signature, lowered.out_tree, is_brief

    def compile_or_forget() -> Program:
        with contextlib.ExitStack() as on_failure:
            # A lack of memory may pass, so a failure must not stay in the cache.
            on_failure.callback(PROGRAMS.forget, key)
            program = lowered.compile(_UNOPTIMISED if is_brief else None)
            on_failure.pop_all()
        return program

    def start_compiling() -> Future[Program]:
        thread = ThreadPoolExecutor(1)
        compiling = thread.submit(compile_or_forget)
        thread.shutdown(wait=False)
        return compiling

    return PROGRAMS.get(key, start_compiling)
