"""Temporary changes to a model's layers. They last for one call, and work inside any model."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
from keras import layers

from keras_dbc.utils import keras_internals

_NOISE = (layers.Dropout, layers.GaussianNoise, layers.GaussianDropout, layers.AlphaDropout)


def _unchanged(inputs: Any, *args: Any, **kwargs: Any) -> Any:
    return inputs


@contextlib.contextmanager
def deterministic(model: Any, full_precision: bool) -> Iterator[None]:
    """Turn dropout off, even where it is forced on, and compute mixed precision in float32."""
    with contextlib.ExitStack() as stack:
        for layer in (model, *keras_internals.all_layers(model)):
            if isinstance(layer, _NOISE):
                stack.enter_context(keras_internals.overridden(layer, "call", _unchanged))
            if full_precision and layer.dtype_policy.name.startswith("mixed_"):
                policy = keras.DTypePolicy("float32")
                stack.enter_context(keras_internals.with_dtype_policy(layer, policy))
        yield


def without_activation(layer: Any) -> contextlib.AbstractContextManager[None]:
    name = "call" if isinstance(layer, layers.Softmax) else "activation"
    return keras_internals.overridden(layer, name, _unchanged)


@contextlib.contextmanager
def recorded(watched: Sequence[Any]) -> Iterator[list[tuple[Any, Any, Any]]]:
    """Collect (layer, inputs, outputs) for each call of these layers, as the calls end."""
    calls: list[tuple[Any, Any, Any]] = []

    def watch(layer: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        def recording(*args: Any, **kwargs: Any) -> Any:
            calls.append((layer, args, call(*args, **kwargs)))
            return calls[-1][2]

        return recording

    with contextlib.ExitStack() as stack:
        for layer in watched:
            stack.enter_context(keras_internals.overridden(layer, "call", watch(layer, layer.call)))
        yield calls


@contextlib.contextmanager
def replaced(targets: Sequence[Any], outputs: Sequence[Any]) -> Iterator[None]:
    """Have the layers of `targets` return `outputs` in turn, without running."""
    queue = iter(outputs)
    with contextlib.ExitStack() as stack:
        for layer in targets:
            stack.enter_context(
                keras_internals.overridden(layer, "call", lambda *_, **__: next(queue))
            )
        yield
