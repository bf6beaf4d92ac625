"""The rows whose labels are likeliest to be wrong."""

from dataclasses import dataclass, replace

import keras
import numpy as np

from keras_dbc.analysis import held_out
from keras_dbc.analysis.second_opinion import judge_without_folds, own_outputs
from keras_dbc.data.addresses import Addressed, addressed
from keras_dbc.data.streams import is_stream, may_be_one_shot
from keras_dbc.folds.referee import referee_for
from keras_dbc.held_out.suspects import NO_EVIDENCE, suspects_of
from keras_dbc.models.features import Features
from keras_dbc.models.model_options import ModelOptions, StandInNames, check_model
from keras_dbc.models.options import FoldsChoice, Options
from keras_dbc.tasks import Opaque, Suspects
from keras_dbc.utils import checks, printing
from keras_dbc.utils.aliases import FitData, Nested, Record, UserArray
from keras_dbc.utils.convert import library_of
from keras_dbc.utils.errors import LeftOutError, TargetsError
from keras_dbc.utils.formats import FrozenResult, public

_NAME_AN_OUTPUT = "The model has several outputs. Name the one to judge with `output=`."
_HIDDEN = "The model's own test_step does not show them to its loss."
_SHOWN = 10
_MOST_INPUTS = 1000  # A longer list holds rows, and not a model's inputs.


@public
@dataclass(frozen=True, eq=False, repr=False)
class SuspectLabels(FrozenResult):
    """What `suspect_labels` found, most suspect first. It prints in a terminal and in a notebook.

    Attributes:
        rows: Row numbers in `x` or in the validation data or, for a stream, in its own data set.
            None for a stream whose order changes and that has no numbers of its own: see `inputs`.
        index: The pandas index labels of `rows`, where the data had them.
        scores: Over zero, the label is more likely wrong than right. For classes and tags they are
            log odds. For numbers they are robust standard deviations of the error, less 3.5.
        given: Each row's label.
        suggested: The likeliest other class, or the predicted number.
        tags: For multi-label data, each row's most suspect tag. `given` and `suggested` are
            then 1 for "with that tag" and 0 for "without".
        positions: Where a row has a label for each token or pixel, which one. A row then has an
            entry for each. Where it has several numbers, the most suspect.
        model_scores, referee_scores: With no held-out rows, the log odds by which each of the two
            alone disputes the label.
        n_wrong: About how many labels are wrong in all, and so where to stop reading. None if it
            cannot be told.
        n_wrong_range: A low and a high estimate.
        paths: Each row's file, if the data set names them.
        inputs: The rows themselves, where `rows` is None and they are training rows.
        caveat: Where a ranking would be poor there is none, and this says why.
    """

    format_version = 4

    rows: np.ndarray | None
    scores: np.ndarray
    given: np.ndarray
    suggested: np.ndarray
    tags: np.ndarray | None = None
    model_scores: np.ndarray | None = None
    referee_scores: np.ndarray | None = None
    n_wrong: int | None = None
    n_wrong_range: tuple[int, int] | None = None
    paths: np.ndarray | None = None
    inputs: Nested = None
    positions: np.ndarray | None = None
    index: np.ndarray | None = None
    caveat: str | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def to_records(self) -> list[Record]:
        """One dict of plain values per row, for `pandas.DataFrame`."""
        return self._records(len(self))

    def _records(self, count: int) -> list[Record]:
        arrays = {
            "row": self.rows,
            "index": self.index,
            "path": self.paths,
            "position": self.positions,
            "tag": self.tags,
            "given": self.given,
            "suggested": self.suggested,
            "score": self.scores,
            "model_score": self.model_scores,
            "referee_score": self.referee_scores,
        }
        found = {
            name: array[:count].tolist() for name, array in arrays.items() if array is not None
        }
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]

    def _table(self) -> list[list[str]]:
        def cell(value: object) -> str:
            return f"{value:.3g}" if isinstance(value, float) else printing.printable(value)

        if not len(self):
            return []
        n_disputed = int((self.scores > 0).sum())
        records = self._records(int(np.clip(max(self.n_wrong or 0, n_disputed), 1, _SHOWN)))
        heads = [name.capitalize().replace("_", " ") for name in records[0]]
        return [heads, *([*map(cell, record.values())] for record in records)]

    def _count_in_words(self) -> str:
        if self.n_wrong_range is None:
            return "Cannot tell how many labels are wrong."
        low, high = self.n_wrong_range
        if high == 0:
            return "No label looks wrong."
        return f"Labels that look wrong: about {self.n_wrong or 0:,} ({low:,} to {high:,})."

    def _notes(self) -> list[str]:
        if self.caveat:
            return [self.caveat]
        found = [self._count_in_words()]
        if len(self) >= len(self._table()):
            found.append(f"All {len(self):,} rows are in to_records().")
        if self.inputs is not None:
            found.append("The stream has no fixed order, so `inputs` has the rows themselves.")
        return found

    def __repr__(self) -> str:
        return "\n".join(filter(None, [printing.as_text(self._table()), *self._notes()]))

    def _repr_html_(self) -> str:
        return printing.as_html(self._table(), after=self._notes())


