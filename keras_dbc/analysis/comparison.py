"""Trained models side by side, on the same sets."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from keras_dbc.analysis import fragility as errors
from keras_dbc.boundary import sets as probes
from keras_dbc.classifier import Classifier, ModelOptions
from keras_dbc.classifier.logits import check_model
from keras_dbc.engine import bisection
from keras_dbc.measurement.meter import Meter, why_no_score
from keras_dbc.measurement.results import LocalDBC
from keras_dbc.risk.stand_ins import draw_stand_ins
from keras_dbc.utils import checks
from keras_dbc.utils.progress import Progress
from keras_dbc.utils.statistics import paired_p_value

_WELL_FITTED = 0.95
_CLOSE_ACCURACY = 0.03


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. It prints as a table, in a terminal and in a notebook.

    Attributes:
        results: Each model's `LocalDBC`, by name.
        training_accuracy: Each model's accuracy on the data's distinct rows.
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
        return paired_p_value(self.results[a].scores, self.results[b].scores)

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
        return [["Model", *columns]] + [
            [_printable(r["model"]), *(cell.format(**r) for cell in columns.values())]
            for r in self.to_records()
        ]

    def _notes(self) -> list[str]:
        notes = [
            f"Recommended: {_printable(self.recommended)}, by the lowest fragility. "
            "A lower DBC need not mean a better model.",
            "Intervals and p-values cover the choice of sets, not training seeds.",
        ]
        if not all(result.risk_applies for result in self.results.values()):
            notes.append("Risk is a weak signal on this data.")
        return [*notes, *filter(None, [_broken_premise(self.training_accuracy)])]

    def __repr__(self) -> str:
        rows = self._rows()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows
        ]
        return "\n".join([*lines, "", *self._notes()])

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for index, row in enumerate(self._rows())
            for tag in ["td" if index else "th"]
        )
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        # These classes keep a notebook from typesetting a name that holds dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table>{notes}</div>'


def _printable(name: Any) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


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
) -> Comparison:
    """Score models that were trained on the same data, and recommend one, without a test set.

    Args:
        models: `{name: model}`.
        x, y, n_pairs, n_neighbors, seed, from_logits, threshold, output, method, verbose: As for
            `local_dbc`.

    Example:

    ```python
    comparison = compare({"small": small, "large": large}, x_train, y_train)
    print(comparison, comparison.p_value("small", "large"))
    ```
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError(
            f'`models` must be a dict such as {{"small": a, "large": b}}. Received: {models!r:.80}'
        )
    checks.set_options(n_pairs, n_neighbors, seed)
    checks.one_of("method", method, bisection.METHODS)
    reading, progress = ModelOptions(None, from_logits, threshold, output), Progress(verbose)
    classifiers, data = {}, None
    for name, model in models.items():
        try:
            check_model(model)
            data = data or reading.load(model, x, y)
            classifiers[name] = Classifier.for_data(model, data, reading)
        except ValueError as error:
            raise ValueError(f"Cannot measure the model {name!r}. {error}") from error
    assert data is not None
    sets = probes.draw_sets(data, n_pairs, n_neighbors, seed)
    stand_ins = draw_stand_ins(data, seed, any(c.space.tokens for c in classifiers.values()))
    results, accuracy, fragility = {}, {}, {}
    for name, classifier in classifiers.items():
        meter = Meter(classifier, data, sets, stand_ins, method)
        try:
            results[name], _ = meter.measure(advance=lambda s: progress.advance(s / len(models)))
        except ArithmeticError as error:
            raise ValueError(f"Cannot measure the model {name!r}: {error}.") from error
        engine = meter.engine
        del meter  # frees its tables before the next ones are placed
        accuracy[name] = 1 - errors.training_error(engine, data)
        fragility[name] = errors.fragility(*errors.perturbed_errors(engine, data, seed))
    progress.finish()
    for name, result in results.items():
        if np.isnan(result.mean):
            checks.warn(f"{name!r}: {why_no_score(result)}")
    if premise := _broken_premise(accuracy):
        checks.warn(premise)
    return Comparison(results, accuracy, fragility)
