"""Runs a model's fixed part, once, on the rows that are measured."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_dbc.classifier.caller import Caller, cannot_call
from keras_dbc.classifier.fixed_part import FixedPart
from keras_dbc.data import Dataset, randomness
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.convert import concatenate_padded
from keras_dbc.utils.errors import describe
from keras_dbc.utils.seeds import Seed

_MAX_BYTES = 2**28
_MAX_ROWS = 65_536
_MAX_BACKBONE_ROWS = 16_384
_MIN_ROWS = 256
_BATCH_VALUES, _MIN_BATCH, _MAX_BATCH = 2**20, 16, 4096
_BACKBONE_BATCH = 32  # what `fit` uses by default, so it fits in memory


def sample_features(fixed: FixedPart, data: Dataset, seed: int) -> tuple[Dataset, np.ndarray]:
    """The features of all rows, or of as many as fit, and the row of `data` behind each."""
    row_bytes = sum(feature[0].nbytes for feature in fixed.example)
    most = _MAX_ROWS if fixed.backbone is None else _MAX_BACKBONE_ROWS
    n_rows = int(np.clip(_MAX_BYTES // row_bytes, _MIN_ROWS, most))
    rows = np.sort(data.shuffled_by_turns(Seed.FEATURE_ROWS.rng(seed))[:n_rows])
    features = data.with_inputs(
        rows, features_of(fixed, map(data.take, batches(fixed, data, rows)))
    )
    features.require_numbers()
    return features, rows


def batches(fixed: FixedPart | None, data: Dataset, rows: np.ndarray) -> list[np.ndarray]:
    size = int(np.clip(_BATCH_VALUES // data.n_features, _MIN_BATCH, _MAX_BATCH))
    size = _BACKBONE_BATCH if fixed and fixed.backbone is not None else size
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def features_of(fixed: FixedPart | None, inputs: Iterator[list[np.ndarray]]) -> list[np.ndarray]:
    parts = (leaves if fixed is None else _run(fixed, leaves) for leaves in inputs)
    return [concatenate_padded(list(column)) for column in zip(*parts, strict=True)]


def _run(fixed: FixedPart, leaves: list[np.ndarray]) -> list[np.ndarray]:
    try:
        with fixed.caller.measuring():
            return fixed.features(leaves)
    except Exception as error:
        raise cannot_call(error, leaves) from error


def augmented_features(
    augment: Callable[[Any], Any],
    caller: Caller,
    fixed: FixedPart | None,
    data: Dataset,
    rows: np.ndarray,
) -> list[np.ndarray]:
    """The features of what `augment` makes of these rows of `data`."""
    options = {"training": True} if isinstance(augment, keras.Layer) else {}
    seeds: dict[int, tuple[Any, Any]] = {}  # its random layers may be the model's own
    changed = []

    def variants(batch: np.ndarray) -> list[np.ndarray]:
        inputs = keras.tree.pack_sequence_as(data.structure, caller.as_in_fit(data.take(batch)))
        try:
            with keras.StatelessScope() as scope:
                scope.state_mapping.update(seeds)
                columns = split_inputs(augment(inputs, **options), "What `augment` returned")[1]
            seeds.update(scope.state_mapping)
        except Exception as error:
            raise ValueError(
                f"`augment` fails on a batch of x ({describe(error)}). Pass a function from a "
                "batch of inputs, without labels, to a variant of each."
            ) from error
        leaves, given = (
            [column.take(slice(None)) for column in columns],
            caller.as_in_fit(data.take(batch)),
        )
        if (shapes := [x.shape for x in leaves]) != (wanted := [x.shape for x in given]):
            raise ValueError(
                f"`augment` turned inputs of shape {wanted} into {shapes}. It must return one "
                "variant for each row, in the same shape, without labels."
            )
        changed.append(not all(map(np.array_equal, leaves, given)))
        return leaves

    with randomness.preserved(augment):
        features = features_of(fixed, map(variants, batches(fixed, data, rows)))
    if not any(changed):
        raise ValueError(
            "`augment` returned its inputs unchanged, so its variants could not show overfitting. "
            "Call random layers with training=True, or leave `augment` out."
        )
    return features
