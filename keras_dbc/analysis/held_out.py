"""A trained model's folds: those of its fit, or else new ones."""

from typing import NamedTuple

import numpy as np

from keras_dbc.cross_validation import choice, memory
from keras_dbc.cross_validation.estimates import Estimates
from keras_dbc.cross_validation.memory import FoldRecord
from keras_dbc.cross_validation.on_demand import train_on_demand
from keras_dbc.cross_validation.rows import Rows, rows_of_arrays, rows_of_stream
from keras_dbc.data.loading import labelled
from keras_dbc.data.streams import is_stream
from keras_dbc.models.features import Features
from keras_dbc.models.model_options import preprocessing_of
from keras_dbc.models.options import Options
from keras_dbc.utils.aliases import FitData
from keras_dbc.utils.errors import NoFoldsError


class Folds(NamedTuple):
    """Either `estimates` or `obstacle` is None."""

    estimates: Estimates | None
    obstacle: str | None = None  # in words that can follow "because"
    rows: Rows | None = None
    numbers: np.ndarray | None = None  # of each of the estimates' rows, among `rows`


def folds_of(
    features: Features,
    x: FitData,
    y: FitData,
    options: Options,
    verbose: bool | str,
    may_be_unlike: bool = False,
) -> Folds:
    """Folds that the user asked for by number, and that cannot be run, are refused."""
    model = features.caller.model
    try:
        if options.folds == 0:
            raise choice.FoldsOffError
        rows = _read_rows(features, x, y, options)
        record = memory.recall(model, rows)
        if record is None or not _suits(record, rows, options):
            fitted = record
            record = train_on_demand(features, rows, options, verbose)
            if fitted is None or fitted.own is not None:
                memory.remember(model, record)
        if record.why_unlike and not may_be_unlike:
            raise NoFoldsError(record.why_unlike)
    except NoFoldsError as error:
        if options.folds == 0 or choice.is_auto(options.folds):
            return Folds(None, str(error))
        raise ValueError(f"Cannot run folds, because {error}.") from error
    epoch = record.epoch_of(model)
    assert epoch is not None
    estimates = Estimates(model, record, epoch, options.model, options.seed)
    return Folds(estimates, None, rows, record.numbers_in(rows))


def _read_rows(features: Features, x: FitData, y: FitData, options: Options) -> Rows:
    model = features.caller.model
    if preprocessing_of(model):
        raise NoFoldsError(
            "the model preprocesses its rows in `fit`. Read `report()` of a DBCCallback(folds=5)"
        )
    if is_stream(x):
        return rows_of_stream(features.inputs, x, options.model.label_format(model))
    _, y, sample_weight = labelled(x, y, None)
    return rows_of_arrays(features.inputs, y, sample_weight, None)


def _suits(record: FoldRecord, rows: Rows, options: Options) -> bool:
    """Whether its folds are such as the user asks for now."""
    splits = record.splits.renumbered(record.numbers_in(rows))
    if not isinstance(options.folds, str | int | np.integer):
        asked = choice.splitter_splits(rows, options.folds).folds
        held_out = [[sorted(fold.held_out) for fold in folds] for folds in (asked, splits.folds)]
        return held_out[0] == held_out[1]
    if not choice.is_auto(options.folds) and options.folds != len(splits.folds):
        return False
    groups = rows.groups
    if groups is None:
        return True
    return not any(
        np.isin(groups[fold.train], groups[fold.held_out]).any() for fold in splits.folds
    )
