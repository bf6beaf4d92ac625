"""What a model's validation data showed in its latest fit, for the report and for `assess`."""

import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

import keras

from keras_dbc.models.held_out import Recorded
from keras_dbc.models.signature import Signature, latest_match

# A record lives as long as its model, and holds no reference to it.
_RECORDS: weakref.WeakKeyDictionary[keras.Model, "ValidationRecord"] = weakref.WeakKeyDictionary()


class ValidatedEpoch(NamedTuple):
    signature: Signature
    recorded: Recorded


@dataclass
class ValidationRecord:
    """
    Attributes:
        identity: That of the fit's first pass.
        epochs: Those whose weights the model may end with.
    """

    identity: str
    epochs: dict[int, ValidatedEpoch] = field(default_factory=dict)

    def of_weights(self, model: keras.Model) -> Recorded | None:
        """The predictions of the weights that the model has now."""
        epoch = latest_match(model, {at: each.signature for at, each in self.epochs.items()})
        return None if epoch is None else self.epochs[epoch].recorded


def remember_validation(model: keras.Model, record: ValidationRecord) -> None:
    _RECORDS[model] = record


def last_validation(model: keras.Model) -> ValidationRecord | None:
    return _RECORDS.get(model)
