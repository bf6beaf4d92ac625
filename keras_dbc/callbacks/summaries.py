"""Values as TensorBoard's protocol buffers, built without TensorFlow."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorboard.compat.proto import summary_pb2, types_pb2

from keras_dbc.tensorboard import schema

_BINS = 30


def curve_point(name: str, value: float) -> Any:
    return summary_pb2.Summary.Value(tag=schema.CURVE_PREFIX + name, simple_value=value)


def histogram(values: np.ndarray) -> Any:
    low, high = values.min(), values.max()
    counts, edges = np.histogram(values, _BINS, (low, max(high, low + 1e-6)))
    value = summary_pb2.Summary.Value(tag=schema.HISTOGRAM_TAG)
    histo = value.histo
    histo.min, histo.max, histo.num = edges[0], edges[-1], len(values)
    histo.sum, histo.sum_squares = values.sum(), values @ values
    histo.bucket_limit.extend(edges[1:])
    histo.bucket.extend(counts)
    return value


def record(tag: str, content: Mapping[str, Any]) -> Any:
    """A JSON object for the DBC tab."""
    value = summary_pb2.Summary.Value(tag=tag)
    value.metadata.plugin_data.plugin_name = schema.PLUGIN_NAME
    value.metadata.data_class = summary_pb2.DATA_CLASS_TENSOR
    content = {"version": schema.FORMAT_VERSION, **content}
    value.tensor.dtype = types_pb2.DT_STRING
    text = json.dumps(content, separators=(",", ":"), allow_nan=False)
    value.tensor.string_val.append(text.encode())
    return value


def serialize(values: list[Any]) -> bytes:
    return summary_pb2.Summary(value=values).SerializeToString()
