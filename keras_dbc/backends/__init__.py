"""Compile and place a function of a model's current weights, on Keras's backend."""

import importlib
from typing import Any

import keras

from keras_dbc.backends.base import Runtime

__all__ = ["Runtime", "runtime_for"]


def runtime_for(model: Any) -> Runtime:
    backend = keras.config.backend()
    if backend not in ("tensorflow", "jax", "torch"):
        raise ValueError(
            f"Keras runs on the {backend} backend, which keras_dbc does not support. "
            "Set KERAS_BACKEND to tensorflow, jax or torch."
        )
    return importlib.import_module(f"keras_dbc.backends.{backend}").BackendRuntime(model)
