"""Temporary changes to a model's layers. They last for one call, and work inside any model."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
from keras import layers

from keras_dbc.data.convert import is_ragged
from keras_dbc.utils import keras_internals

_NOISE = (layers.Dropout, layers.GaussianNoise, layers.GaussianDropout, layers.AlphaDropout)

Handler = Callable[[Any, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""A function of a layer, its own `call`, and a call's positional and keyword arguments."""


class Call(NamedTuple):
    layer: Any
    args: tuple[Any, ...]
    outputs: Any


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
def intercepted(watched: Sequence[Any], handle: Handler) -> Iterator[None]:
    """Send each call of these layers or operations to `handle`, which may make it or not."""
    with contextlib.ExitStack() as stack:
        for layer in watched:
            call = functools.partial(_intercept, handle, layer, layer.call)
            stack.enter_context(keras_internals.overridden(layer, "call", call))
        yield


def _intercept(handle: Handler, layer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
    return handle(layer, call, args, kwargs)


@contextlib.contextmanager
def recorded(watched: Sequence[Any]) -> Iterator[list[Call]]:
    """Collect each call of these layers, as the calls end."""
    calls: list[Call] = []

    def record(layer: Any, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        calls.append(Call(layer, args, call(*args, **kwargs)))
        return calls[-1].outputs

    with intercepted(watched, record):
        yield calls


def replaced(
    targets: Sequence[Any], outputs: Sequence[Any]
) -> contextlib.AbstractContextManager[None]:
    """Have the layers of `targets` return `outputs` in turn, without running."""
    queue = iter(outputs)

    def give(layer: Any, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args and is_ragged(args[0]):
            return type(args[0]).from_tensor(next(queue), args[0].row_lengths())
        return next(queue)

    return intercepted(targets, give)
