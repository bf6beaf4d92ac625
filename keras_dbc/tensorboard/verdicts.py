"""Each run's summary, with its verdict in the words that head the tab."""

from collections.abc import Collection
from typing import Any

from keras_dbc.legacy.events import VERDICT_CURVES, verdict_from_curves
from keras_dbc.stopping.curves import DBC, START, name_epoch, name_weights
from keras_dbc.tensorboard import figures, schema
from keras_dbc.tensorboard.runs import METRIC, Reader, Record, Series
from keras_dbc.utils import printing
from keras_dbc.utils.keys import split_key

FIRST_WITH_FOLDS = 4  # of the formats
Summary = dict[str, Any]

_RUN_FIELDS = (
    "version",
    "task",
    "n_classes",
    "data",
    "sets",
    "layers",
    "warning",
    "problem",
    "sketch",
    "stand_ins",
    "risk_id",
    "inputs",
    "input_sketch",
    "fixed_weights",
    "why_no_boundary",
)
_VERDICT_FIELDS = (
    "assessment",
    "dbc_sentence",
    "has_ended",
    "has_validation",
    "why_no_folds",
    "standings",
    "standings_basis",
)
_NO_VERDICT = {"status": None, "sentence": "No epoch has been measured.", "epoch": None}
_STATUSES = {
    "not learning": "Not learning yet",
    "improving": "Still improving",
    "failed": "Measurements failing",
}


def summaries(
    reader: Reader, names: Collection[str] | None = None, with_curves: bool = True
) -> list[Summary]:
    """Of the named runs, or of all. Curves are most of the work, and a table needs none."""
    records = reader.records(schema.RUN_TAG, names)
    verdicts = reader.records(schema.VERDICT_TAG, names)
    # The verdict of an older format does not hold the values of its epoch.
    wanted = [name for name in records if with_curves or "outcome" not in verdicts.get(name, {})]
    curves = reader.curves(wanted)
    found = []
    for name, record in sorted(records.items()):
        verdict = _completed(reader, name, record, verdicts.get(name, {}))
        summary = _summary(name, record, verdict, curves.get(name, {}))
        if with_curves:
            _add_kept_boundary(curves[name], verdict)
            summary |= _charted(summary, curves[name], verdict.get("is_error_a_loss", False))
        found.append(summary)
    return found


def _add_kept_boundary(curves: dict[str, Series], verdict: Record) -> None:
    """A costly model's kept epoch may be measured at the end, too late to be an ordinary point."""
    epoch = verdict["epoch"]
    for key, value in verdict.get("kept_boundary", {}).items():
        if epoch is not None and value is not None and curves[key].get(epoch) is None:
            curves[key] = dict(sorted((curves[key] | {epoch: value}).items()))


def _charted(summary: Summary, curves: dict[str, Series], is_error_a_loss: bool) -> Summary:
    """What the page needs of a run whose curves it draws. `texts` follow them point by point."""
    assessment = summary["assessment"]
    calibration = assessment.get("calibration") if assessment else None
    estimates = {}
    stored = None
    if assessment and summary["version"] < FIRST_WITH_FOLDS:
        stored = figures.stored_accuracies(assessment)
    elif assessment:
        epoch = summary["outcome"]["epoch"] if summary["best"] is None else summary["best"]
        estimates = figures.estimates(assessment, _logs_at(curves, epoch))
    return {
        "curves": {key: list(curve.items()) for key, curve in curves.items()},
        "texts": {
            key: [figures.written(key, value, is_error_a_loss) for value in curve.values()]
            for key, curve in curves.items()
        },
        "metrics": [key for key in curves if key.startswith(METRIC)],
        "percentages": list(filter(printing.is_percentage, curves)),
        "named": [prefix for prefix, key in map(split_key, curves) if prefix and key == DBC],
        "estimates": estimates,
        "stored_accuracies": stored,
        "on_calibration": calibration and figures.on_confidence(calibration),
    }


def _logs_at(curves: dict[str, Series], epoch: int) -> dict[str, float | None]:
    return {key.replace(METRIC, "", 1): curve.get(epoch) for key, curve in curves.items()}


def _completed(reader: Reader, name: str, record: Record, verdict: Record) -> Record:
    if record.get("version") in (1, 2):
        curves = reader.series(name, VERDICT_CURVES)
        return verdict_from_curves(record, curves, reader.comparable_since(name), verdict)
    return verdict if "status" in verdict else _NO_VERDICT


