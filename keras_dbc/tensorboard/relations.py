"""Which run is the best and which are too close to call, or why some do not compare."""

import collections
from typing import NotRequired, TypedDict

from keras_dbc.legacy.events import StandInScore
from keras_dbc.stopping.curves import HELD_OUT_ERROR
from keras_dbc.stopping.ranking import rank, shared_metric
from keras_dbc.tensorboard.encoding import unpacked, unpacked_from_format_3
from keras_dbc.tensorboard.runs import Reader
from keras_dbc.tensorboard.verdicts import FIRST_WITH_FOLDS, Summary

_MIN_SHARED = 0.3  # of the smallest row hashes, for two runs to be on one data set
_RETRAIN = "Train both on the same rows, or score both on rows that neither was trained on."
_COMPARE = "Pass both models to compare()."
_REMEDIES = {
    "unreadable": "Upgrade keras_dbc, or log that run again.",
    "different data": "Scores on different data do not compare.",
    "other labels": "The rows are the same. Score both on held-out rows whose labels you trust.",
    "another split": _RETRAIN,
    "another split or other labels": _RETRAIN,
    "another release": "Releases rank by different measures. Pass both models to compare().",
    "no folds": "Only held-out rows rank runs. Train with DBCCallback(folds=5) or validation data.",
    "not finished": "A run is ranked once its fit has ended.",
    "no held-out score": "Its folds failed or ended early. Select the run to see why.",
    "other row weights": "Give all the runs the same class weights, sample weights and groups.",
    "other held-out rows": "Give all the runs the same validation data, and the same `folds`.",
    "lacks this metric": "Pick another metric, or compile every model with this one.",
    "no signal": "Risk cannot see overfitting on this data. Use a validation set.",
    "different stand-ins": f"Their seeds, costs, preprocessing or frozen layers differ. {_COMPARE}",
    "no epoch to keep": "Wait until both have learned something, or see why one has not.",
}


class Relation(TypedDict):
    text: str
    remedy: NotRequired[str]
    lead: NotRequired[float]  # over the named run, if the two are of a format with no folds


class Ranking(TypedDict):
    relations: dict[str, Relation]
    best: str | None  # None unless two runs compare
    too_close: NotRequired[list[str]]
    n_ranked: NotRequired[int]
    errors: NotRequired[dict[str, float]]  # of each ranked run
    shown_errors: NotRequired[dict[str, str]]
    metric: NotRequired[str]  # behind the errors, if they are the folds'
    metrics: NotRequired[list[str]]  # by which the runs can be ranked


def against(
    reader: Reader, runs: dict[str, Summary], name: str, metric: str | None = None
) -> Ranking:
    """Ranks the runs that compare with the named one or, if none does, the largest group."""
    ranking = _by_folds(runs, name, metric)
    if _is_from_before_folds(runs[name]):
        stored = _by_stand_ins(reader, runs, name)
        has_rival = any("lead" in relation for relation in stored["relations"].values())
        if has_rival or ranking["best"] is None:
            ranking = stored
    return ranking


def _is_from_before_folds(run: Summary) -> bool:
    return not run["problem"] and run["version"] < FIRST_WITH_FOLDS


def _cannot_say(why: str) -> Relation:
    return {"text": f"Cannot say: {why}", "remedy": _REMEDIES[why]}


def _by_folds(runs: dict[str, Summary], name: str, metric: str | None) -> Ranking:
    """As `compare` does."""
    obstacles = {other: _why_unranked(run) for other, run in runs.items()}
    bases = {other: runs[other]["standings_basis"] for other in runs if not obstacles[other]}
    if not bases:
        relations = {other: _cannot_say(why) for other, why in obstacles.items() if why}
        return {"relations": relations, "best": None}
    sizes = collections.Counter(bases.values())
    ((basis, largest),) = sizes.most_common(1)
    if name in bases and sizes[bases[name]] >= min(2, largest):
        basis = bases[name]
    rivals = {other: runs[other]["standings"] for other in bases if bases[other] == basis}

    metrics = list(dict.fromkeys(key for by_key in rivals.values() for key in by_key))
    if metric is None or metric not in metrics:
        metric = shared_metric([list(by_key) for by_key in rivals.values()])
    bootstraps = {
        other: unpacked(by_key[metric]) for other, by_key in rivals.items() if metric in by_key
    }
    reference = runs[next(iter(rivals))]
    for other in bases:
        if other not in rivals:
            difference = _how_data_differs(reference, runs[other])
            obstacles[other] = difference or _how_rows_differ(basis, bases[other])
        elif other not in bootstraps:
            obstacles[other] = "lacks this metric"

    ranking: Ranking = {
        "relations": {other: _cannot_say(why) for other, why in obstacles.items() if why},
        "best": None,
        "metric": metric,
        "metrics": metrics,
    }
    if len(bootstraps) > 1:
        ranking["best"], ranking["too_close"] = rank(bootstraps)
        ranking["n_ranked"] = len(bootstraps)
        ranking["errors"] = {other: bootstrap.error for other, bootstrap in bootstraps.items()}
    return ranking


