"""Arrays or a stream of batches as a `Dataset`."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_dbc.data.columns import split_inputs
from keras_dbc.data.dataset import Dataset, RowFacts
from keras_dbc.data.groups import group_numbers
from keras_dbc.data.labels import LabelFormat, LabelReader
from keras_dbc.data.sampling import Sampler, unpack
from keras_dbc.data.streams import Length, is_stream, open_stream
from keras_dbc.utils.budget import Chunks
from keras_dbc.utils.errors import describe, warn

MAX_ROWS_READ = 2_000_000  # of a stream that does not tell its length
_PREPROCESSED_ROWS = 128  # at a time

Preprocess = Callable[[Any, Any, Any], Any]


def load(
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    label_format: LabelFormat = LabelFormat(),  # noqa: B008 (it is frozen)
    steps: int | None = None,
    preprocess: Preprocess | None = None,
    groups: Any = None,
) -> Dataset:
    """Read labelled data.

    Args:
        x, y, sample_weight: As `fit` takes them. `x` may also be an `(x, y)` or
            `(x, y, sample_weight)` tuple when `y` is omitted.
        label_format: How to read the labels.
        steps: `fit`'s `steps_per_epoch`, which marks a stream as possibly endless.
        preprocess: Turns a batch's inputs, labels and weights into what the model is fed.
        groups: An id for each row of `x`.
    """
    if groups is not None:
        groups = _group_numbers(groups, x, y)
    if is_stream(x) or preprocess:
        batches, length = open_batches(x, y, sample_weight, preprocess)
        length = "endless" if length == "unknown" and steps else length
        data = _sample(Sampler(label_format, type(x).__name__), batches, length, steps or 0)
    else:
        x, y, sample_weight = labelled(x, y, sample_weight)
        (structure, columns), reader = split_inputs(x), LabelReader(label_format)
        labels, weights = reader.read(y, sample_weight, len(columns[0]))
        per_row = labels, weights > 0, weights, np.arange(len(labels))
        facts = RowFacts(*per_row, reader.task(labels), reader.width)
        data = Dataset.build(structure, columns, facts)
    data.require_two_classes()
    return data if groups is None else replace(data, groups=groups[data.source_rows])


def _group_numbers(groups: Any, x: Any, y: Any) -> np.ndarray:
    if is_stream(x):
        raise ValueError(
            f"`groups` has an id for each row, and the rows of a {type(x).__name__} have no fixed "
            "order. Pass arrays beside it, as in DBCCallback(x, y, groups=groups)."
        )
    numbers = group_numbers(groups)
    _, columns = split_inputs(labelled(x, y, None)[0])
    if len(numbers) != len(columns[0]):
        raise ValueError(
            f"`groups` has {len(numbers)} ids, and x has {len(columns[0])} rows. Pass an id for "
            "each."
        )
    if not numbers.any():
        raise ValueError("`groups` has a single id, so no row has another to stand in for it.")
    return numbers


def labelled(x: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    if y is None and isinstance(x, tuple) and len(x) in (2, 3):
        return unpack(x, "tuple")
    if y is None:
        raise ValueError(
            f"Received x of type {type(x).__name__} and no labels. The boundary is searched "
            "between rows of different classes. Pass `y`, or a data set that yields (x, y)."
        )
    return x, y, sample_weight


def open_batches(
    x: Any, y: Any, sample_weight: Any, preprocess: Preprocess | None
) -> tuple[Iterator[Any], Length]:
    """Any data as (inputs, labels, ...) batches, and whether they end."""
    if not is_stream(x):
        batches, length = _slices(*labelled(x, y, sample_weight)), "finite"
    else:
        batches, length = open_stream(x)
        if y is not None:
            raise ValueError(
                f"`y` was passed with a {type(x).__name__}. Labels read separately may not match "
                "its rows. Leave `y` out, and have the data set yield (inputs, labels)."
            )
    if preprocess:
        batches = _preprocessed(batches, preprocess, type(x).__name__)
    return batches, length  # type: ignore[return-value]


def _slices(*parts: Any) -> Iterator[list[Any]]:
    split = [split_inputs(part) for part in parts if part is not None]
    if len({len(columns[0]) for _, columns in split}) > 1:
        lengths = [len(columns[0]) for _, columns in split]
        raise ValueError(f"Mismatched lengths: x and y have {lengths} rows. Pass one for each row.")

    def batch(rows: slice) -> list[Any]:
        return [
            keras.tree.pack_sequence_as(structure, [column.take(rows) for column in columns])
            for structure, columns in split
        ]

    yield from Chunks(_PREPROCESSED_ROWS).map(batch, len(split[0][1][0]))


def _preprocessed(batches: Any, preprocess: Preprocess, source: str) -> Iterator[Any]:
    with contextlib.closing(batches):
        for batch in batches:
            x, y, weights = unpack(batch, source)
            try:
                batch = preprocess(x, y, weights)
            except Exception as error:
                raise ValueError(
                    f"The model's preprocess_samples fails on x ({describe(error)}). Pass the "
                    "raw inputs, as you would to `fit`."
                ) from error
            yield batch


def _sample(sampler: Sampler, batches: Any, length: Length, least_steps: int) -> Dataset:
    with contextlib.closing(batches):
        for step, batch in enumerate(batches, 1):
            sampler.add(batch)
            if length == "endless" and step >= least_steps and sampler.has_seen_enough:
                return sampler.dataset(several_passes=True)
            if length == "unknown" and sampler.n_read >= MAX_ROWS_READ:
                warn(
                    f"The data set had not ended after {sampler.n_read:,} rows, so only those "
                    "were sampled. To choose the rows, pass a finite data set."
                )
                break
    return sampler.dataset()
