"""Each run's curves, with its verdict in the words that head the tab."""

from typing import Any

from keras_dbc.stopping.history import History, Point
from keras_dbc.stopping.migration import FIRST_CLEAR_RISE, earlier_basis
from keras_dbc.stopping.verdict import judge
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.runs import METRIC, Reader, Series

_FIELDS = ("data", "sets", "layers", "warning", "problem", "sketch", "stand_ins", "risk_id")
_LATER_FIELDS = ("inputs", "input_sketch", "fixed_weights")
_STATUSES = {
    "not learning": "Not learning yet",
    "improving": "Still improving",
    "failed": "Measurements failing",
}


def summaries(reader: Reader) -> list[dict[str, Any]]:
    records = reader.run_records()
    curves, verdicts = reader.curves(list(records)), reader.records(schema.VERDICT_TAG)
    found = []
    for name, (record, since) in sorted(records.items()):
        if "status" not in (verdict := verdicts.get(name, {})):
            verdict = _verdict_from_curves(record, curves[name], since, verdict)
        status = verdict["status"] or "no measurement"
        found.append(
            {
                "name": name,
                **{key: record.get(key) for key in (*_FIELDS, *_LATER_FIELDS)},
                "risk_formula": record.get("risk_formula", 1),
                "clear_rise": record.get("clear_rise", FIRST_CLEAR_RISE),
                "curves": {key: list(points.items()) for key, points in curves[name].items()},
                "metrics": [key for key in curves[name] if key.startswith(METRIC)],
                "status": _STATUSES.get(status, status.capitalize()),
                "headline": "Cannot read this run" if record.get("problem") else headline(verdict),
                "advice": advice(verdict),
                "sentence": verdict["sentence"],
                "assessment": verdict.get("assessment"),
                "kept": verdict["epoch"],
                "kept_by": None if verdict["epoch"] is None else verdict["monitor"],
                "is_restored": _is_restored(verdict),
            }
        )
    return found


def headline(verdict: dict[str, Any]) -> str:
    status = verdict["status"] or "no measurement yet"
    if verdict.get("has_diverged"):
        return "Diverged"
    if status == "not learning" and verdict.get("has_ended"):
        return "Learned nothing"
    return _STATUSES.get(status, status.capitalize())


def advice(verdict: dict[str, Any]) -> str:
    """Which epoch to use, and whether the model has its weights."""
    if verdict["epoch"] is None:
        return ""
    epoch, has_ended = f"epoch {verdict['epoch'] + 1}", verdict.get("has_ended")
    if _is_restored(verdict):
        return f"DBCEarlyStopping kept {epoch}."
    if verdict["status"] == "cannot tell":
        return ""
    if has_ended is None and verdict["monitor"]:  # before format 3, which says no more
        return f"DBCEarlyStopping chose {epoch}."
    if not has_ended:
        return f"{epoch.capitalize()} is the best{' so far' * (has_ended is False)}."
    if verdict["epoch"] == verdict["last_epoch"]:
        return f"The last, {epoch}, was the best."
    why = (
        "restore_best_weights was off" if verdict["monitor"] else "no DBCEarlyStopping restored it"
    )
    return f"{epoch.capitalize()} was the best, but {why}."


def _is_restored(verdict: dict[str, Any]) -> bool:
    return bool(verdict.get("has_ended") and verdict["restores"] and verdict["epoch"] is not None)


def _verdict_from_curves(
    record: dict[str, Any], curves: dict[str, Series], since: int, choice: dict[str, Any]
) -> dict[str, Any]:
    """Of formats 1 and 2. They do not say why a value is NaN, so it is taken to have diverged."""
    points = {}
    for epoch, fit in curves["dbc_risk_fit"].items():
        risk, disputed = curves["dbc_risk"].get(epoch), curves["dbc_risk_disputed"].get(epoch)
        if epoch >= since and fit is None:
            points[epoch] = Point(has_diverged=True)
        elif epoch >= since and fit is not None and risk is not None:  # else it is still loading
            points[epoch] = Point(risk, fit, disputed or 0.0)
    facts = record.get("learned_error", 0), record.get("clear_rise", FIRST_CLEAR_RISE)
    basis = earlier_basis(points, *facts, not record.get("warning"))
    verdict = judge(History(basis, points=points))
    words = {"status": verdict.status if points else None, "sentence": verdict.sentence}
    is_by_stopper = choice.get("epoch") is not None
    return words | (choice if is_by_stopper else {"epoch": verdict.best_epoch, "monitor": None})
