"""Calls the user's `augment`, and checks what it returns."""

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.data import Dataset
from keras_dbc.data.columns import split_inputs
from keras_dbc.models.caller import Caller
from keras_dbc.models.features import Features
from keras_dbc.models.model_options import Augment
from keras_dbc.utils import randomness
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.errors import describe
from keras_dbc.utils.failures import explained


def variants_of(features: Features, augment: Augment, rows: np.ndarray) -> list[np.ndarray]:
    """The features of what `augment` makes of these rows of `features.data`."""
    augmenter = _Augmenter(augment, features.inputs, features.caller)
    with randomness.preserved(augment):
        variants = features.run(features.input_rows[rows], augmenter.variants)
    if not augmenter.has_changed_a_row:
        raise ValueError(
            "`augment` returned its inputs unchanged, so its variants could not show "
            "overfitting. Call random layers with training=True, or leave `augment` out."
        )
    return variants


class _Augmenter:
    def __init__(self, augment: Augment, inputs: Dataset, caller: Caller) -> None:
        self._augment = augment
        self._inputs = inputs
        self._caller = caller
        # Its random layers may be the model's own, so their seeds advance only in here.
        self._seed_states: dict[int, Tensor] = {}
        self.has_changed_a_row = False

    def variants(self, rows: np.ndarray) -> list[np.ndarray]:
        given = self._caller.as_in_fit(self._inputs.take(rows))
        batch = keras.tree.pack_sequence_as(self._inputs.structure, [x.copy() for x in given])
        with explained(_cannot_augment):
            with keras.StatelessScope() as scope:
                keras_internals.assigned_in(scope).update(self._seed_states)
                _, columns = split_inputs(self._call(batch), "What `augment` returned")
            self._seed_states.update(keras_internals.assigned_in(scope))
        leaves = [column.take(slice(None)) for column in columns]
        shapes = [leaf.shape for leaf in leaves]
        wanted = [leaf.shape for leaf in given]
        if shapes != wanted:
            raise ValueError(
                f"`augment` turned inputs of shape {wanted} into {shapes}. It must return one "
                "variant for each row, in the same shape, without labels."
            )
        if not all(map(np.array_equal, leaves, given)):
            self.has_changed_a_row = True
        return leaves

    def _call(self, batch: Nested) -> Nested:
        if isinstance(self._augment, keras.Layer):
            return self._augment(batch, training=True)
        return self._augment(batch)


def _cannot_augment(error: Exception) -> ValueError:
    return ValueError(
        f"`augment` fails on a batch of x ({describe(error)}). Pass a function from a "
        "batch of inputs, without labels, to a variant of each."
    )
