"""Tells whether a model has the weights that it had in some epoch."""

from collections.abc import Mapping
from dataclasses import dataclass

import keras

from keras_dbc.backends.checksums import checksum


@dataclass(frozen=True)
class Signature:
    """Frozen weights are not read."""

    indices: list[int]  # in `model.weights`
    checksum: int

    @classmethod
    def of(cls, model: keras.Model) -> "Signature":
        indices = [index for index, weight in enumerate(model.weights) if weight.trainable]
        return cls(indices, _checksum(model, indices))

    def matches(self, model: keras.Model) -> bool:
        return _checksum(model, self.indices) == self.checksum


def _checksum(model: keras.Model, indices: list[int]) -> int:
    weights = model.weights
    return checksum(weights[index] for index in indices)


def latest_match(model: keras.Model, signatures: Mapping[int, Signature]) -> int | None:
    """The latest epoch whose weights the model has now."""
    epochs = sorted(signatures, reverse=True)
    return next((epoch for epoch in epochs if signatures[epoch].matches(model)), None)
