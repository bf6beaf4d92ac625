"""Trained models side by side, on the same folds and the same local sets."""

import importlib
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np

from keras_dbc.analysis.held_out import folds_of
from keras_dbc.analysis.margins import training_accuracy
from keras_dbc.analysis.results import LocalDBC, local_result, why_no_score
from keras_dbc.analysis.shared_sets import shared_scores, summary_of
from keras_dbc.boundary.meter import Boundary
from keras_dbc.boundary.preparing import find_feature_space, prepare_boundary
from keras_dbc.boundary.sets import LocalSets
from keras_dbc.data import Dataset
from keras_dbc.models.features import Features
from keras_dbc.models.model_options import (
    ModelOptions,
    StandInNames,
    check_model,
    preprocessing_of,
)
from keras_dbc.models.options import FoldsChoice, Options
from keras_dbc.risk.preparing import measure_risk
from keras_dbc.stopping.standing import Standing, rank, shared_metric
from keras_dbc.utils import printing
from keras_dbc.utils.aliases import FitData, Record, UserArray
from keras_dbc.utils.errors import warn
from keras_dbc.utils.formats import FrozenResult, public
from keras_dbc.utils.progress import Advance, Progress, scaled
from keras_dbc.utils.statistics import paired_p_value

_WELL_FITTED = 0.95
_CLOSE_ACCURACY = 0.03

