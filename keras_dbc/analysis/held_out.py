"""Finds a trained model's held-out rows: those that are passed, those of its fit, or new folds."""

from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np

from keras_dbc.analysis.afresh import earlier_afresh, train_afresh
from keras_dbc.data.loading import labelled
from keras_dbc.data.streams import is_stream
from keras_dbc.folds import choice, memory
from keras_dbc.folds.memory import FoldRecord
from keras_dbc.folds.rows import Rows, rows_of_arrays, rows_of_stream
from keras_dbc.models.features import Features
from keras_dbc.models.held_out import Recorded
from keras_dbc.models.model_options import preprocessing_of
from keras_dbc.models.options import Options
from keras_dbc.results.findings import Evidence
from keras_dbc.utils.aliases import FitData
from keras_dbc.utils.errors import NoFoldsError
from keras_dbc.validation.listener import evaluate
from keras_dbc.validation.memory import last_validation

NO_HELD_OUT_ROWS = (
    "no rows are known to have been held out from these weights. Pass validation_data=, or fit the "
    "model with DBCCallback and folds or validation data"
)


class Folds(NamedTuple):
    """The ids of the evidence are numbers among `rows`."""

    evidence: Evidence
    rows: Rows


def from_validation(
    model: keras.Model, validation_data: FitData, options: Options, features: Features | None = None
) -> Evidence:
    recorded = evaluate(model, validation_data)
    recorded = replace(recorded, task=features.inputs.task if features else None)
    return Evidence.of(model, options, recorded)


def from_fits_validation(model: keras.Model, options: Options) -> Evidence | None:
    """If the model has the weights of an epoch that was validated."""
    record = last_validation(model)
    recorded = record.of_weights(model) if record else None
    return None if recorded is None else Evidence.of(model, options, recorded)


def from_fits_folds(model: keras.Model, options: Options) -> Evidence | None:
    """Whatever rows they are of."""
    record = memory.last_record(model)
    epoch = record.epoch_of(model) if record else None
    if record is None or epoch is None or options.folds == 0:
        return None
    return Evidence.of(model, options, record.recorded(epoch), record.curves, epoch)


def folds_of(
    features: Features,
    x: FitData,
    y: FitData,
    options: Options,
    verbose: bool | str,
    may_train: bool = False,
) -> Folds | None:
    """Those of the model's fit, if they are of these rows.

    Others are trained if `folds` asks for them or, with `may_train`, if the model is light.
    """
    model = features.caller.model
    is_asked = not choice.is_auto(options.folds)
    if options.folds == 0 or not (is_asked or may_train or memory.last_record(model)):
        return None
    try:
        rows = _read_rows(features, x, y, options)
        record = memory.recall(model, rows)
        epoch = record.epoch_of(model) if record else None
        if record and epoch is not None and _suits(record, rows, options):
            return Folds(_evidence(model, options, record, epoch, rows), rows)
        if not (is_asked or may_train):
            return None
        afresh = earlier_afresh(model, options.seed)
        is_of_rows = afresh and afresh.record.identity == rows.identity
        if not (afresh and is_of_rows and _suits(afresh.record, rows, options)):
            afresh = train_afresh(features, rows, options, verbose)
    except NoFoldsError as error:
        if not is_asked:
            return None
        raise ValueError(f"Cannot run folds, because {error}.") from error
    evidence = _evidence(model, options, afresh.record, afresh.epoch, rows, afresh.note)
    return Folds(evidence, rows)


def _evidence(
    model: keras.Model, options: Options, record: FoldRecord, epoch: int, rows: Rows, note: str = ""
) -> Evidence:
    """Any sample weights that come with the `rows` take the place of the fit's."""
    recorded: Recorded = record.recorded(epoch)
    numbers = record.numbers_in(rows)
    ids = numbers[recorded.rows.ids]
    notes = (note, *recorded.notes) if note else recorded.notes
    recorded = replace(
        recorded,
        rows=recorded.rows._replace(ids=ids),
        notes=notes,
        is_afresh=bool(note),
        fold_of=record.splits.renumbered(numbers).fold_of,
    )
    if rows.sample_weight is not None and recorded.predicted.targets:
        weights = keras.tree.map_structure(
            lambda leaf: leaf[ids].astype("float32"), rows.sample_weight
        )
        y, *earlier = recorded.predicted.targets
        if not (earlier and all(map(np.array_equal, *map(keras.tree.flatten, (earlier, weights))))):
            predicted = recorded.predicted._replace(targets=(y, weights))
            recorded = replace(
                recorded, predicted=predicted, scores={}, class_weight=None, by_fold=()
            )
            return Evidence.of(model, options, recorded)
    return Evidence.of(model, options, recorded, record.curves, epoch)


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
    is_number = isinstance(options.folds, int | np.integer)
    if is_number and options.folds != len(record.splits.folds):
        return False
    return choice.suits(record.splits.renumbered(record.numbers_in(rows)), rows, options)


def check_rows(x: FitData, y: FitData, validation_data: FitData, options: Options) -> None:
    """Raise for arguments that contradict each other."""
    is_asked = not (choice.is_auto(options.folds) or options.folds == 0)
    if is_asked and validation_data is not None:
        raise ValueError("`folds` and `validation_data` are two ways to hold rows out. Pass one.")
    if x is None and (is_asked or y is not None or options.groups is not None):
        raise ValueError("`y`, `folds` and `groups` are for the training rows. Pass those as `x`.")
