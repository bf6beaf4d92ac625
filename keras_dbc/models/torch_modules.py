"""Lets a graph of Keras layers hold wrapped torch modules."""

import contextlib
import functools
from collections.abc import Iterator

import keras

from keras_dbc import backends
from keras_dbc.backends import keras_internals
from keras_dbc.models.caller import as_tensor
from keras_dbc.models.copier import buffers_of
from keras_dbc.models.examples import example_of
from keras_dbc.utils.aliases import Nested


@contextlib.contextmanager
def ready_for_graphs(model: keras.Model) -> Iterator[None]:
    """A context in which they know their outputs' shapes, and after which they are as before.

    To find a shape, Keras may run a module in training mode, which changes its buffers.
    """
    wrappers = [
        layer
        for layer in keras_internals.all_layers(model)
        if isinstance(layer, keras.layers.TorchModuleWrapper) and layer.output_shape is None
    ]
    with contextlib.ExitStack() as undo:
        for buffer in buffers_of(model):
            undo.callback(buffer.copy_, buffer.clone())
        for wrapper in wrappers:
            undo.callback(setattr, wrapper, "output_shape", None)
        if wrappers and example_of(model) is not None:
            _note_shapes(model, wrappers)
        yield


def _note_shapes(model: keras.Model, wrappers: list[keras.Layer]) -> None:
    def note(wrapper: keras.Layer, module: object, inputs: Nested, output: Nested) -> None:
        if keras.ops.is_tensor(output):
            wrapper.output_shape = None, *output.shape[1:]

    with contextlib.ExitStack() as undo, backends.runtime_for(model).measuring():
        for wrapper in wrappers:
            undo.enter_context(
                wrapper.module.register_forward_hook(functools.partial(note, wrapper))
            )
        model(keras.tree.map_structure(as_tensor, example_of(model)), training=False)
