"""Finds the files behind suspect rows, where a stream reads a folder and lists its files."""

import collections
import contextlib
import os
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.data.addresses import addressed
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.sampling import as_arrays
from keras_dbc.data.streams import open_stream
from keras_dbc.utils.aliases import Stream
from keras_dbc.validation.log import row_hashes


class File(NamedTuple):
    path: str  # from the folder that holds them all
    inputs: np.ndarray | None  # its row of the first input


def files_of(
    stream: Stream, hashes: Sequence[int], classes: Sequence[int], n_with_inputs: int
) -> dict[int, File]:
    """By place in `hashes`, which are the `row_hashes` of some rows' inputs.

    `fit` has shuffled them, so the files are read once more in their own order. One photo may lie
    in two classes' folders, so the class must match too. A row that was augmented is not found.
    """
    source = addressed(stream)
    if not source.paths or not hashes:
        return {}
    wanted = collections.defaultdict(list)
    for index, key in enumerate(zip(hashes, classes, strict=True)):
        wanted[key].append(index)
    root = os.path.commonpath(source.paths) or os.curdir
    found: dict[int, File] = {}
    n_read = 0
    batches, _ = open_stream(source.stream)
    with contextlib.closing(batches):
        for batch in batches:
            x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
            keys = list(zip(row_hashes(x).tolist(), _classes_in(as_arrays(y)), strict=True))
            for row, key in enumerate(keys):
                if wanted.get(key):
                    index = wanted[key].pop(0)
                    number = (
                        n_read + row if source.numbers is None else source.numbers[n_read + row]
                    )
                    inputs = None
                    if index < n_with_inputs:
                        inputs = split_inputs(x)[1][0].take(np.array([row]))[0]
                    found[index] = File(os.path.relpath(source.paths[number], root), inputs)
            n_read += len(keys)
            if len(found) == len(hashes):
                break
    return found


def _classes_in(labels: np.ndarray) -> list[int]:
    labels = labels.reshape(len(labels), -1)
    return (labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0].astype(int)).tolist()
