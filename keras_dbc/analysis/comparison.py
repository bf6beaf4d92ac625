"""Trained models side by side, on the same sets."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from keras_dbc.analysis import fragility
from keras_dbc.analysis.margins import label_margins
from keras_dbc.boundary.local import Boundary
from keras_dbc.classifier.features import Features
from keras_dbc.classifier.options import check_model, preprocessing_of
from keras_dbc.engine.engine import Engine
from keras_dbc.measurement.boundary import find_place, prepare_boundary
from keras_dbc.measurement.options import Options
from keras_dbc.measurement.results import LocalDBC, local_result, why_no_score
from keras_dbc.measurement.risk import prepare_risk
from keras_dbc.utils import printing
from keras_dbc.utils.errors import warn
from keras_dbc.utils.formats import FrozenResult
from keras_dbc.utils.progress import Progress, scaled
from keras_dbc.utils.statistics import paired_p_value

_WELL_FITTED = 0.95
_CLOSE_ACCURACY = 0.03


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(FrozenResult):
    """What `compare` found. It prints as a table, in a terminal and in a notebook.

    Attributes:
        results: Each model's `LocalDBC`, by name.
        training_accuracy: Each model's accuracy on the data.
        fragility: A mean of each model's error rates on training rows that were moved toward
            other rows. Lower is better. docs/comparing.md says how well it ranks models.
        recommended_by: The name of the measure behind `recommended`.
    """

    results: dict[Any, LocalDBC]
    training_accuracy: dict[Any, float]
    fragility: dict[Any, float]
    recommended_by: str = "fragility"
    format_version: int = 1

    @property
    def recommended(self) -> Any:
        """The name of the model that is likeliest to do best on new data."""
        return min(self.fragility, key=self.fragility.__getitem__)

    def p_value(self, a: Any, b: Any) -> float:
        """One-sided Wilcoxon signed-rank test on the sets valid for both: small if a's is lower.

        It covers the choice of sets, not the training seeds. NaN if no set is valid for both.
        """
        for name in (a, b):
            if name not in self.results:
                raise ValueError(f"No model is named {name!r}. Pass one of {list(self.results)}.")
        first, second = self.results[a], self.results[b]
        same = np.array_equal(first.neighbors, second.neighbors)  # their preprocessing may differ
        return paired_p_value(first.scores, second.scores) if same else float("nan")

    def to_records(self) -> list[dict[str, Any]]:
        """One dict of plain values per model, for `pandas.DataFrame`. Intervals are 95%."""
        return [
            {
                "model": name,
                "training_accuracy": self.training_accuracy[name],
                "dbc": result.mean,
                "dbc_median": result.median,
                **_intervals(result.scores[np.isfinite(result.scores)]),
                "dbc_valid": result.valid_fraction,
                "dbc_bend": result.bend,
                "dbc_risk": result.risk,
                "fragility": self.fragility[name],
                "recommended": name == self.recommended,
            }
            for name, result in self.results.items()
        ]

    def _rows(self) -> list[list[str]]:
        columns = {
            "Train acc": "{training_accuracy:.3f}",
            "Mean DBC [95% CI]": "{dbc:.3f} [{dbc_low:.3f}, {dbc_high:.3f}]",
            "Median [95% CI]": "{dbc_median:.3f} [{dbc_median_low:.3f}, {dbc_median_high:.3f}]",
            "Valid": "{dbc_valid:.0%}",
            "Bend": "{dbc_bend:.4f}",
            "Risk": "{dbc_risk:.3f}",
            "Fragility": "{fragility:.3f}",
        }
        if not any(len(result.scores) for result in self.results.values()):
            columns = {head: columns[head] for head in ("Train acc", "Risk", "Fragility")}
        rows = ([r["model"], *(c.format(**r) for c in columns.values())] for r in self.to_records())
        return [["Model", *columns], *([*map(printing.printable, row)] for row in rows)]

    def _notes(self) -> list[str]:
        notes = [
            f"Recommended: {printing.printable(self.recommended)}, by the lowest fragility. "
            "A lower DBC need not mean a better model.",
            "Intervals and p-values cover the choice of sets, not training seeds.",
        ]
        if not all(result.risk_applies for result in self.results.values()):
            notes.append("Risk cannot see overfitting on this data.")
        return [*notes, *filter(None, [_broken_premise(self.training_accuracy)])]

    def __repr__(self) -> str:
        return "\n".join([printing.as_text(self._rows()), "", *self._notes()])

    def _repr_html_(self) -> str:
        return printing.as_html(self._rows(), after=self._notes())


def _intervals(scores: np.ndarray) -> dict[str, float]:
    """Student's interval for the mean, and the order-statistic one for the median."""
    bounds = [np.nan] * 4
    if len(scores) > 1:
        half = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
        median = stats.quantile_test(scores).confidence_interval()
        bounds = [scores.mean() - half, scores.mean() + half, *median]
    names = ("dbc_low", "dbc_high", "dbc_median_low", "dbc_median_high")
    return dict(zip(names, map(float, bounds), strict=True))


