"""The plugin's routes, answered in this process."""

import json

from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.plugins import base_plugin
from werkzeug.test import Client

from keras_dbc.tensorboard.plugin import DBCPlugin


def plugin_routes(log_dir):
    events = plugin_event_multiplexer.EventMultiplexer(size_guidance={"tensors": 0})
    events.AddRunsFromDirectory(str(log_dir)).Reload()
    provider = data_provider.MultiplexerDataProvider(events, str(log_dir))
    return DBCPlugin(base_plugin.TBContext(data_provider=provider)).get_plugin_apps()


def answer(routes, request):
    route, _, query = request.partition("?")
    return json.loads(Client(routes[route]).get(query_string=query).data)
