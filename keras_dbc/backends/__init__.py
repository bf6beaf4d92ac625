"""Runs a model, and trains copies of it, on whichever backend Keras uses."""

import importlib

import keras

from keras_dbc.backends.base import Runtime
from keras_dbc.backends.copies import Copies, Recipe

__all__ = ["Runtime", "copies_of", "runtime_for"]


def runtime_for(model: keras.Model) -> Runtime:
    module = importlib.import_module(f"keras_dbc.backends.{_backend_name()}")
    return module.BackendRuntime(model)


def copies_of(recipe: Recipe, n_copies: int) -> Copies:
    module = importlib.import_module(f"keras_dbc.backends.{_backend_name()}_copies")
    return module.BackendCopies(recipe, n_copies)


def _backend_name() -> str:
    backend = keras.config.backend()
    if backend not in ("tensorflow", "jax", "torch"):
        raise ValueError(
            f"Keras runs on the {backend} backend, which keras_dbc does not support. "
            "Set KERAS_BACKEND to tensorflow, jax or torch."
        )
    return backend
