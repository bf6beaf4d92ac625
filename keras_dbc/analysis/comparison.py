"""Trained models side by side, on the same stand-ins and sets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from keras_dbc.analysis import fragility
from keras_dbc.analysis.margins import training_accuracy
from keras_dbc.analysis.results import LocalDBC, local_result, why_no_score
from keras_dbc.analysis.sharing import meters_for, naming
from keras_dbc.boundary.meter import Boundary
from keras_dbc.boundary.preparing import find_place, prepare_boundary
from keras_dbc.models.engine import Engine
from keras_dbc.models.options import Options
from keras_dbc.risk.contest import Contest
from keras_dbc.stopping.standing import Standing
from keras_dbc.utils import printing
from keras_dbc.utils.errors import warn
from keras_dbc.utils.formats import FrozenResult, public
from keras_dbc.utils.progress import Progress, scaled
from keras_dbc.utils.statistics import mean_of, paired_p_value, quantile_of

_WELL_FITTED = 0.95
_CLOSE_ACCURACY = 0.03
_FEWEST_SHARED = 0.1  # of the sets that are valid for the model with the most
_BY_ERROR = "expected error"


@public
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(FrozenResult):
    """What `compare` found. It prints as a table, in a terminal and in a notebook.

    Attributes:
        results: Each model's `LocalDBC`, by name.
        training_accuracy: Each model's accuracy on the data.
        fragility: A mean of each model's error rates on training rows that were moved toward
            other rows. Lower is better.
        recommended_by: The name of the measure behind `recommended`.
        errors: Each model's expected error, which ranks them and is no estimate of accuracy. None
            if they share no stand-ins.
        too_close: The other models that the data cannot tell from the recommended one.
        caveat: Why the data cannot tell any of them apart, or None.
    """

    newest_format = 3

    results: dict[Any, LocalDBC]
    training_accuracy: dict[Any, float]
    fragility: dict[Any, float]
    recommended_by: str = "fragility"
    format_version: int = 1
    errors: dict[Any, float] | None = None
    too_close: tuple[Any, ...] = ()
    caveat: str | None = None

    @property
    def recommended(self) -> Any:
        """The name of the model that is likeliest to do best on new data."""
        if self.errors is None:
            return min(self.fragility, key=self.fragility.__getitem__)
        return min(self.errors.items(), key=lambda item: (item[1], self.results[item[0]].risk))[0]

    def p_value(self, a: Any, b: Any) -> float:
        """One-sided Wilcoxon signed-rank test on the sets in the table: small if a's is lower.

        It covers the choice of sets, not the training seeds. NaN if the two share none of them.
        """
        for name in (a, b):
            if name not in self.results:
                raise ValueError(f"No model is named {name!r}. Pass one of {list(self.results)}.")
        first, second = self.results[a], self.results[b]
        same = np.array_equal(first.neighbors, second.neighbors)  # their preprocessing may differ
        scores = self._scores()
        return paired_p_value(scores[a], scores[b]) if same else float("nan")

    def _scores(self) -> dict[Any, np.ndarray]:
        """NaN for a set that is not valid for all models, as means of unlike sets do not compare.

        A model that would leave the others too few gets no score.
        """
        scores = {name: result.scores for name, result in self.results.items()}
        if self.format_version < 3:  # a stored comparison keeps the figures that it showed
            return scores
        by_validity = sorted(scores, key=lambda name: -np.isfinite(scores[name]).sum())
        shared_scores = {name: np.full_like(scores[name], np.nan) for name in scores}
        by_sets: dict[bytes, list[Any]] = {}
        for name in by_validity:
            by_sets.setdefault(self.results[name].neighbors.tobytes(), []).append(name)
        for names in by_sets.values():
            is_shared = np.isfinite(scores[names[0]])
            fewest = _FEWEST_SHARED * is_shared.sum()
            included = []
            for name in names:
                remaining = is_shared & np.isfinite(scores[name])
                if remaining.sum() >= fewest:
                    is_shared = remaining
                    included.append(name)
            for name in included:
                shared_scores[name] = np.where(is_shared, scores[name], np.nan)
        return shared_scores

    def to_records(self) -> list[dict[str, Any]]:
        """One dict of plain values per model, for `pandas.DataFrame`. Intervals are 95%.

        Means and medians of DBC are over the sets that are valid for all the models.
        """
        scores = self._scores()
        return [
            {
                "model": name,
                "training_accuracy": self.training_accuracy[name],
                "dbc": mean_of(scores[name]),
                "dbc_median": quantile_of(scores[name], 0.5),
                **_intervals(scores[name][np.isfinite(scores[name])]),
                "dbc_valid": result.valid_fraction,
                "dbc_bend": result.bend,
                "dbc_risk": result.risk,
                "fragility": self.fragility[name],
                "recommended": name == self.recommended,
                "expected_error": self.errors[name] if self.errors else float("nan"),
                "too_close": name in self.too_close,
            }
            for name, result in self.results.items()
        ]

    @property
    def _has_sets(self) -> bool:
        return any(len(result.scores) for result in self.results.values())

    def _rows(self) -> list[list[str]]:
        columns = {
            "Train acc": "{training_accuracy:.3f}",
            "Expected error": "{expected_error:.3f}",
            "Risk": "{dbc_risk:.3f}",
            "Mean DBC [95% CI]": "{dbc:.3f} [{dbc_low:.3f}, {dbc_high:.3f}]",
            "Median [95% CI]": "{dbc_median:.3f} [{dbc_median_low:.3f}, {dbc_median_high:.3f}]",
            "Valid": "{dbc_valid:.0%}",
            "Bend": "{dbc_bend:.4f}",
            "Fragility": "{fragility:.3f}",
        }
        hidden = [] if self._has_sets else list(columns)[3:-1]
        if self.errors is None:
            hidden += ["Expected error", *(["Risk", "Fragility"] if self.caveat else [])]
        columns = {head: cell for head, cell in columns.items() if head not in hidden}
        rows = ([r["model"], *(c.format(**r) for c in columns.values())] for r in self.to_records())
        return [["Model", *columns], *([*map(printing.printable, row)] for row in rows)]

    def _notes(self) -> list[str]:
        best = printing.printable(self.recommended)
        notes = [self.caveat or f"Recommended: {best}, by the lowest {self.recommended_by}."]
        if self.too_close and not self.caveat:
            others = ", ".join(map(printing.printable, self.too_close))
            notes.append(f"Too close to tell from it: {others}.")
        if self._has_sets and self.format_version >= 3 and len(self.results) > 1:
            notes.append(self._on_shared_sets())
        if self._has_sets:
            notes.append(
                "A lower DBC need not mean a better model."
                + _broken_premise(self.training_accuracy)
            )
        return [*notes, "Tests and intervals cover the choice of rows, not training seeds."]

    def _on_shared_sets(self) -> str:
        counts = {name: np.isfinite(scores).sum() for name, scores in self._scores().items()}
        left_out = [printing.printable(name) for name, count in counts.items() if not count]
        note = f"DBC is over the {max(counts.values())} sets that are valid for every model"
        return f"{note} but {', '.join(left_out)}." if left_out else f"{note}."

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
    return f" It is meant for models that fit equally well, and these fit {low:.1%} to {high:.1%}."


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

    All are measured on the same stand-ins, each through its own preprocessing. Where that cannot
    be done, it warns, and every other model is `too_close` to the recommended one.

    Args:
        models: `{name: model}`.
        n_pairs: The number of local sets, or 0 to leave the boundary out.
        x, y, n_neighbors, seed, groups, stand_ins: As for `local_dbc`.
        from_logits, threshold, output, method, verbose: Likewise.

    Examples:
        >>> comparison = compare({"first": model, "second": other_model}, x, y, n_pairs=50)
        >>> comparison.recommended in ("first", "second")
        True
    """
    options, progress = Options.of(locals()), Progress(verbose)
    if not isinstance(models, Mapping) or not models:
        raise ValueError(
            f'`models` must be a dict such as {{"small": a, "large": b}}. Received: {models!r:.80}'
        )
    features, meters, caveat = meters_for(models, x, y, options)
    results, accuracy, fragilities, risks, sets = {}, {}, {}, {}, None
    for name, meter in meters:
        with naming(name):
            place = find_place(features[name], options.model)
            boundary = Boundary.of_no_sets(n_neighbors)
            if n_pairs:
                sets = (searcher := prepare_boundary(place, options, sets=sets)).sets
                boundary = searcher.measure(scaled(progress.advance, 1 / len(models)))
                del searcher  # frees its table before the next one is placed
            risks[name] = risk = meter.measure()
            results[name] = local_result(meter, risk, boundary)
            accuracy[name] = training_accuracy(features[name])
        moved = fragility.perturbed_errors(Engine(place.classifier), place.data, seed)
        fragilities[name] = fragility.fragility(*moved)
    progress.finish()
    for name, result in results.items():
        if n_pairs and np.isnan(result.mean):
            warn(f"{name!r}: {why_no_score(result)}")
    found = Comparison(results, accuracy, fragilities, format_version=Comparison.newest_format)
    reads_layout = any(own.reads_layout for own in features.values())
    contest = Contest(meter, reads_layout)
    standings = {} if caveat else {name: contest.standing(risk) for name, risk in risks.items()}
    return _decided(found, standings, caveat or meter.stand_ins.blind_because)


def _decided(found: Comparison, standings: dict[Any, Standing], obstacle: str | None) -> Comparison:
    errors = {name: standing.error for name, standing in standings.items()}
    found = replace(found, recommended_by=_BY_ERROR, errors=errors) if standings else found
    others = tuple(name for name in found.results if name != found.recommended)
    if obstacle is None:
        best = standings[found.recommended]
        close = tuple(name for name in others if not best.is_surely_better_than(standings[name]))
        return replace(found, too_close=close)
    warn(caveat := f"Cannot tell which model is best: {obstacle}. Use a validation set.")
    return replace(found, too_close=others, caveat=caveat)
