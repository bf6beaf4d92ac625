"""Reads arrays, or a stream of batches, into a `Dataset`."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

import keras
import numpy as np

from keras_dbc.data.columns import split_inputs
from keras_dbc.data.dataset import Dataset, RowLabels
from keras_dbc.data.groups import group_numbers
from keras_dbc.data.label_format import LabelFormat
from keras_dbc.data.labels import LabelReader
from keras_dbc.data.sampling import Sampler, unpack
from keras_dbc.data.streams import Batches, Length, is_stream, name_of, open_stream
from keras_dbc.utils.aliases import FitData, Nested, UserArray
from keras_dbc.utils.budget import Chunks
from keras_dbc.utils.errors import describe, warn
from keras_dbc.utils.failures import explained

MAX_ROWS_READ = 2_000_000  # No more is read of a stream that does not tell its length.
_PREPROCESSED_ROWS = 128  # Arrays are preprocessed in batches of this size.

Preprocess = Callable[[Nested, Nested, Nested], Nested]
"""Turns a batch's inputs, labels and weights into the batch that the model is fed."""


def load(
    x: FitData,
    y: FitData = None,
    sample_weight: FitData = None,
    *,
    label_format: LabelFormat = LabelFormat(),  # noqa: B008 (it is frozen)
    preprocess: Preprocess | None = None,
    groups: UserArray | None = None,
) -> Dataset:
    """Read labelled data.

    Args:
        x, y, sample_weight: As `fit` takes them. `x` may also be an `(x, y)` or
            `(x, y, sample_weight)` tuple when `y` is omitted.
        label_format: How to read the labels.
        preprocess: Turns a batch's inputs, labels and weights into what the model is fed.
        groups: An id for each row of `x`.
    """
    if groups is not None:
        groups = _group_numbers(groups, x, y)
    if is_stream(x) or preprocess:
        batches, length = open_batches(x, y, sample_weight, preprocess)
        sampler = Sampler(label_format, name_of(x))
        data = _sample(sampler, batches, length)
    else:
        x, y, sample_weight = labelled(x, y, sample_weight)
        data = _from_arrays(x, y, sample_weight, label_format)
    data.require_two_classes()
    if groups is None:
        return data
    return replace(data, groups=groups[data.ids])


def _from_arrays(x: Nested, y: Nested, sample_weight: Nested, label_format: LabelFormat) -> Dataset:
    structure, columns = split_inputs(x)
    reader = LabelReader(label_format)
    labels, weights = reader.read(y, sample_weight, len(columns[0]))
    facts = RowLabels(
        labels=labels,
        counts=weights > 0,
        weights=weights,
        ids=np.arange(len(labels)),
        task=reader.task(labels),
        label_width=reader.width,
    )
    return Dataset.build(structure, columns, facts)


def _group_numbers(groups: UserArray, x: FitData, y: FitData) -> np.ndarray:
    if is_stream(x):
        raise ValueError(
            f"`groups` has an id for each row, and the rows of a {name_of(x)} have no fixed "
            "order. Pass arrays beside it, as in DBCCallback(x, y, groups=groups)."
        )
    numbers = group_numbers(groups)
    inputs, _, _ = labelled(x, y, None)
    _, columns = split_inputs(inputs)
    if len(numbers) != len(columns[0]):
        raise ValueError(
            f"`groups` has {len(numbers)} ids, and x has {len(columns[0])} rows. Pass an id for "
            "each."
        )
    if not numbers.any():
        raise ValueError("`groups` has a single id, so no row has another to stand in for it.")
    return numbers


def labelled(x: FitData, y: FitData, sample_weight: FitData) -> tuple[FitData, FitData, FitData]:
    """Return the inputs, labels and weights, which may have come as one tuple in `x`."""
    if y is None and isinstance(x, tuple) and len(x) in (2, 3):
        return unpack(x, "tuple")
    if y is None:
        raise ValueError(
            f"Received x of type {name_of(x)} and no labels. The boundary is searched "
            "between rows of different classes. Pass `y`, or a data set that yields (x, y)."
        )
    return x, y, sample_weight


def open_batches(
    x: FitData, y: FitData, sample_weight: FitData, preprocess: Preprocess | None
) -> tuple[Batches, Length]:
    """Any data as (inputs, labels, ...) batches, and whether they end."""
    length: Length
    if not is_stream(x):
        batches = _slices(*labelled(x, y, sample_weight))
        length = "finite"
    else:
        batches, length = open_stream(x)
        if y is not None:
            raise ValueError(
                f"`y` was passed with a {name_of(x)}. Labels read separately may not match "
                "its rows. Leave `y` out, and have the data set yield (inputs, labels)."
            )
    if preprocess:
        batches = _preprocessed(batches, preprocess, name_of(x))
    return batches, length


def _slices(*parts: Nested) -> Batches:
    """Batches of the inputs, the labels and any weights."""
    split = [split_inputs(part) for part in parts if part is not None]
    lengths = [len(columns[0]) for _, columns in split]
    if len(set(lengths)) > 1:
        raise ValueError(f"Mismatched lengths: x and y have {lengths} rows. Pass one for each row.")

    def batch(rows: slice) -> list[Nested]:
        packed = []
        for structure, columns in split:
            leaves = [column.take(rows) for column in columns]
            packed.append(keras.tree.pack_sequence_as(structure, leaves))
        return packed

    yield from Chunks(_PREPROCESSED_ROWS).map(batch, lengths[0])


def _preprocessed(batches: Batches, preprocess: Preprocess, source: str) -> Batches:
    with contextlib.closing(batches):
        for batch in batches:
            x, y, weights = unpack(batch, source)
            with explained(_cannot_preprocess):
                batch = preprocess(x, y, weights)
            yield batch


def _cannot_preprocess(error: Exception) -> ValueError:
    return ValueError(
        f"The model's preprocess_samples fails on x ({describe(error)}). Pass the "
        "raw inputs, as you would to `fit`."
    )


def _sample(sampler: Sampler, batches: Batches, length: Length) -> Dataset:
    with contextlib.closing(batches):
        for batch in batches:
            sampler.add(batch)
            if length == "endless" and sampler.has_seen_enough:
                return sampler.dataset(several_passes=True)
            if length == "unknown" and sampler.n_read >= MAX_ROWS_READ:
                warn(
                    f"The data set had not ended after {sampler.n_read:,} rows, so only those "
                    "were sampled. To choose the rows, pass a finite data set."
                )
                break
    return sampler.dataset()
