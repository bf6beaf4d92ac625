"""A model and its data, as the boundary and the risk each see them."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from keras_dbc.classifier.caller import Caller
from keras_dbc.classifier.fixed_part import find_trained_part
from keras_dbc.classifier.logits import Classifier
from keras_dbc.classifier.options import AUTO, ModelOptions
from keras_dbc.classifier.space import NoSpaceError
from keras_dbc.classifier.trace import rows_to_trace
from keras_dbc.data import Dataset
from keras_dbc.measurement.features import features_of, sample_features
from keras_dbc.utils.errors import warn


class View(NamedTuple):
    """Rows, and a classifier that takes them."""

    classifier: Classifier
    data: Dataset


class Views:
    """The model's trained part on its features, and the space in which its boundary is measured.

    Attributes:
        caller: The whole model.
        fixed: Its fixed part, or None if the features are the inputs.
        features: The trained part, on the features of a sample of the rows.
        input_rows: The row of `data` behind each row of those features.
        boundary: The model at its inputs, or else its trained part.
        backbone: The frozen layer after which `layer="auto"` put the boundary, or None.
    """

    def __init__(self, model: Any, data: Dataset, options: ModelOptions, seed: int) -> None:
        self.data, self._options = data, options
        self.caller = Caller.for_data(model, data, options.output)
        self.fixed = find_trained_part(self.caller, rows_to_trace(data))
        if self.fixed is None:
            data.require_numbers()
            self.features, self.input_rows = (
                self._view(self.caller, data),
                np.arange(len(data.labels)),
            )
        else:
            features, self.input_rows = sample_features(self.fixed, data, seed)
            self.features = self._view(self.fixed, features)
        is_auto = isinstance(options.layer, str) and options.layer == AUTO
        self.backbone = self.fixed.backbone if self.fixed and is_auto else None
        self.boundary = self._boundary(None if is_auto else options.layer)
        if not self.features.classifier.is_repeatable:
            warn(
                "The model's prediction for a row changes from call to call or with the rest of "
                "the batch, so its boundary is blurred and the scores are noisy. Let its random "
                "and batch normalisation layers follow the `training` argument."
            )

    def _view(self, caller: Caller, data: Dataset) -> View:
        return View(Classifier.for_data(caller, data, self._options), data)

    def _boundary(self, layer: Any) -> View:
        """At the inputs, as the paper defines it, wherever segments can be drawn there."""
        if self.fixed and self.backbone is None and self.data.holds_only_numbers:
            with contextlib.suppress(NoSpaceError):
                return View(
                    self._view(self.caller, self.data).classifier.in_space_of(layer), self.data
                )
        return View(self.features.classifier.in_space_of(layer), self.features.data)

    def features_of(self, rows: np.ndarray) -> list[np.ndarray]:
        """The features of any rows of `data`, whether they are in the sample or not."""
        if self.fixed is None:
            return self.data.take(rows)
        if np.isin(rows, self.input_rows).all():
            return self.features.data.take(np.searchsorted(self.input_rows, rows))
        return features_of(self.fixed, self.data, rows, self.data.take)

    @property
    def is_at_inputs(self) -> bool:
        """Whether the boundary's points are inputs that the model could be given."""
        return self.boundary.data is self.data and not self.boundary.classifier.space.steps

    @property
    def space_layers(self) -> list[Any]:
        """The layers at whose outputs the boundary is measured. Empty at the inputs."""
        cuts = list(self.boundary.classifier.space.steps)
        if cuts or self.fixed is None or self.boundary.data is self.data:
            return cuts
        return self.fixed.fixed_layers[-1:] if self.backbone is None else [self.backbone]

    @property
    def frozen_weights(self) -> list[Any]:
        """The weights behind whatever is computed only once."""
        in_fixed_part = self.fixed.cut.fixed_weights or () if self.fixed else []
        weights = [*in_fixed_part, *(self.boundary.classifier.space.fixed_weights or ())]
        return list({id(weight): weight for weight in weights}.values())
