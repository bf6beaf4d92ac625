"""Runs a model's fixed part, once, on the rows that are measured."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_dbc.classifier.caller import Caller, cannot_call
from keras_dbc.classifier.fixed_part import TrainedPart
from keras_dbc.data import Dataset, randomness
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.convert import concatenate_padded
from keras_dbc.engine.tables import Read
from keras_dbc.utils import keras_internals
from keras_dbc.utils.budget import BUDGET, Chunks
from keras_dbc.utils.errors import describe
from keras_dbc.utils.seeds import Seed


def sample_features(fixed: TrainedPart, data: Dataset, seed: int) -> tuple[Dataset, np.ndarray]:
    """The features of all rows, or of as many as fit, and the row of `data` behind each."""
    row_bytes = sum(feature[0].nbytes for feature in fixed.example)
    n_rows = BUDGET.feature_rows(row_bytes, fixed.backbone is not None)
    rows = np.sort(data.shuffled_by_turns(Seed.FEATURE_ROWS.rng(seed))[:n_rows])
    features = data.with_inputs(rows, features_of(fixed, data, rows, data.take))
    features.require_numbers()
    return features, rows


def features_of(
    fixed: TrainedPart | None, data: Dataset, rows: np.ndarray, read: Read
) -> list[np.ndarray]:
    """`read` gives the inputs for a batch of these rows."""

    def run(part: slice) -> list[np.ndarray]:
        return read(rows[part]) if fixed is None else _run(fixed, read(rows[part]))

    size = BUDGET.batch_rows(data.n_features, bool(fixed and fixed.backbone is not None))
    parts = Chunks(size).map(run, len(rows))
    return [concatenate_padded(list(column)) for column in zip(*parts, strict=True)]


def _run(fixed: TrainedPart, leaves: list[np.ndarray]) -> list[np.ndarray]:
    try:
        return fixed.features(leaves)
    except Exception as error:
        raise cannot_call(error, leaves) from error


def augmented_features(
    augment: Callable[[Any], Any],
    caller: Caller,
    fixed: TrainedPart | None,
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
                keras_internals.assigned_in(scope).update(seeds)
                columns = split_inputs(augment(inputs, **options), "What `augment` returned")[1]
            seeds.update(keras_internals.assigned_in(scope))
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
        features = features_of(fixed, data, rows, variants)
    if not any(changed):
        raise ValueError(
            "`augment` returned its inputs unchanged, so its variants could not show overfitting. "
            "Call random layers with training=True, or leave `augment` out."
        )
    return features
