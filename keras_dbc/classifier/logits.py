"""A model, checked against the data, behind one function from points to logits."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_dbc.classifier.caller import Caller, cannot_call
from keras_dbc.classifier.head import read_head
from keras_dbc.classifier.inputs import input_types
from keras_dbc.classifier.options import ModelOptions
from keras_dbc.classifier.space import Space, find_space
from keras_dbc.classifier.trace import TRACED_ROWS, Trace, rows_to_trace
from keras_dbc.data import Dataset


class Classifier:
    """The logits at points of a space, which at first is that of the caller's inputs.

    Args:
        caller: The model, or its trained part.
        rows: A few rows of each input, to try it on.
        options: How to read its output.
        has_tags: Whether each of its outputs is a tag of its own.

    Attributes:
        inputs: The `InputType` of each input.
        is_repeatable: Whether a row gets the same output in every call and batch.
        values_per_row: The size of one row's activations.
    """

    def __init__(
        self,
        caller: Caller,
        rows: Sequence[np.ndarray],
        options: ModelOptions,
        has_tags: bool = False,
    ) -> None:
        self.caller = caller
        rows = [leaf[np.arange(TRACED_ROWS) % len(leaf)] for leaf in rows]
        try:
            self._trace = self._try(rows)
        except Exception:  # the model may cast to half precision itself
            caller.full_precision = False
            try:
                self._trace = self._try(rows)
            except Exception as error:
                raise cannot_call(error, rows) from error
        with caller.measuring():
            self.head = read_head(self._trace, options, has_tags)
            self.is_repeatable = self._trace.is_repeatable()
        self.space = Space(free=range(len(rows)))
        self.values_per_row = self._trace.values_per_row
        self.values_per_point = _row_size(rows)
        self.compile()

    def compile(self) -> None:
        """Engines share these, so that the model is traced once."""
        self.compiled_logits = self.caller.runtime.compile(lambda _, point: [self.logits(point)])
        self.compiled_points = self.caller.runtime.compile(lambda _, inputs: self.encode(inputs))

    @classmethod
    def for_data(cls, caller: Caller, data: Dataset, options: ModelOptions) -> "Classifier":
        """Build a classifier, and check that the labels fit its output."""
        self = cls(caller, rows_to_trace(data), options, data.tags is not None)
        head, largest = self.head, max(data.members, default=0)
        width = head.n_choices if data.tags is None else head.n_decisions
        if data.label_width not in (1, width):
            raise ValueError(
                f"The model predicts {width} classes, but each label has {data.label_width} "
                f"values. Pass labels of shape (N,) or (N, {width})."
            )
        if largest >= head.n_classes:
            raise ValueError(
                f"The model predicts {width} classes, but the labels go up to {largest}. Pass "
                f"labels from 0 to {width - 1}. If they are regression targets, DBC does not apply."
            )
        return self

    def _try(self, rows: Sequence[np.ndarray]) -> Trace:
        with self.caller.measuring():
            self.inputs = input_types(self.caller, rows)
            return Trace(self.caller, self.prepare(rows))

    @property
    def reads_ids(self) -> bool:
        return any(kind.is_discrete for kind in self.inputs)

    def in_space_of(self, layer: Any) -> "Classifier":
        """The same model at `layer`'s outputs or, for None, where all its inputs are numbers."""
        if layer is None and not self.reads_ids:
            return self
        twin = copy.copy(self)
        with self.caller.measuring():
            twin.space = find_space(self._trace, layer, [kind.is_discrete for kind in self.inputs])
        hidden = [call.outputs for call in self._trace.calls if call.layer in twin.space.cuts]
        twin.values_per_point += _row_size(keras.tree.flatten(hidden))
        twin.compile()
        return twin

    def prepare(self, leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Inputs in the dtypes that the model is fed."""
        return [
            (np.rint(x) if "int" in dtype and x.dtype.kind == "f" else x).astype(dtype, copy=False)
            for x, (dtype, _) in zip(leaves, self.inputs, strict=True)
        ]

    def encode(self, inputs: Sequence[Any]) -> list[Any]:
        return self.space.encode(self.caller, inputs)

    def logits(self, point: Sequence[Any]) -> Any:
        """(B, decisions, choices). The first choice with the largest logit is predicted."""
        with self.head.bypassed():
            return self.head.logits(self.space.outputs(self.caller, point))


def _row_size(leaves: Sequence[Any]) -> int:
    return sum(math.prod(leaf.shape[1:]) for leaf in leaves)