def suspect_labels(
    model: keras.Model,
    x: FitData = None,
    y: FitData = None,
    *,
    validation_data: FitData = None,
    n: int | str | None = None,
    folds: FoldsChoice = "auto",
    seed: int = 0,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    task: str = "auto",
    groups: UserArray = None,
    stand_ins: StandInNames | None = None,
    verbose: bool | str = "auto",
) -> SuspectLabels:
    """Rank labels by how much they disagree with predictions by a model that did not train on them.

    For training rows, those are the folds of the model's fit. A light model that has none gets
    them, by training its architecture afresh. The referee also has a say on a classifier's labels,
    and with no folds it takes their place. Where a ranking would be poor, the result is empty
    and has a `caveat`.

    Args:
        model: A trained Keras model.
        validation_data: Rows that it never trained on, in any form that `fit` takes. Their labels
            are then the ones that are judged, and `x` is not needed.
        n: How many to return. By default, all. "auto" gives as many as look wrong, and at least
            the top one.
        folds: As for `assess`.
        x, y, seed, from_logits, threshold, output, task, verbose: As for `local_dbc`.
        groups, stand_ins: As for `assess`.

    Examples:
        >>> wrong = y.copy()
        >>> wrong[7] = 1 - wrong[7]
        >>> suspect_labels(model, x, wrong, n="auto").rows
        array([7])
    """
    options = Options(
        model=ModelOptions(None, from_logits, threshold, output, task),
        folds=folds,
        seed=seed,
        groups=groups,
        stand_ins=stand_ins,
    )
    if n is not None and n != "auto":
        checks.integer("n", n, 1)
    check_model(model)
    held_out.check_rows(x, y, validation_data, options)
    if validation_data is not None:
        return _among_validation_rows(model, validation_data, options, n)
    if x is None:
        raise ValueError("Pass the rows to judge: the training rows as `x`, or `validation_data`.")
    source = addressed(x) if is_stream(x) and y is None else Addressed(x)
    features = options.features(model, source.stream, y)
    data = features.inputs
    data.task.require_known()
    if data.task.output is not None:
        raise ValueError(_NAME_AN_OUTPUT)
    try:
        found, indices, numbers = _among_training_rows(
            features, source.stream, y, options, n, verbose
        )
    except LeftOutError as error:
        return _no_ranking(str(error))
    if not source.is_numbered():
        return replace(
            found, inputs=keras.tree.pack_sequence_as(data.structure, data.take(indices))
        )
    return _numbered(found, numbers, source, (x, y))


