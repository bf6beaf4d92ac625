"""Which of two runs is the better and how surely, or why they do not compare and what to do."""

from typing import Any

from keras_dbc.stopping.standing import Standing
from keras_dbc.tensorboard.encoding import unpacked_from_format_3
from keras_dbc.tensorboard.runs import Reader

Run = dict[str, Any]  # as `verdicts.summaries` gives it
_MIN_SHARED = 0.3  # of the smallest row hashes, for two runs to be on one data set
_RETRAIN = "Train both on the same rows, or score both on rows that neither was trained on."
_COMPARE = "Pass both models to compare(), or give both DBCCallback(shared=True)."
_REMEDIES = {
    "unreadable": "Upgrade keras_dbc, or log that run again.",
    "different data": "Scores on different data do not compare.",
    "other labels": "The rows are the same. Score both on held-out rows whose labels you trust.",
    "another split": _RETRAIN,
    "another split or other labels": _RETRAIN,
    "no signal": "Risk cannot see overfitting on this data. Use a validation set.",
    "another release": "Risk has had several formulas. Pass both models to compare().",
    "different stand-ins": f"Their seeds, costs, preprocessing or frozen layers differ. {_COMPARE}",
    "no epoch to keep": "Wait until both have learned something, or see why one has not.",
}


def against(reader: Reader, runs: dict[str, Run], name: str) -> dict[str, Any]:
    """Each run's relation to the named one, and the best of those that compare with it."""
    obstacles = {other: obstacle(runs[name], runs[other]) for other in runs}
    rivals = [other for other in runs if obstacles[other] is None]
    details = reader.details(rivals, [runs[other]["kept"] for other in rivals]) if rivals else []
    standings: dict[str, Any] = {
        other: unpacked_from_format_3(detail["standing"])
        for other, detail in zip(rivals, details, strict=True)
        if detail and detail.get("standing")
    }

    def relation(other: str) -> dict[str, Any]:
        if why := obstacles[other]:
            return {"text": f"Cannot say: {why}", "remedy": _REMEDIES[why]}
        if {name, other} <= standings.keys():
            return _tested(standings[other], standings[name])
        return _by_risk(runs[other], runs[name])

    relations = {other: relation(other) for other in runs if other != name}
    if len(standings) < 2:
        return {"relations": relations, "best": None}
    best = min(standings, key=lambda other: standings[other].error)
    others = (other for other in standings if other != best)
    close = [o for o in others if not standings[best].is_surely_better_than(standings[o])]
    return {"relations": relations, "best": best, "too_close": close, "n_ranked": len(standings)}


def obstacle(run: Run, other: Run) -> str | None:
    def differ(*fields: str) -> bool:
        return any(run[field] != other[field] for field in fields)

    def overlap(field: str) -> bool:
        own, theirs = (set(each[field] or ()) for each in (run, other))
        return len(own & theirs) >= _MIN_SHARED * max(1, len(own))

    if run["problem"] or other["problem"]:
        return "unreadable"
    if differ("data") and not (run["inputs"] and other["inputs"]):  # before format 3
        return "another split or other labels" if overlap("sketch") else "different data"
    if differ("inputs") and differ("data"):
        return "another split" if overlap("input_sketch") else "different data"
    checks = {
        "other labels": differ("data"),
        "no signal": run["warning"] or other["warning"],
        "another release": differ("risk_formula"),
        "different stand-ins": differ("risk_id", "fixed_weights"),
        "no epoch to keep": None in (_risk(run), _risk(other)),
    }
    return next((why for why, applies in checks.items() if applies), None)


def _risk(run: Run) -> float | None:
    return dict(run["curves"]["dbc_risk"]).get(run["kept"])


def _tested(other: Standing, own: Standing) -> dict[str, Any]:
    lead = own.error - other.error
    size = f"{abs(100 * lead):.1f} points"
    if other.is_surely_better_than(own) or own.is_surely_better_than(other):
        text = f"{'Better' if lead > 0 else 'Worse'} by {size}, over 95% sure"
    else:
        text = f"Too close to call: {size} {'ahead' if lead >= 0 else 'behind'}"
    return {"text": text, "lead": lead}


def _by_risk(other: Run, own: Run) -> dict[str, Any]:
    """Releases before 0.3 stored too little for a test."""
    lead = (_risk(own) or 0) - (_risk(other) or 0)
    text = f"Risk is {abs(lead):.3f} {'lower' if lead >= 0 else 'higher'}"
    remedy = "To learn how sure that is, pass both models to compare()."
    return {"text": text, "lead": lead, "remedy": remedy}
