"""Copies a model's layers with their state, and with other values for some of their weights."""

import functools
import inspect
import tempfile
from collections.abc import Callable, Iterator, Mapping

import keras
import numpy as np

from keras_dbc import backends
from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.models.examples import is_graph
from keras_dbc.models.graph import Step, graph_of, new_inputs
from keras_dbc.models.patches import Arguments
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.errors import describe
from keras_dbc.utils.failures import explained

Values = Mapping[int, np.ndarray]
"""By the id of each of some of a model's `weights_of`."""


def buffers_of(layer: keras.Layer) -> list[Tensor]:
    is_module = keras.config.backend() == "torch"
    return backends.runtime_for(layer).buffers(layer) if is_module else []


def weights_of(operation: keras.Operation) -> list[keras.Variable | Tensor]:
    """With the buffers of any torch module in it."""
    is_layer = isinstance(operation, keras.Layer)
    return [*operation.weights, *buffers_of(operation)] if is_layer else []


class Copier:
    """Make the copies, call them, and then `fill` them.

    Args:
        values: Those that the copies get in place of the originals'.
        rename: Gives a copy's name from its original's.
    """

    def __init__(self, values: Values, rename: Callable[[str], str] = str) -> None:
        self._values = values
        self._rename = rename
        self._copies: dict[int, keras.Operation] = {}
        self._layers: list[tuple[keras.Layer, keras.Layer]] = []  # each with its copy

    def call(self, step: Step, arguments: Arguments) -> Nested:
        args, kwargs = arguments
        return self.copy(step.operation)(*args, **kwargs)

    def copy(self, operation: keras.Operation) -> keras.Operation:
        """An operation has one copy, however often it is called."""
        if id(operation) not in self._copies:
            self._copies[id(operation)] = self._new_copy(operation)
        return self._copies[id(operation)]

    def _new_copy(self, operation: keras.Operation) -> keras.Operation:
        if _is_plain_code(operation):
            return operation
        name = self._rename(operation.name)
        if not is_graph(operation):
            with explained(functools.partial(_cannot_copy, operation)):
                copy = _from_config(operation, name)
            if isinstance(copy, keras.Layer):
                self._layers.append((operation, copy))
            return copy
        inputs = new_inputs(operation)
        if isinstance(operation, keras.Sequential):
            copy = keras.Sequential([inputs, *map(self.copy, operation.layers)], name=name)
        else:
            copy = keras.Model(inputs, graph_of(operation).run(inputs, self.call), name=name)
        if not operation.trainable:
            copy.trainable = False
        return copy

    def fill(self) -> None:
        for layer, copy in self._layers:
            with explained(functools.partial(_cannot_copy, layer)):
                self._fill(layer, copy)

    def _fill(self, layer: keras.Layer, copy: keras.Layer) -> None:
        for part, copied in _paired_parts(layer, copy):
            if part.built and not copied.built:
                copied.build_from_config(part.get_build_config())
        if _shapes_in(layer) != _shapes_in(copy):
            raise ValueError("the copy has other weights")
        for part, copied in _paired_parts(layer, copy):
            _copy_state(part, copied)
        for weight, copied in zip(weights_of(layer), weights_of(copy), strict=True):
            if copied is not weight:
                _assign(copied, self._values.get(id(weight), weight))
            elif id(weight) in self._values:
                raise ValueError("the copy would share the trained weights")

    def values(self) -> Values:
        """Those that the copies have now."""
        return {
            id(weight): to_numpy(copied)
            for layer, copy in self._layers
            for weight, copied in zip(weights_of(layer), weights_of(copy), strict=True)
        }


def _shapes_in(layer: keras.Layer) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for weight in weights_of(layer)]


def _assign(weight: keras.Variable | Tensor, value: np.ndarray | keras.Variable | Tensor) -> None:
    # JAX would otherwise share one buffer, which either model's next step deletes.
    own = np.array(to_numpy(value))
    if isinstance(weight, keras.Variable):
        weight.assign(own)
    else:
        weight.copy_(keras.ops.convert_to_tensor(own))


