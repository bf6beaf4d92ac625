"""Applies each way to choose to the stored results, and prints the comparison as Markdown."""

import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks.selection.cases import KINDS
from benchmarks.stopping.cases import Case
from benchmarks.stopping.report import print_table
from keras_dbc import Assessment, Comparison

SHORT_LISTS = np.arange(12).reshape(4, 3).tolist()  # as users more often compare
_WELL_FITTED, _FEWEST_RANKED = 0.97, 5


class Result(NamedTuple):
    case: Case
    fits: list[list[dict[str, float]]]  # by candidate: each fold, and last the fit on all rows
    comparison: Comparison
    fewer: list[Comparison]
    assessments: list[Assessment]

    @classmethod
    def read(cls, case: Case, folder: Path) -> "Result":
        measured = pickle.loads((folder / "measured.pickle").read_bytes())
        return cls(case, json.loads((folder / "scores.json").read_text()), *measured)

    def values(self, key: str, fit: int) -> np.ndarray:
        return np.array([fits[fit][key] for fits in self.fits])

    @property
    def accuracy(self) -> np.ndarray:
        return self.values("test_accuracy", -1)

    def lowest(self, values: object) -> float:
        return self.accuracy[np.argmin(values)]

    def by_folds(self, key: str, n_folds: int) -> float:
        mean = np.mean([self.values(key, fold) for fold in range(n_folds)], axis=0)
        return self.lowest(mean if key == "val_loss" else -mean)

    def as_labelled(self, accuracy: np.ndarray) -> np.ndarray:
        """What it would be if the test set had the training set's share of wrong labels."""
        noise, n_classes = self.case.noise, self.comparison.results[0].n_classes
        return accuracy * (1 - noise) + (1 - accuracy) * noise / (n_classes - 1)


Choice = Callable[[Result], float]  # the test accuracy of the chosen candidate, fitted on all rows

CHOICES: dict[str, Choice] = {
    "`recommended`": lambda r: r.accuracy[r.comparison.recommended],
    "Risk": lambda r: r.lowest([result.risk for result in r.comparison.results.values()]),
    "Fragility": lambda r: r.lowest(list(r.comparison.fragility.values())),
    "Chance": lambda r: r.accuracy.mean(),
}
BASELINES: dict[str, Choice] = {
    "Hold-out, by loss": lambda r: r.by_folds("val_loss", 1),
    "by accuracy": lambda r: r.by_folds("val_accuracy", 1),
    "5 folds, by loss": lambda r: r.by_folds("val_loss", 5),
    "5 folds, by accuracy": lambda r: r.by_folds("val_accuracy", 5),
}


def _groups(results: list[Result]) -> dict[str, list[Result]]:
    groups = {name: [r for r in results if r.case.kind == kind] for kind, name in KINDS.items()}
    groups["Clean labels"] = [r for r in results if not r.case.noise]
    groups["Wrong labels"] = [r for r in results if r.case.noise]
    return {name: group for name, group in (groups | {"All": results}).items() if group}


def print_part(part: str, results: list[Result]) -> None:
    has_folds = all(len(result.fits[0]) > 1 for result in results)
    print(f"### {part.capitalize()}: points lost, mean (worst)\n")
    choices, rows = CHOICES | BASELINES if has_folds else CHOICES, []
    for name, group in _groups(results).items():
        losses = 100 * np.array(
            [[r.accuracy.max() - c(r) for r in group] for c in choices.values()]
        )
        rows.append([name, str(len(group)), *(f"{x.mean():.2f} ({x.max():.1f})" for x in losses)])
    print_table(["Data", "Cases", *choices], rows)
    _print_certainty("All 12", [(r, r.comparison) for r in results])
    _print_certainty("Lists of 3", [(r, few) for r in results for few in r.fewer])
    _print_estimates(results, has_folds)
    _print_rankings(results)


def _print_certainty(name: str, found: list[tuple[Result, Comparison]]) -> None:
    def holds_a_good_one(result: Result, comparison: Comparison) -> bool:
        named = result.accuracy[[comparison.recommended, *comparison.too_close]]
        return result.accuracy[list(comparison.results)].max() - named.max() <= 0.01 + 1e-9

    sure = [holds_a_good_one(*pair) for pair in found if not pair[1].too_close]
    print(
        f"{name}: `too_close` is empty in {len(sure)} of {len(found)}, and then the choice is "
        f"within a point of the best in {sum(sure)}. With `too_close`, such a model is named in "
        f"{sum(holds_a_good_one(*pair) for pair in found)}.\n"
    )


def _print_estimates(results: list[Result], has_folds: bool) -> None:
    def figures(result: Result) -> np.ndarray:
        truth, found = result.as_labelled(result.accuracy), result.assessments
        low, high = np.array([one.accuracy_interval for one in found]).T
        held_out = np.nan * truth
        if has_folds:  # against the model that it was held out of
            own = result.as_labelled(result.values("test_accuracy", 0))
            held_out = np.abs(result.values("val_accuracy", 0) - own)
        error = np.abs([one.accuracy for one in found] - truth)
        is_beaten = ["beats this one" in one.sentence for one in found]
        is_true = [one.referee_accuracy for one in found] > truth
        return np.c_[
            error, held_out, (low <= truth) & (truth <= high), (high - low) / 2, is_beaten, is_true
        ]

    rows = []
    for name, group in _groups(results).items():
        table = np.vstack([figures(result) for result in group])
        if len(given := table[np.isfinite(table[:, 0])]):
            error, held_out, holds, margin = 100 * given[:, :4].mean(axis=0)
            worst = 100 * given[:, :2].max(axis=0)
            errors = f"{error:.1f} ({worst[0]:.1f})", f"{held_out:.1f} ({worst[1]:.1f})"
            rows.append(
                [name, f"{len(given)} of {len(table)}", *errors, f"{holds:.0f}%", f"±{margin:.1f}"]
            )
    print_table(["Data", "Given for", "Error", "Hold-out's", "Interval holds", "Its size"], rows)
    said = table[table[:, 4] > 0, 5]
    print(f"The referee is said to beat {len(said)} models, and does beat {said.sum():.0f}.\n")


def _print_rankings(results: list[Result]) -> None:
    """Among the candidates that fit their clean labels, as DBC's paper assumes."""
    keys = {"Expected error": "expected_error", "Risk": "dbc_risk", "Fragility": "fragility"}
    keys, taus = keys | {"Bend": "dbc_bend", "DBC": "dbc"}, []
    for result in results:
        records = result.comparison.to_records()
        fitted = [r for r in records if r["training_accuracy"] >= _WELL_FITTED and r["dbc"] >= 0]
        if len(fitted) >= _FEWEST_RANKED:
            errors = -result.accuracy[[record["model"] for record in fitted]]
            columns = ([record[key] for record in fitted] for key in keys.values())
            taus.append([stats.kendalltau(column, errors).statistic for column in columns])
    if taus:
        means = [f"{tau:.2f}" for tau in np.nanmean(taus, axis=0)]
        print_table(["Kendall's τ with test error", *keys], [[f"Mean of {len(taus)} sets", *means]])