def _how_rows_differ(basis: str, other: str) -> str:
    """A basis has the identity of the held-out rows in its first three parts."""
    has_same_rows = basis.split("-")[:3] == other.split("-")[:3]
    return "other row weights" if has_same_rows else "other held-out rows"


def _why_unranked(run: Summary) -> str | None:
    if run["problem"]:
        return "unreadable"
    if _is_from_before_folds(run):
        return "another release"
    if run["standings"]:
        return None
    logs = run["outcome"]["logs"] if run["outcome"] else {}
    if logs and not logs.keys() & {"cv_loss", HELD_OUT_ERROR}:
        return "no folds"
    return "no held-out score" if run["has_ended"] else "not finished"


def _how_data_differs(run: Summary, other: Summary) -> str | None:
    def overlap(field: str) -> bool:
        own = set(run[field] or ())
        theirs = set(other[field] or ())
        return len(own & theirs) >= _MIN_SHARED * max(1, len(own))

    if run["data"] == other["data"]:
        return None
    if not run["inputs"] or not other["inputs"]:  # Formats 1 and 2 hash rows only with labels.
        return "another split or other labels" if overlap("sketch") else "different data"
    if run["inputs"] == other["inputs"]:
        return "other labels"
    return "another split" if overlap("input_sketch") else "different data"


# Runs of formats 1 to 3 keep the ranking that they stored.


def _by_stand_ins(reader: Reader, runs: dict[str, Summary], name: str) -> Ranking:
    obstacles = {other: obstacle(runs[name], run) for other, run in runs.items()}
    details = reader.details({other: runs[other]["kept"] for other in runs if not obstacles[other]})
    bootstraps = {
        other: unpacked_from_format_3(detail["standing"])
        for other, detail in details.items()
        if detail.get("standing")
    }
    relations = {}
    for other, why in obstacles.items():
        if other == name:
            continue
        if why:
            relations[other] = _cannot_say(why)
        elif name in bootstraps and other in bootstraps:
            relations[other] = _tested(bootstraps[other], bootstraps[name])
        else:
            relations[other] = _by_risk(runs[other], runs[name])
    if len(bootstraps) < 2:
        return {"relations": relations, "best": None}

    errors = {other: bootstrap.error for other, bootstrap in bootstraps.items()}
    best = min(errors, key=errors.__getitem__)
    too_close = [
        other
        for other, bootstrap in bootstraps.items()
        if other != best and not bootstraps[best].is_surely_better_than(bootstrap)
    ]
    return {
        "relations": relations,
        "best": best,
        "too_close": too_close,
        "n_ranked": len(errors),
        "errors": errors,
    }


def obstacle(run: Summary, other: Summary) -> str | None:
    """Why the two runs' errors on the stand-ins do not compare."""
    if run["problem"] or other["problem"]:
        return "unreadable"
    difference = _how_data_differs(run, other)
    if difference:
        return difference
    if run["warning"] or other["warning"]:
        return "no signal"
    has_same_formula = run["risk_formula"] == other["risk_formula"]
    if not (has_same_formula and _is_from_before_folds(run) and _is_from_before_folds(other)):
        return "another release"
    if run["risk_id"] != other["risk_id"] or run["fixed_weights"] != other["fixed_weights"]:
        return "different stand-ins"
    if _risk(run) is None or _risk(other) is None:
        return "no epoch to keep"
    return None


def _risk(run: Summary) -> float | None:
    return None if run["kept"] is None else run["outcome"]["logs"].get("dbc_risk")


def _tested(other: StandInScore, own: StandInScore) -> Relation:
    lead = own.error - other.error
    size = f"{abs(100 * lead):.1f} points"
    if other.is_surely_better_than(own) or own.is_surely_better_than(other):
        text = f"{'Better' if lead > 0 else 'Worse'} by {size}, over 95% sure"
    else:
        text = f"Too close to call: {size} {'ahead' if lead >= 0 else 'behind'}"
    return {"text": text, "lead": lead}


def _by_risk(other: Summary, own: Summary) -> Relation:
    """Formats 1 and 2 hold too little for a test."""
    lead = (_risk(own) or 0) - (_risk(other) or 0)
    text = f"Risk is {abs(lead):.3f} {'lower' if lead >= 0 else 'higher'}"
    remedy = "To learn how sure that is, pass both models to compare()."
    return {"text": text, "lead": lead, "remedy": remedy}