def _broken_premise(accuracy: dict[Any, float]) -> str:
    low, high = min(accuracy.values()), max(accuracy.values())
    if low >= _WELL_FITTED and high - low <= _CLOSE_ACCURACY:
        return ""
    return (
        f"Training accuracies run from {low:.3f} to {high:.3f}. The comparison assumes that all "
        f"are at least {_WELL_FITTED} and within {_CLOSE_ACCURACY}, so it may mislead here."
    )


def compare(
    models: Mapping[Any, Any],
    x: Any,
    y: Any = None,
    *,
    n_pairs: int | str = 1000,
    n_neighbors: int = 15,
    seed: int = 0,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    method: str = "interpolation",
    verbose: bool | str = "auto",
    groups: Any = None,
    stand_ins: str | Mapping[Any, str] | None = None,
) -> Comparison:
    """Score models that were trained on the same data, and recommend one, without a test set.

    Args:
        models: `{name: model}`.
        n_pairs: The number of local sets, or 0 to leave the boundary out.
        x, y, n_neighbors, seed, from_logits, threshold, output, method, verbose, groups,
            stand_ins: As for `local_dbc`.

    Example:

    >>> comparison = compare({"first": model, "second": other_model}, x, y, n_pairs=50)
    >>> comparison.recommended in ("first", "second")
    True
    """
    options, progress = Options.of(locals()), Progress(verbose)
    if not isinstance(models, Mapping) or not models:
        raise ValueError(
            f'`models` must be a dict such as {{"small": a, "large": b}}. Received: {models!r:.80}'
        )
    for name, model in models.items():
        with _naming(name):
            check_model(model)
    results, accuracy, fragilities = {}, {}, {}
    data = sets = None
    for name, model in models.items():
        with _naming(name):
            if data is None or preprocessing_of(model):
                data = options.model.load(model, x, y, groups=groups)
            features = Features(model, data, options.model, seed)
            place = find_place(features, options.model)
            meter = prepare_risk(features, options)
            boundary = Boundary.of_no_sets(n_neighbors)
            if n_pairs:
                sets = (searcher := prepare_boundary(place, options, sets=sets)).sets
                boundary = searcher.measure(scaled(progress.advance, 1 / len(models)))
                del searcher  # frees its table before the next one is placed
            results[name] = local_result(meter, meter.measure(), boundary)
            accuracy[name] = label_margins(features)[1]
        errors = fragility.perturbed_errors(Engine(place.classifier), place.data, seed)
        fragilities[name] = fragility.fragility(*errors)
    progress.finish()
    for name, result in results.items():
        if n_pairs and np.isnan(result.mean):
            warn(f"{name!r}: {why_no_score(result)}")
    if premise := _broken_premise(accuracy):
        warn(premise)
    return Comparison(results, accuracy, fragilities)


@contextlib.contextmanager
def _naming(name: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, ArithmeticError) as error:
        raise ValueError(f"Cannot measure the model {name!r}: {error}") from error
