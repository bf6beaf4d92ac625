"""The training rows whose labels are likeliest to be wrong."""

from dataclasses import dataclass, replace

import keras
import numpy as np

from keras_dbc.analysis.held_out import folds_of
from keras_dbc.analysis.second_opinion import judge_without_folds
from keras_dbc.cross_validation.suspects import suspects_of
from keras_dbc.data.addresses import Addressed, addressed
from keras_dbc.data.streams import is_stream
from keras_dbc.models.model_options import ModelOptions, StandInNames
from keras_dbc.models.options import FoldsChoice, Options
from keras_dbc.tasks import Suspects
from keras_dbc.utils import checks, printing
from keras_dbc.utils.aliases import FitData, Nested, Record, UserArray
from keras_dbc.utils.convert import library_of
from keras_dbc.utils.formats import FrozenResult, public

_SHOWN = 10
_MOST_INPUTS = 1000  # A longer list holds rows, and not a model's inputs.


@public
@dataclass(frozen=True, eq=False, repr=False)
class SuspectLabels(FrozenResult):
    """What `suspect_labels` found, most suspect first. It prints in a terminal and in a notebook.

    Attributes:
        rows: Row numbers in `x` or, for a stream, in its own data set. None for a stream whose
            order changes and that has no numbers of its own: see `inputs`.
        index: The pandas index labels of `rows`, where the data had them.
        scores: Over zero, the label is more likely wrong than right. For classes and tags they are
            log odds. For numbers they are robust standard deviations of the error, less 3.5.
        given: Each row's label.
        suggested: The likeliest other class, or the predicted number.
        tags: For multi-label data, each row's most suspect tag. `given` and `suggested` are
            then 1 for "with that tag" and 0 for "without".
        positions: Where a row has a label for each token or pixel, which one. A row then has an
            entry for each. Where it has several numbers, the most suspect.
        model_scores, referee_scores: With no folds, the margins by which each of the two alone
            disputes the label. `scores` is then that of both together.
        n_wrong: About how many labels are wrong in all, and so where to stop reading. None if it
            cannot be told.
        n_wrong_range: A low and a high estimate.
        paths: Each row's file, if the data set names them.
        inputs: The rows themselves, where `rows` is None.
    """

    format_version = 3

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
        found = [self._count_in_words()]
        if len(self) >= len(self._table()):
            found.append(f"All {len(self):,} rows are in to_records().")
        if self.rows is None:
            found.append("The stream has no fixed order, so `inputs` has the rows themselves.")
        return found

    def __repr__(self) -> str:
        return "\n".join([printing.as_text(self._table()), *self._notes()])

    def _repr_html_(self) -> str:
        return printing.as_html(self._table(), after=self._notes())


def suspect_labels(
    model: keras.Model,
    x: FitData,
    y: FitData = None,
    *,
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
    """Rank labels by how much they disagree with predictions by folds that did not train on them.

    The model has the folds of its fit, or gets them as in `assess`. It need not have been trained
    on these rows. The referee also has a say on a classifier's labels. With no folds, those are
    judged by the model and the referee.

    Args:
        model: A trained Keras model.
        n: How many to return. By default, all. "auto" gives as many as look wrong, and at least
            the top one.
        folds: As for `DBCCallback`.
        x, y, seed, from_logits, threshold, output, task: As for `local_dbc`.
        groups, stand_ins, verbose: Likewise.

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
    source = addressed(x) if is_stream(x) and y is None else Addressed(x)
    features = options.features(model, source.stream, y)
    data = features.inputs
    data.task.require_known()
    if data.task.output is not None:
        raise ValueError("The model has several outputs. Name the one to judge with `output=`.")
    estimates, obstacle, rows, numbers = folds_of(
        features, source.stream, y, options, verbose, may_be_unlike=True
    )
    if estimates and rows and numbers is not None:
        suspects = suspects_of(estimates, features, rows.places[numbers], options)
        in_stream = numbers[suspects.rows]
        found, order = _ranked(suspects, n)
        places = rows.places[in_stream[order]]
        own_numbers = in_stream[order]
    elif data.task.has_risk:
        suspects, by_model, by_referee = judge_without_folds(features, options)
        found, order = _ranked(suspects, n)
        found = replace(found, model_scores=by_model[order], referee_scores=by_referee[order])
        places = suspects.rows[order]
        own_numbers = data.source_rows[places]
    else:
        raise ValueError(
            f"These targets are judged by folds, and there are none, because {obstacle}."
        )

    if not source.is_numbered():
        return replace(found, inputs=keras.tree.pack_sequence_as(data.structure, data.take(places)))
    if source.numbers is not None:
        own_numbers = source.numbers[own_numbers]
    paths = None if source.paths is None else np.array(source.paths, object)[own_numbers]
    index = _pandas_index((x, y))
    index = None if index is None else index[own_numbers]
    return replace(found, rows=own_numbers, paths=paths, index=index)


def _ranked(suspects: Suspects, n: int | str | None) -> tuple[SuspectLabels, np.ndarray]:
    """The `n` most suspect, as yet without row numbers, and their places among `suspects`."""
    low, n_wrong, high = suspects.n_wrong or (None, None, None)
    if n == "auto":
        n = max(1, int((suspects.scores > 0).sum()) if n_wrong is None else n_wrong)
    order = np.argsort(-suspects.scores, kind="stable")[:n]  # type: ignore[misc]
    found = SuspectLabels(
        rows=None,
        scores=suspects.scores[order],
        given=suspects.given[order],
        suggested=suspects.suggested[order],
        tags=None if suspects.tags is None else suspects.tags[order],
        positions=None if suspects.positions is None else suspects.positions[order],
        n_wrong=n_wrong,
        n_wrong_range=None if low is None or high is None else (low, high),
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
