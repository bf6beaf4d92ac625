"""The compiled programs of this process. They hold no weights and no rows."""

from keras_dbc.utils.caches import Cache

PROGRAMS = Cache(limit=64)
