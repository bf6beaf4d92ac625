"""Each run's curves, with its verdict in the words that head the tab."""

from typing import Any

from keras_dbc.legacy.events import VERDICT_CURVES, verdict_from_curves
from keras_dbc.stopping.curves import START, name_epoch, name_weights
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.runs import METRIC, Reader

_FIELDS = ("data", "sets", "layers", "warning", "problem", "sketch", "stand_ins", "risk_id")
_LATER_FIELDS = ("inputs", "input_sketch", "fixed_weights")
_NO_VERDICT = {"status": None, "sentence": "No epoch has been measured.", "epoch": None}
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
        verdict = verdicts.get(name, {})
        if record.get("version") in (1, 2):
            verdict = verdict_from_curves(
                record, reader.series(name, VERDICT_CURVES), since, verdict
            )
        elif "status" not in verdict:
            verdict = _NO_VERDICT
        found.append(
            {
                "name": name,
                **{key: record.get(key) for key in (*_FIELDS, *_LATER_FIELDS)},
                "risk_formula": record.get("risk_formula", 1),
                "curves": {key: list(points.items()) for key, points in curves[name].items()},
                "metrics": [key for key in curves[name] if key.startswith(METRIC)],
                "headline": "Cannot read this run" if record.get("problem") else headline(verdict),
                "advice": advice(verdict),
                "sentence": verdict["sentence"],
                "assessment": verdict.get("assessment"),
                "kept": None if verdict["epoch"] == START else verdict["epoch"],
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
    if _is_restored(verdict):
        return f"DBCEarlyStopping kept {name_weights(verdict['epoch'])}."
    epoch = name_epoch(verdict["epoch"])
    has_ended = verdict.get("has_ended")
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