ModelName: TypeAlias = Any
"""A key of the user's dict of models. `Hashable` would reject their `dict[str, Model]`."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(FrozenResult):
    """What `compare` found. It prints as a table, in a terminal and in a notebook.

    Attributes:
        recommended: The name of the model with the lowest held-out error. If there is a `caveat`,
            it is only the first, and all others are `too_close`.
        recommended_by: The key of the metric behind it.
        errors: Each model's held-out error: one minus a score such as accuracy or AUC, or else the
            loss or error itself. None if a model has no folds.
        too_close: The other models that the data cannot tell from the recommended one.
        caveat: Why the data cannot tell any of them apart, or None.
        results: Each model's `LocalDBC`, by name.
        training_accuracy: Each model's accuracy on the data.
    """

    format_version = 3

    recommended: ModelName
    recommended_by: str
    errors: dict[ModelName, float] | None
    too_close: tuple[ModelName, ...]
    caveat: str | None
    results: dict[ModelName, LocalDBC]
    training_accuracy: dict[ModelName, float]
    # What it shows is stored, so that no later release can change that.
    _scores: dict[ModelName, np.ndarray]
    _records: list[Record]
    _table: list[list[str]]
    _notes: list[str]

    def p_value(self, a: ModelName, b: ModelName) -> float:
        """One-sided Wilcoxon signed-rank test on the sets in the table: small if a's DBC is lower.

        It covers the choice of sets, not the training seeds. NaN if the two share none of them.
        """
        for name in (a, b):
            if name not in self.results:
                raise ValueError(f"No model is named {name!r}. Pass one of {list(self.results)}.")
        if not np.array_equal(self.results[a].neighbors, self.results[b].neighbors):
            return math.nan  # as their preprocessing differs
        return paired_p_value(self._scores[a], self._scores[b])

    def to_records(self) -> list[Record]:
        """One dict of plain values per model, for `pandas.DataFrame`.

        Means and medians of DBC are over the sets that are valid for all the models, with 95%
        intervals.
        """
        return [dict(record) for record in self._records]

    def __repr__(self) -> str:
        return "\n".join([printing.as_text(self._table), "", *self._notes])

    def _repr_html_(self) -> str:
        return printing.as_html(self._table, after=self._notes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_records" not in state and state.get("format_version", 1) < self.format_version:
            legacy = importlib.import_module("keras_dbc.legacy.comparisons")
            state = legacy.comparison_in_format_3(state)
        super().__setstate__(state)


class _Measured(NamedTuple):
    """What `compare` knows of one model."""

    result: LocalDBC
    training_accuracy: float
    standings: dict[str, Standing]
    obstacle: str | None  # why it has no folds
    rows: str  # equal for models that were scored on the same rows with the same weights


class _Verdict(NamedTuple):
    recommended: ModelName
    metric: str
    errors: dict[ModelName, float] | None
    too_close: tuple[ModelName, ...]
    caveat: str | None


def compare(
    models: Mapping[ModelName, keras.Model],
    x: FitData,
    y: FitData = None,
    *,
    metric: str | None = None,
    folds: FoldsChoice = "auto",
    n_pairs: int | str = 1000,
    n_neighbors: int = 15,
    seed: int = 0,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    task: str = "auto",
    method: str = "interpolation",
    verbose: bool | str = "auto",
    groups: UserArray = None,
    stand_ins: StandInNames | None = None,
) -> Comparison:
    """Cross-validate models that were trained on the same data, and recommend one.

    Each has the folds of its fit, or gets them as in `assess`. Rows are weighted as they were in
    training. If a model has no folds, it warns that it cannot tell which is best.

    Args:
        models: `{name: model}`.
        metric: A key of `Assessment.metrics`. By default the first compiled metric that all the
            models share, or else the loss, without any penalty.
        folds: As for `DBCCallback`.
        n_pairs: The number of local sets, or 0 to leave the boundary out.
        x, y, n_neighbors, seed, groups, stand_ins: As for `local_dbc`.
        from_logits, threshold, output, task, method, verbose: Likewise.

    Examples:
        >>> comparison = compare({"first": model, "second": other_model}, x, y, n_pairs=50)
        >>> comparison.recommended in ("first", "second")
        True
    """
    options = Options(
        model=ModelOptions(None, from_logits, threshold, output, task),
        folds=folds,
        n_pairs=n_pairs,
        n_neighbors=n_neighbors,
        seed=seed,
        method=method,
        groups=groups,
        stand_ins=stand_ins,
    )
    if not isinstance(models, Mapping) or not models:
        raise ValueError(
            f'`models` must be a dict such as {{"small": a, "large": b}}. Received: {models!r:.80}'
        )
    measurer = _Measurer(x, y, options)
    measured = {}
    with Progress(verbose) as progress:
        for name, model in models.items():
            try:
                measured[name] = measurer.measure(model, scaled(progress.advance, 1 / len(models)))
            except (ValueError, ArithmeticError) as error:
                raise ValueError(f"Cannot measure the model {name!r}: {error}") from error
    for name, own in measured.items():
        if len(own.result.scores) and np.isnan(own.result.mean):
            warn(f"{name!r}: {why_no_score(own.result)}")
    return _comparison(measured, _verdict(measured, metric))


class _Measurer:
    """Measures one model after another. They share their rows and local sets where they can."""

    def __init__(self, x: FitData, y: FitData, options: Options) -> None:
        self._x = x
        self._y = y
        self._options = options
        self._sets: LocalSets | None = None
        self._loaded: dict[Hashable, Dataset] = {}

    def _load(self, model: keras.Model) -> Dataset:
        """A stream may give other rows on each pass, so it is read no more often than it must."""
        options = self._options
        labels = options.model.label_format(model)
        own_preprocessing = id(model) if preprocessing_of(model) else None
        reading = labels.targets, id(model.loss) if labels.own_loss else None
        key = *reading, labels.ignore_class, labels.picks_one_class, own_preprocessing
        if key not in self._loaded:
            self._loaded[key] = options.model.load(model, self._x, self._y, groups=options.groups)
        return self._loaded[key]

    def measure(self, model: keras.Model, advance: Advance) -> _Measured:
        options = self._options
        check_model(model)
        features = Features(model, self._load(model), options.model, options.seed)
        accuracy = training_accuracy(features)
        boundary = Boundary.of_no_sets(options.n_neighbors)
        if options.n_pairs and features.inputs.task.has_boundary:
            space = find_feature_space(features, options.model)
            meter = prepare_boundary(space, options, self._sets)
            self._sets = meter.sets
            boundary = meter.measure(scaled(advance, 0.5))
        result = local_result(features, boundary, *measure_risk(features, options))
        held_out = folds_of(features, self._x, self._y, options, verbose=False)
        estimates = held_out.estimates
        advance(0.5)
        return _Measured(
            result=result,
            training_accuracy=accuracy,
            standings=estimates.standings() if estimates else {},
            obstacle=held_out.obstacle,
            rows=estimates.basis if estimates else "",
        )


def _verdict(measured: dict[ModelName, _Measured], metric: str | None) -> _Verdict:
    first, *others = measured
    obstacles = [
        f"{name!r} has no folds, because {own.obstacle}"
        for name, own in measured.items()
        if own.obstacle
    ]
    if not obstacles:
        metric = metric or shared_metric([list(own.standings) for own in measured.values()])
        for name, own in measured.items():
            if metric not in own.standings:
                raise ValueError(
                    f"The model {name!r} has no metric {metric!r} that is one number and says "
                    f"which way is better. Compile one, or pass one of {list(own.standings)}."
                )
        if len({own.rows for own in measured.values()}) > 1:
            obstacles.append(
                "they were trained with different class or sample weights, so their errors do not "
                "compare. Compare by `assess`, or give all the same weights and `folds=`"
            )
    if obstacles:
        caveat = f"Cannot tell which model is best: {obstacles[0]}."
        if "folds=" not in caveat:
            caveat += " Train them with DBCCallback(folds=5), or use a validation set."
        warn(caveat)
        return _Verdict(first, metric or "", None, tuple(others), caveat)
    assert metric is not None
    standings = {name: own.standings[metric] for name, own in measured.items()}
    best, too_close = rank(standings)
    errors = {name: standing.error for name, standing in standings.items()}
    return _Verdict(best, metric, errors, tuple(too_close), None)


def _comparison(measured: dict[ModelName, _Measured], verdict: _Verdict) -> Comparison:
    results = {name: own.result for name, own in measured.items()}
    accuracies = {name: own.training_accuracy for name, own in measured.items()}
    scores = shared_scores(results)
    records = [
        {
            "model": name,
            "error": verdict.errors[name] if verdict.errors else math.nan,
            "recommended": name == verdict.recommended and not verdict.caveat,
            "too_close": name in verdict.too_close,
            "training_accuracy": accuracies[name],
            **summary_of(scores[name]),
            "dbc_valid": result.valid_fraction,
            "dbc_bend": result.bend,
            "dbc_risk": result.risk,
        }
        for name, result in results.items()
    ]
    notes = _notes_on(verdict)
    if any(map(len, scores.values())):
        notes += _notes_on_dbc(scores, accuracies)
    return Comparison(
        recommended=verdict.recommended,
        recommended_by=verdict.metric,
        errors=verdict.errors,
        too_close=verdict.too_close,
        caveat=verdict.caveat,
        results=results,
        training_accuracy=accuracies,
        _scores=scores,
        _records=records,
        _table=_table(records),
        _notes=notes,
    )


def _table(records: list[Record]) -> list[list[str]]:
    """A column with no value is left out."""
    columns = [
        ("Held-out error", "error", "{error:.4g}"),
        ("Train acc", "training_accuracy", "{training_accuracy:.3f}"),
        ("Mean DBC [95% CI]", "dbc_valid", "{dbc:.3f} [{dbc_low:.3f}, {dbc_high:.3f}]"),
        ("Valid", "dbc_valid", "{dbc_valid:.0%}"),
        ("Bend", "dbc_valid", "{dbc_bend:.4f}"),
    ]
    known = {key for _, key, _ in columns if any(np.isfinite(row[key]) for row in records)}
    columns = [(head, key, cell) for head, key, cell in columns if key in known]
    table = [["Model", *(head for head, _, _ in columns)]]
    for record in records:
        cells = [cell.format(**record) for _, _, cell in columns]
        table.append([printing.printable(record["model"]), *cells])
    return table


def _notes_on(verdict: _Verdict) -> list[str]:
    if verdict.caveat:
        return [verdict.caveat]
    best = printing.printable(verdict.recommended)
    notes = [f"Recommended: {best}, by its held-out {printing.printable(verdict.metric)}."]
    if verdict.too_close:
        others = ", ".join(map(printing.printable, verdict.too_close))
        notes.append(f"Too close to tell from it: {others}.")
    return notes


def _notes_on_dbc(
    scores: dict[ModelName, np.ndarray], accuracies: dict[ModelName, float]
) -> list[str]:
    counts = {name: np.isfinite(own).sum() for name, own in scores.items()}
    left_out = [printing.printable(name) for name, count in counts.items() if not count]
    sets = f"DBC is over the {max(counts.values())} sets that are valid for every model"
    sets += f" but {', '.join(left_out)}." if left_out else "."
    premise = "A lower DBC need not mean a better model."
    low = min(accuracies.values())
    high = max(accuracies.values())
    if low < _WELL_FITTED or high - low > _CLOSE_ACCURACY:
        premise += (
            f" It is meant for models that fit equally well, and these fit {low:.1%} to {high:.1%}."
        )
    return [sets, premise]
