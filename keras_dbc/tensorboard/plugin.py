"""The DBC tab's server side. TensorBoard finds it through the `tensorboard_plugins` entry point."""

import functools
from collections.abc import Callable
from importlib import resources
from typing import Any

from tensorboard import errors, plugin_util
from tensorboard.backend import http_util
from tensorboard.plugins import base_plugin
from werkzeug import wrappers

from keras_dbc.boundary import plane
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.relations import against
from keras_dbc.tensorboard.runs import Reader
from keras_dbc.tensorboard.verdicts import summaries

_TYPES = {"js": "text/javascript", "css": "text/css"}


class DBCPlugin(base_plugin.TBPlugin):
    plugin_name = schema.PLUGIN_NAME

    def __init__(self, context: base_plugin.TBContext) -> None:
        self._provider = context.data_provider

    def is_active(self) -> bool:
        return True  # with no data, the tab shows how to log some

    def frontend_metadata(self) -> base_plugin.FrontendMetadata:
        return base_plugin.FrontendMetadata(es_module_path="/static/index.js", tab_name="DBC")

    def get_plugin_apps(self) -> dict[str, Any]:
        views = {"/runs": _runs, "/run": _run, "/epoch": _epoch, "/against": _against}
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
        return http_util.Respond(
            request, "null" if content is None else content, "application/json"
        )


def _static(content: bytes, kind: str, request: wrappers.Request) -> Any:
    return http_util.Respond(request, content, kind)


def _runs(reader: Reader, _: Any) -> list[dict[str, Any]]:
    return summaries(reader)


def _against(reader: Reader, args: Any) -> dict[str, Any] | None:
    """How each run compares with the given one."""
    runs = {run["name"]: run for run in summaries(reader)}
    return against(reader, runs, args["run"]) if args["run"] in runs else None


def _run(reader: Reader, args: Any) -> dict[str, Any] | None:
    record = reader.records(schema.RUN_TAG, [args["run"]]).get(args["run"])
    return record and {**record, "along": plane.ALONG, "across": plane.ACROSS}


def _epoch(reader: Reader, args: Any) -> dict[str, Any] | None:
    """With the exhibits of the latest epoch that has any."""
    (detail,) = reader.details([args["run"]], [epoch := int(args["epoch"])])
    if detail is None or detail.get("exhibits_at", epoch) == epoch:
        return detail
    return (reader.details([args["run"]], [detail["exhibits_at"]])[0] or {}) | detail
