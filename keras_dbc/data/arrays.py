"""In-memory and memory-mapped arrays as a `Dataset`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_dbc.data.columns import split_inputs
from keras_dbc.data.dataset import Dataset
from keras_dbc.data.labels import LabelReader


def from_arrays(
    x: Any, y: Any, sample_weight: Any, output: int | str | None, output_names: Sequence[str]
) -> Dataset:
    structure, columns = split_inputs(x)
    reader = LabelReader(output, output_names)
    labels, usable = reader.read(y, sample_weight, len(columns[0]))
    reader.finish()
    return Dataset.build(structure, columns, labels, usable, np.arange(len(labels)), reader.width)
