"""Temporary changes to a model's layers. They work inside any model, and only in this thread."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import keras
from keras import layers

from keras_dbc.backends import keras_internals
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.threads import overridden, seen_here

_NOISE = (layers.Dropout, layers.GaussianNoise, layers.GaussianDropout, layers.AlphaDropout)

Arguments = tuple[tuple[Nested, ...], dict[str, Nested]]
"""The positional and the keyword arguments of a call."""

LayerCall = Callable[..., Nested]
"""The `call` method of a layer or an operation."""

Handler = Callable[[int, keras.Operation, LayerCall, Arguments], Nested]
"""A function of a call's number, its layer, the layer's own `call`, and the arguments."""


def _unchanged(inputs: Nested, *args: Nested, **kwargs: Nested) -> Nested:
    return inputs


@contextlib.contextmanager
def deterministic(all_layers: Sequence[keras.Layer], full_precision: bool) -> Iterator[None]:
    """Turn dropout off, even where it is forced on, and compute mixed precision in float32."""
    with contextlib.ExitStack() as stack:
        for layer in all_layers:
            if isinstance(layer, _NOISE):
                stack.enter_context(overridden(layer, "call", _unchanged))
            if full_precision and layer.dtype_policy.name.startswith("mixed_"):
                policy = keras.DTypePolicy("float32")
                stack.enter_context(overridden(layer, keras_internals.DTYPE_POLICY, policy))
        yield


def without_activation(layer: keras.Layer) -> contextlib.AbstractContextManager[None]:
    """A context in which the layer gives what its activation would have taken."""
    name = "call" if isinstance(layer, layers.Softmax) else "activation"
    return overridden(layer, name, _unchanged)


@contextlib.contextmanager
def intercepted(
    watched: Sequence[keras.Operation], handle: Handler, nested: bool = False
) -> Iterator[None]:
    """Send the calls of these layers or operations to `handle`, which may make them or not.

    A call that is made inside another is sent only with `nested`.
    """
    numbers = itertools.count()
    is_inside = False

    def intercept(
        layer: keras.Operation, call: LayerCall, /, *args: Nested, **kwargs: Nested
    ) -> Nested:
        nonlocal is_inside
        if is_inside:
            return call(*args, **kwargs)
        is_inside = not nested
        try:
            return handle(next(numbers), layer, call, (args, kwargs))
        finally:
            is_inside = False

    with contextlib.ExitStack() as stack:
        for layer in watched:
            call = functools.partial(intercept, layer, seen_here(layer, "call"))
            stack.enter_context(overridden(layer, "call", call))
        yield


def has_attached_mask(arguments: Arguments) -> bool:
    """Whether a call has a `mask`, and its input carries one that Keras would pass in its place."""
    args, kwargs = arguments
    if "mask" not in kwargs or not args or not keras.ops.is_tensor(args[0]):
        return False
    return keras_internals.mask_of(args[0]) is not None
