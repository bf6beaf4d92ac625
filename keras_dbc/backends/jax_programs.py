"""`jax.jit` that compiles once per architecture, for a tuner's trials and for repeated fits.

JAX knows a function by its identity, and each model has its own. We know it by what it lowers to.
"""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import jax

from keras_dbc.backends.programs import PROGRAMS


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    jitted, by_kinds = jax.jit(function, keep_unused=True), dict[Hashable, Any]()

    def run(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        arrays = ((leaf.shape, leaf.dtype, getattr(leaf, "sharding", None)) for leaf in leaves)
        kinds = structure, jax.config.jax_default_device, *arrays
        if kinds not in by_kinds:
            by_kinds[kinds] = _compiled(jitted.lower(*args), kinds, len(leaves)) or jitted
        return by_kinds[kinds](*args)

    return run


def _compiled(lowered: Any, kinds: Hashable, n_arguments: int) -> Any:
    """None if the text omits something: a Python callback, or a constant passed as an argument."""
    text = lowered.as_text()
    signature = text.partition("@main(")[2].partition("\n")[0]
    if "callback" in text or signature.count("%arg") != n_arguments:
        return None
    key = hashlib.sha256(text.encode()).digest(), kinds, lowered.out_tree
    return PROGRAMS.get(key, lowered.compile)
