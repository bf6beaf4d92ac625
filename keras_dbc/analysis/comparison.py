"""Trained models side by side, on the same held-out rows and the same local sets."""

import importlib
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np

from keras_dbc.analysis import held_out
from keras_dbc.analysis.margins import training_accuracy
from keras_dbc.boundary.meter import Boundary
from keras_dbc.boundary.preparing import find_feature_space, plan_sets, prepare_boundary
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
from keras_dbc.results.dbc import LocalDBC, local_result, why_no_score
from keras_dbc.results.findings import Evidence
from keras_dbc.results.shared_sets import shared_scores, summary_of
from keras_dbc.stopping.curves import FOLDS, VALIDATION
from keras_dbc.stopping.ranking import rank, shared_metric
from keras_dbc.utils import printing
from keras_dbc.utils.aliases import FitData, Record, UserArray
from keras_dbc.utils.errors import LeftOutError, warn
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
            it is None, and all are `too_close`.
        recommended_by: The key of the metric behind it.
        errors: Each model's held-out error: one minus a score such as accuracy or AUC, or else the
            loss or error itself. None if there is a `caveat`.
        too_close: The other models that the data cannot tell from the recommended one.
        caveat: Why the data cannot tell any of them apart, or None.
        results: Each model's `LocalDBC`, by name. It is empty without `x`.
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

    result: LocalDBC | None
    training_accuracy: float
    evidence: dict[str, Evidence]  # by its source


class _Verdict(NamedTuple):
    recommended: ModelName
    metric: str
    errors: dict[ModelName, float] | None
    too_close: tuple[ModelName, ...]
    caveat: str | None
    heading: str = ""  # of the errors
    is_afresh: bool = False