def _among_training_rows(
    features: Features,
    x: FitData,
    y: FitData,
    options: Options,
    n: int | str | None,
    verbose: bool | str,
) -> tuple[SuspectLabels, np.ndarray, np.ndarray]:
    """With each one's row of `features.inputs`, and its number in `x`."""
    folds = held_out.folds_of(features, x, y, options, verbose, may_train=True)
    if folds is None:
        suspects, by_model, by_referee = judge_without_folds(features, options)
        found, order = _ranked(suspects, n)
        found = replace(found, model_scores=by_model[order], referee_scores=by_referee[order])
        indices = suspects.rows[order]
        return found, indices, features.inputs.ids[indices]
    evidence, rows = folds
    # New folds may know less than the model, as they do of pretrained weights.
    own = own_outputs(features, rows) if evidence.recorded.is_afresh else None
    referee = referee_for(features, rows.indices, options)
    suspects = suspects_of(evidence.estimates.held_out, referee, own)
    found, order = _ranked(suspects, n)
    return found, rows.indices[suspects.rows[order]], suspects.rows[order]


def _among_validation_rows(
    model: keras.Model, validation_data: FitData, options: Options, n: int | str | None
) -> SuspectLabels:
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(validation_data)
    source = addressed(x) if is_stream(x) and not may_be_one_shot(x) else Addressed(x)
    evidence = held_out.from_validation(model, (source.stream, y, sample_weight), options)
    rows = evidence.estimates.held_out
    if rows.chosen is None:
        if len(rows.outputs) > 1 and options.model.output is None:
            raise ValueError(_NAME_AN_OUTPUT)
        whys = [task.why for task, _ in rows.outputs if isinstance(task, Opaque)]
        raise TargetsError(f"The targets are opaque. {next(iter(whys), _HIDDEN)}")
    suspects = suspects_of(rows)
    try:
        found, order = _ranked(suspects, n)
    except LeftOutError as error:
        return _no_ranking(str(error))
    if not source.is_numbered():
        return found
    return _numbered(found, suspects.rows[order], source, (x, y))


def _numbered(
    found: SuspectLabels, numbers: np.ndarray, source: Addressed, data: FitData
) -> SuspectLabels:
    """`numbers` are indices in a pass over the source."""
    if source.numbers is not None:
        numbers = source.numbers[numbers]
    paths = None if source.paths is None else np.array(source.paths, object)[numbers]
    index = _pandas_index(data)
    return replace(
        found, rows=numbers, paths=paths, index=None if index is None else index[numbers]
    )


def _no_ranking(reason: str) -> SuspectLabels:
    none = np.empty(0, int)
    caveat = f"Cannot tell which labels are wrong, because {reason}."
    return SuspectLabels(none, np.empty(0), none, none, caveat=caveat)


def _ranked(suspects: Suspects, n: int | str | None) -> tuple[SuspectLabels, np.ndarray]:
    """The `n` most suspect, as yet without row numbers, and their indices among `suspects`."""
    if suspects.n_wrong is None or suspects.n_wrong_in_all is None:
        raise LeftOutError(NO_EVIDENCE)
    if n == "auto":
        n = max(1, suspects.n_wrong[1])
    order = np.argsort(-suspects.scores, kind="stable")[:n]  # type: ignore[misc]
    low, n_wrong, high = suspects.n_wrong_in_all
    found = SuspectLabels(
        rows=None,
        scores=suspects.scores[order],
        given=suspects.given[order],
        suggested=suspects.suggested[order],
        tags=None if suspects.tags is None else suspects.tags[order],
        positions=None if suspects.positions is None else suspects.positions[order],
        n_wrong=n_wrong,
        n_wrong_range=(low, high),
    )
    return found, order


def _pandas_index(data: FitData) -> np.ndarray | None:
    """That of the first table or series among the inputs and labels."""
    if library_of(data) == "pandas":
        return data.index.to_numpy() if hasattr(data, "iloc") else None
    if not isinstance(data, dict | tuple | list) or len(data) >= _MOST_INPUTS:
        return None
    parts = data.values() if isinstance(data, dict) else data
    return next((index for index in map(_pandas_index, parts) if index is not None), None)
