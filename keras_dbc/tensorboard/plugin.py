"""The DBC tab's server side. TensorBoard finds it through the `tensorboard_plugins` entry point."""

import functools
import math
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np
from tensorboard import errors, plugin_util
from tensorboard.backend import http_util
from tensorboard.plugins import base_plugin
from werkzeug import wrappers

from keras_dbc.boundary import plane
from keras_dbc.stopping.history import History, Point
from keras_dbc.stopping.migration import FIRST_CLEAR_RISE, earlier_basis
from keras_dbc.stopping.verdict import judge
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.runs import Reader, Series
from keras_dbc.utils.statistics import paired_p_value

_TYPES = {"js": "text/javascript", "css": "text/css"}
_SUMMARY_FIELDS = ("data", "sets", "layers", "warning", "problem", "sketch", "stand_ins")
_LABELS = {
    "not learning": "Not learning yet",
    "improving": "Still improving",
    "failed": "Measurements failing",
}


class DBCPlugin(base_plugin.TBPlugin):
    plugin_name = schema.PLUGIN_NAME

    def __init__(self, context: base_plugin.TBContext) -> None:
        self._provider = context.data_provider

    def is_active(self) -> bool:
        return True  # with no data, the tab shows how to log some

    def frontend_metadata(self) -> base_plugin.FrontendMetadata:
        return base_plugin.FrontendMetadata(es_module_path="/static/index.js", tab_name="DBC")

    def get_plugin_apps(self) -> dict[str, Any]:
        views = {"/runs": _runs, "/run": _run, "/epoch": _epoch, "/compare": _compare}
        apps = {path: functools.partial(self._serve, view) for path, view in views.items()}
        for file in (resources.files(__package__) / "static").iterdir():
            if kind := _TYPES.get(file.name.rpartition(".")[2]):
                apps[f"/static/{file.name}"] = functools.partial(_static, file.read_bytes(), kind)
        return {path: wrappers.Request.application(app) for path, app in apps.items()}

    def _serve(self, view: Callable[[Reader, Any], Any], request: wrappers.Request) -> Any:
        context, experiment = plugin_util.context, plugin_util.experiment_id
        reader = Reader(self._provider, context(request.environ), experiment(request.environ))
        try:
            content = view(reader, request.args)
        except (KeyError, ValueError) as error:
            raise errors.InvalidArgumentError(f"Bad request: {error!r}") from error
        return http_util.Respond(request, content, "application/json")


def _static(content: bytes, kind: str, request: wrappers.Request) -> Any:
    return http_util.Respond(request, content, kind)


def _runs(reader: Reader, _: Any) -> list[dict[str, Any]]:
    """Every run's curves and verdict."""
    records = reader.run_records()
    curves, verdicts = reader.curves(list(records)), reader.records(schema.VERDICT_TAG)
    summaries = []
    for name, (record, since) in sorted(records.items()):
        if "status" not in (verdict := verdicts.get(name, {})):
            verdict = _verdict_from_curves(record, curves[name], since, verdict)
        status = verdict["status"] or "no measurement"
        summaries.append(
            {
                "name": name,
                **{key: record.get(key) for key in (*_SUMMARY_FIELDS, "risk_id")},
                "risk_formula": record.get("risk_formula", 1),
                "clear_rise": record.get("clear_rise", FIRST_CLEAR_RISE),
                "curves": {key: list(points.items()) for key, points in curves[name].items()},
                "status": _LABELS.get(status, status.capitalize()),
                "sentence": verdict["sentence"],
                "kept": verdict["epoch"],
                "kept_by": None if verdict["epoch"] is None else verdict["monitor"],
            }
        )
    return summaries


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


def _run(reader: Reader, args: Any) -> dict[str, Any] | None:
    record = reader.records(schema.RUN_TAG, [args["run"]]).get(args["run"])
    return record and {**record, "along": plane.ALONG, "across": plane.ACROSS}


def _epoch(reader: Reader, args: Any) -> dict[str, Any] | None:
    return reader.details([args["run"]], [int(args["epoch"])])[0]


def _compare(reader: Reader, args: Any) -> list[dict[str, Any] | None]:
    """Test each run after the first against the first, each at its given epoch."""
    details = reader.details(args.getlist("run"), [int(epoch) for epoch in args.getlist("epoch")])
    base, *others = (np.array((detail or {}).get("scores", []), float) for detail in details)
    return [_paired(other, base) if other.shape == base.shape else None for other in others]


def _paired(scores: np.ndarray, base: np.ndarray) -> dict[str, Any] | None:
    lower = paired_p_value(scores, base)
    if math.isnan(lower):
        return None
    shared = int(np.isfinite(scores + base).sum())
    return {"lower": lower, "higher": paired_p_value(base, scores), "shared": shared}
