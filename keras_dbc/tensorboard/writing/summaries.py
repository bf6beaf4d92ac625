"""Values as TensorBoard's protocol buffers, built without TensorFlow."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from tensorboard.compat.proto import summary_pb2, types_pb2
from tensorboard.plugins.histogram.summary_v2 import histogram_pb

from keras_dbc.tensorboard import schema

Value: TypeAlias = summary_pb2.Summary.Value


def curve_point(name: str, value: float) -> Value:
    return Value(tag=schema.CURVE_PREFIX + name, simple_value=value)


def histogram(values: np.ndarray) -> Value:
    return histogram_pb(schema.HISTOGRAM_TAG, values).value[0]


def record(tag: str, content: Mapping[str, Any]) -> Value:
    """A JSON object for the DBC tab."""
    value = Value(tag=tag)
    value.metadata.plugin_data.plugin_name = schema.PLUGIN_NAME
    value.metadata.data_class = summary_pb2.DATA_CLASS_TENSOR
    content = {"version": schema.FORMAT_VERSION, **content}
    value.tensor.dtype = types_pb2.DT_STRING
    text = json.dumps(content, separators=(",", ":"), allow_nan=False)
    value.tensor.string_val.append(text.encode())
    return value


def serialize(values: list[Value]) -> bytes:
    return summary_pb2.Summary(value=values).SerializeToString()