def _is_plain_code(operation: keras.Operation) -> bool:
    """Such a layer has no weight that training could change, and its config may not hold it all."""
    is_users = isinstance(operation, keras.layers.Lambda) or not _is_from_keras(operation)
    return is_users and not weights_of(operation)


def _is_from_keras(value: object) -> bool:
    return type(value).__module__.startswith("keras.")


def _parts(operation: keras.Operation) -> list[keras.Layer]:
    is_layer = isinstance(operation, keras.Layer)
    return [operation, *keras_internals.all_layers(operation)] if is_layer else []


def _paired_parts(
    layer: keras.Layer, copy: keras.Layer
) -> Iterator[tuple[keras.Layer, keras.Layer]]:
    """Less any that the two share."""
    pairs = zip(_parts(layer), _parts(copy), strict=True)
    return ((part, copied) for part, copied in pairs if copied is not part)


def _from_config(operation: keras.Operation, name: str) -> keras.Operation:
    stored = keras.saving.serialize_keras_object(operation)
    stored.pop("compile_config", None)
    if isinstance(operation, keras.Model):  # Keras would build it on floats, whatever it takes.
        stored.pop("build_config", None)
    stored["config"]["name"] = name
    for key in _refused_options(type(operation)):
        stored["config"].pop(key, None)
    has_own_activation = isinstance(stored["config"].get("activation"), dict)
    is_function = inspect.isfunction(vars(operation).get("activation"))
    if has_own_activation and is_function and _is_from_keras(operation):
        stored["config"]["activation"] = "linear"  # It is set below. Keras 3.13 reads no lambda.
    # The config was made just now, of objects that are already in this process.
    copy = keras.saving.deserialize_keras_object(stored, _custom_objects(operation), False)
    copy.name = name
    # Some parts may be made only by the first call. Those follow from their parent's settings.
    for part, copied in zip(_parts(operation), _parts(copy), strict=False):
        if type(copied) is type(part):
            _copy_settings(part, copied)
    return copy


def _refused_options(kind: type) -> set[str]:
    """Keras puts these in every config, whether the class takes them or not."""
    parameters = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return set()
    return {"name", "trainable", "dtype"} - parameters.keys()


def _custom_objects(operation: keras.Operation) -> dict[str, object]:
    """The user's classes and functions that a config may name, registered or not."""
    found: dict[str, object] = {type(operation).__name__: type(operation)}
    for part in _parts(operation):
        for value in (part, *vars(part).values()):
            if inspect.isfunction(value):
                found[value.__name__] = value
            elif hasattr(value, "get_config") and not _is_from_keras(value):
                found[type(value).__name__] = type(value)
    return found


def _copy_settings(layer: keras.Layer, copy: keras.Layer) -> None:
    """A config loses the globals of a lambda, and whatever was set later, as by a callback."""
    if copy.dtype_policy != layer.dtype_policy:
        copy.dtype_policy = layer.dtype_policy
    for key, value in vars(layer).items():
        is_setting = isinstance(value, int | float | str) and not _is_from_keras(layer)
        is_activation = key.endswith("activation") and inspect.isfunction(value)
        is_public = not key.startswith("_") and key not in ("name", "built")
        if is_public and (is_setting or is_activation):
            setattr(copy, key, value)


def _copy_state(layer: keras.Layer, copy: keras.Layer) -> None:
    """As saving and loading would, which brings vocabularies and adapted statistics too."""
    store: dict[str, Nested] = {}
    layer.save_own_variables(store)
    copy.load_own_variables(store)
    if hasattr(layer, "save_assets"):
        with tempfile.TemporaryDirectory() as folder:
            layer.save_assets(folder)
            copy.load_assets(folder)
    copy.trainable = layer.trainable


def _cannot_copy(operation: keras.Operation, error: Exception) -> Exception:
    return ValueError(
        f"{type(operation).__name__} {operation.name!r} cannot be copied. Give it a `get_config` "
        f"from which it can be made anew, as `model.save` needs too. It raised {describe(error)}"
    )