def compare(
    models: Mapping[ModelName, keras.Model],
    x: FitData = None,
    y: FitData = None,
    *,
    validation_data: FitData = None,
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
    """Score models on the same held-out rows, and recommend one.

    Those are `validation_data`, or else the folds or the validation data that all their fits with
    `DBCCallback` had. A fit's rows count by its `class_weight`. If the models have no held-out rows
    in common, it warns that it cannot tell which is best.

    Args:
        models: `{name: model}`.
        metric: A key of `Assessment.metrics`. By default the first compiled metric that all the
            models share, or else the loss, without any penalty.
        validation_data, folds, groups, stand_ins: As for `assess`.
        n_pairs: The number of local sets, or 0 to leave the boundary out. So does leaving out `x`.
        x, y, n_neighbors, seed: As for `local_dbc`.
        from_logits, threshold, output, task, method, verbose: Likewise.

    Examples:
        >>> models = {"first": model, "second": other_model}
        >>> comparison = compare(models, validation_data=(x_test, y_test))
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
    held_out.check_rows(x, y, validation_data, options)
    if len(models) > 1 and isinstance(validation_data, Iterator):
        raise ValueError(
            "`validation_data` can be read only once, and each model needs it. Pass arrays."
        )
    measurer = _Measurer(x, y, validation_data, options)
    measured = {}
    with Progress(verbose) as progress:
        for name, model in models.items():
            try:
                measured[name] = measurer.measure(model, scaled(progress.advance, 1 / len(models)))
            except (ValueError, ArithmeticError) as error:
                raise ValueError(f"Cannot measure the model {name!r}: {error}") from error
    for name, own in measured.items():
        if own.result and len(own.result.scores) and np.isnan(own.result.mean):
            warn(f"{name!r}: {why_no_score(own.result)}")
    return _comparison(measured, _verdict(measured, metric))


class _Measurer:
    """Measures one model after another. They share their rows and local sets where they can."""

    def __init__(self, x: FitData, y: FitData, validation_data: FitData, options: Options) -> None:
        self._x = x
        self._y = y
        self._validation_data = validation_data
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
        if self._x is None:
            return _Measured(None, math.nan, self._evidence(model, None))
        features = Features(model, self._load(model), options.model, options.seed)
        accuracy = training_accuracy(features)
        boundary = Boundary.of_no_sets(options.n_neighbors)
        if options.n_pairs and features.inputs.task.has_boundary:
            space = find_feature_space(features, options.model)
            # With a number there are no spare rows, so every model gets the very same sets.
            counted = replace(options, n_pairs=plan_sets(space, options).n_sets)
            meter = prepare_boundary(space, counted, self._sets)
            self._sets = meter.sets
            boundary = meter.measure(scaled(advance, 0.5))
        result = local_result(features, boundary)
        evidence = self._evidence(model, features)
        advance(0.5)
        return _Measured(result, accuracy, evidence)

    def _evidence(self, model: keras.Model, features: Features | None) -> dict[str, Evidence]:
        options = self._options
        if self._validation_data is not None:
            given = held_out.from_validation(model, self._validation_data, options, features)
            return {VALIDATION: given}
        if features is None:
            of_folds = held_out.from_fits_folds(model, options)
        else:
            folds = held_out.folds_of(features, self._x, self._y, options, verbose=False)
            of_folds = folds.evidence if folds else None
        found = {FOLDS: of_folds, VALIDATION: held_out.from_fits_validation(model, options)}
        return {source: evidence for source, evidence in found.items() if evidence}


def _shared_evidence(measured: dict[ModelName, _Measured]) -> dict[ModelName, Evidence]:
    """It raises `LeftOutError` unless one source has the same rows for all, counted alike."""
    for source in (FOLDS, VALIDATION):
        found = {
            name: own.evidence[source] for name, own in measured.items() if source in own.evidence
        }
        if (
            len(found) == len(measured)
            and len({each.estimates.basis for each in found.values()}) == 1
        ):
            return found
    for name, own in measured.items():
        if not own.evidence:
            raise LeftOutError(f"for {name!r}, {held_out.NO_HELD_OUT_ROWS}")
    raise LeftOutError(
        "their fits held out other rows, or had other groups, class weights or sample weights. "
        "Pass validation_data="
    )


def _verdict(measured: dict[ModelName, _Measured], metric: str | None) -> _Verdict:
    try:
        evidence = _shared_evidence(measured)
    except LeftOutError as error:
        caveat = f"Cannot tell which model is best: {error}."
        warn(caveat)
        return _Verdict(None, metric or "", None, tuple(measured), caveat)
    by_model = {name: each.estimates.bootstraps for name, each in evidence.items()}
    metric = metric or shared_metric([list(by_key) for by_key in by_model.values()])
    for name, by_key in by_model.items():
        if metric not in by_key:
            raise ValueError(
                f"The model {name!r} has no metric {metric!r} that is one number and says "
                f"which way is better. Compile one, or pass one of {list(by_key)}."
            )
    bootstraps = {name: by_key[metric] for name, by_key in by_model.items()}
    best, too_close = rank(bootstraps)
    errors = {name: bootstrap.error for name, bootstrap in bootstraps.items()}
    is_score = evidence[best].estimates.held_out.metrics.mode(metric) == "max"
    heading = printing.printable(f"1 - {metric}" if is_score else metric)
    is_afresh = any(each.recorded.is_afresh for each in evidence.values())
    return _Verdict(best, metric, errors, tuple(too_close), None, f"Held-out {heading}", is_afresh)


def _comparison(measured: dict[ModelName, _Measured], verdict: _Verdict) -> Comparison:
    results = {name: own.result for name, own in measured.items() if own.result}
    accuracies = {name: own.training_accuracy for name, own in measured.items()}
    scores = shared_scores(results) if results else {}
    records = []
    for name in measured:
        record = {
            "model": name,
            "error": verdict.errors[name] if verdict.errors else math.nan,
            "recommended": name == verdict.recommended and not verdict.caveat,
            "too_close": name in verdict.too_close,
            "training_accuracy": accuracies[name],
        }
        if results:
            record |= summary_of(scores[name])
            record["dbc_valid"] = results[name].valid_fraction
            record["dbc_bend"] = results[name].bend
        records.append(record)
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
        _table=_table(records, verdict.heading),
        _notes=notes,
    )


def _table(records: list[Record], heading: str) -> list[list[str]]:
    """A column with no value is left out."""
    columns = [
        (heading, "error", "{error:.4g}"),
        ("Train acc", "training_accuracy", "{training_accuracy:.3f}"),
        ("Mean DBC [95% CI]", "dbc_valid", "{dbc:.3f} [{dbc_low:.3f}, {dbc_high:.3f}]"),
        ("Valid", "dbc_valid", "{dbc_valid:.0%}"),
        ("Bend", "dbc_valid", "{dbc_bend:.4f}"),
    ]
    known = {
        key for _, key, _ in columns if any(np.isfinite(row.get(key, math.nan)) for row in records)
    }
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
    if verdict.is_afresh:
        notes.append("That is of architectures that were trained afresh, and not of these weights.")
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
