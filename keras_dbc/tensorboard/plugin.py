"""The DBC tab's server side. TensorBoard finds it through the `tensorboard_plugins` entry point."""

import functools
import json
from collections.abc import Callable
from importlib import resources
from typing import Any

from tensorboard import errors, plugin_util
from tensorboard.backend import http_util
from tensorboard.plugins import base_plugin
from werkzeug import wrappers
from werkzeug.datastructures import MultiDict

from keras_dbc.boundary import plane
from keras_dbc.tensorboard import figures, pairs, schema
from keras_dbc.tensorboard.relations import Ranking, against
from keras_dbc.tensorboard.runs import Reader, Record
from keras_dbc.tensorboard.verdicts import Summary, summaries

_TYPES = {"js": "text/javascript", "css": "text/css"}

_Query = MultiDict[str, str]


class DBCPlugin(base_plugin.TBPlugin):
    plugin_name = schema.PLUGIN_NAME

    def __init__(self, context: base_plugin.TBContext) -> None:
        self._provider = context.data_provider

    def is_active(self) -> bool:
        return True  # With no data, the tab shows how to log some.

    def frontend_metadata(self) -> base_plugin.FrontendMetadata:
        return base_plugin.FrontendMetadata(es_module_path="/static/index.js", tab_name="DBC")

    def get_plugin_apps(self) -> dict[str, Any]:
        views = {"/runs": _runs, "/run": _run, "/epoch": _epoch, "/against": _against}
        apps = {path: functools.partial(self._serve, view) for path, view in views.items()}
        for file in (resources.files(__package__) / "static").iterdir():
            kind = _TYPES.get(file.name.rpartition(".")[2])
            if kind:
                apps[f"/static/{file.name}"] = functools.partial(_static, file.read_bytes(), kind)
        return {path: wrappers.Request.application(app) for path, app in apps.items()}

    def _serve(
        self, view: Callable[[Reader, _Query], object], request: wrappers.Request
    ) -> wrappers.Response:
        context = plugin_util.context(request.environ)
        experiment = plugin_util.experiment_id(request.environ)
        try:
            content = view(Reader(self._provider, context, experiment), request.args)
        except (KeyError, ValueError) as error:
            raise errors.InvalidArgumentError(f"Bad request: {error!r}") from error
        # Given anything but text, `Respond` would first walk through it in search of NaN.
        return http_util.Respond(request, json.dumps(content), "application/json")


def _static(content: bytes, kind: str, request: wrappers.Request) -> wrappers.Response:
    return http_util.Respond(request, content, kind)


def _runs(reader: Reader, query: _Query) -> list[Summary]:
    """Those that are named, or else all. Their standings are read on the server alone."""
    runs = summaries(reader, query.getlist("run") or None, with_curves="brief" not in query)
    for run in runs:
        del run["standings"]
    return runs


def _against(reader: Reader, query: _Query) -> Ranking | None:
    runs = {run["name"]: run for run in summaries(reader, with_curves=False)}
    if query["run"] not in runs:
        return None
    ranking = against(reader, runs, query["run"], query.get("metric"))
    ranking["shown_errors"] = figures.ranking_errors(ranking.get("errors", {}))
    return ranking


def _run(reader: Reader, query: _Query) -> Record | None:
    name = query["run"]
    record = reader.records(schema.RUN_TAG, [name]).get(name)
    if record is None:
        return None
    return {**record, "along": plane.ALONG, "across": plane.ACROSS, "least_sets": pairs.LEAST_SETS}


def _epoch(reader: Reader, query: _Query) -> Record | None:
    """With the diagnostics of the latest epoch that has any."""
    name = query["run"]
    epoch = int(query["epoch"])
    detail = reader.details({name: epoch}).get(name)
    if detail is None:
        return None
    exhibits_at = detail.get("exhibits_at", epoch)
    if exhibits_at != epoch:
        detail = reader.details({name: exhibits_at}).get(name, {}) | detail
    detail["pairs_at"] = exhibits_at
    if not detail.get("complex_pairs"):
        run = reader.records(schema.RUN_TAG, [name]).get(name, {})
        classes = run.get("anchor_classes", []), run.get("neighbor_classes", [])
        detail["complex_pairs"] = pairs.most_complex(*classes, detail.get("scores", []))
        detail["pairs_at"] = epoch
    figures.add_to_detail(detail)
    return detail