def _summary(name: str, record: Record, verdict: Record, curves: dict[str, Series]) -> Summary:
    nan_since = verdict.get("nan_loss_since", schema.nan_since(curves.get("loss", {})))
    alarm = None
    if nan_since is not None:
        alarm = f"The loss has not been a finite number since {name_epoch(nan_since)}."
    # Predictions can stay finite when the loss does not, and their sentence then reassures.
    is_overruled = verdict.get("nan_loss_since") is not None and verdict["status"] != "failed"
    outcome = verdict.get("outcome") or _outcome_from_curves(verdict, curves)
    return {
        "name": name,
        **{key: record.get(key) for key in _RUN_FIELDS},
        **{key: verdict.get(key) for key in _VERDICT_FIELDS},
        "risk_formula": record.get("risk_formula", 1),
        "headline": "Cannot read this run" if record.get("problem") else headline(verdict),
        "advice": advice(verdict),
        "sentence": "" if is_overruled else verdict["sentence"],
        "alarm": alarm,
        "kept": None if verdict["epoch"] == START else verdict["epoch"],
        "best": verdict["epoch"],
        "is_restored": _is_restored(verdict),
        "outcome": outcome,
        "shown_logs": figures.all_written(outcome["logs"]) if outcome else {},
        "shown_estimates": figures.all_written(outcome["estimates"]) if outcome else {},
    }


def _outcome_from_curves(verdict: Record, curves: dict[str, Series]) -> schema.Outcome | None:
    epoch = verdict["epoch"]
    if epoch is None:
        epoch = max(curves["dbc_risk_fit"], default=None)
    if epoch is None:
        return None
    return {"epoch": epoch, "logs": _logs_at(curves, epoch), "estimates": {}}


def headline(verdict: Record) -> str:
    status = verdict["status"] or "no measurement yet"
    if verdict.get("has_diverged") or verdict.get("nan_loss_since") is not None:
        return "Diverged"
    if status == "not learning" and verdict.get("has_ended"):
        return "Learned nothing"
    stopper = verdict.get("keras_stopper")
    if status == "improving" and stopper and stopper["has_stopped"]:
        return "Stopped early"
    return _STATUSES.get(status, status.capitalize())


def advice(verdict: Record) -> str:
    """Which epoch's weights the model has, and whether another epoch was better."""
    stopper = verdict.get("keras_stopper")
    if stopper is None:
        return _own_advice(verdict)
    subject = f"Keras's EarlyStopping, on {stopper['monitor']},"
    if not stopper["has_restored"]:
        return f"{subject} ended the fit. {_own_advice(verdict)}".strip()
    restored = verdict["outcome"]["epoch"]
    action = f"{subject} kept {name_epoch(restored)}."
    if verdict["epoch"] in (None, restored) or verdict["status"] == "cannot tell":
        return action
    return f"{action} DBCEarlyStopping's rule prefers {name_weights(verdict['epoch'])}."


def _own_advice(verdict: Record) -> str:
    if verdict["epoch"] is None:
        return ""
    if _is_restored(verdict):
        return f"DBCEarlyStopping kept {name_weights(verdict['epoch'])}."
    if verdict["status"] == "cannot tell":
        return ""
    epoch = name_epoch(verdict["epoch"])
    has_ended = verdict.get("has_ended")
    if has_ended is None:  # Formats 1 and 2 do not say.
        if verdict["monitor"]:
            return f"DBCEarlyStopping chose {epoch}."
        return f"{epoch.capitalize()} is the best."
    if not has_ended:
        return f"{epoch.capitalize()} is the one to keep so far."
    if verdict["epoch"] == verdict["last_epoch"]:
        if verdict.get("nan_loss_since") is not None:
            return f"The model has the last epoch, {verdict['epoch'] + 1}."
        return f"The model has the last epoch, {verdict['epoch'] + 1}, and none was clearly better."
    why = "no DBCEarlyStopping restored it"
    if verdict["monitor"]:
        why = "restore_best_weights was off"
    missed = f"{epoch.capitalize()} was the best, but {why}."
    if "outcome" not in verdict:
        return missed
    return f"The model has the last epoch, {verdict['last_epoch'] + 1}. {missed}"


def _is_restored(verdict: Record) -> bool:
    """Whether the model was given the weights of the verdict's epoch."""
    if not verdict.get("has_ended") or verdict["epoch"] is None:
        return False
    stopper = verdict.get("keras_stopper")
    if stopper and stopper["has_restored"]:
        return verdict["outcome"]["epoch"] == verdict["epoch"]
    return verdict["restores"]
