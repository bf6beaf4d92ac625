"""A model, checked against the data, behind one function from points to logits."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.models.caller import Caller
from keras_dbc.models.head import read_head
from keras_dbc.models.inputs import trace_inputs
from keras_dbc.models.losses import read_loss
from keras_dbc.models.model_options import ModelOptions
from keras_dbc.models.model_split import ModelSplit
from keras_dbc.models.space import find_space, holds_ids
from keras_dbc.models.trace import Trace, rows_to_trace
from keras_dbc.tasks import Task


class Classifier:
    """The logits at points of a space, which at first is that of the caller's inputs.

    Args:
        caller: The model, or its trained part.
        rows: A few rows of each input, to try it on.
        options: How to read its output.
        task: What it predicts.

    Attributes:
        inputs: The `InputType` of each input.
        is_repeatable: Whether a row gets the same output in every call and batch.
        values_per_row, widest: The size of one row's activations, and that of the largest.
        work_per_row: Their arithmetic.
        space: The cut at which points lie.
        holds_ids: Whether the inputs hold ids, between which nothing lies.
    """

    def __init__(
        self,
        caller: Caller,
        rows: Sequence[np.ndarray],
        options: ModelOptions,
        task: Task,
    ) -> None:
        self.caller, loss = caller, read_loss(caller.model, options.output)
        self.inputs, trace = trace_inputs(caller, rows)
        self._rows, self.values_per_row = trace.leaves, trace.values_per_row
        self.widest, self.work_per_row = trace.widest, trace.work_per_row
        self.values_per_point = sum(leaf[0].size for leaf in rows)
        self.holds_ids = holds_ids(trace, self.discrete)
        with caller.measuring():
            self.head = read_head(trace, options, loss, task)
            self.is_repeatable = trace.is_repeatable()
        self.move_to(ModelSplit(caller, free=range(len(rows))))

    def move_to(self, space: ModelSplit) -> None:
        """Engines share what is compiled here, so that the model is traced once."""
        self.space, compiled = space, self.caller.runtime.compile
        self.values_per_point += sum(map(math.prod, space.shapes))
        self.compiled_logits = compiled(lambda _, point: [self.logits(point)])
        self.compiled_points = compiled(lambda _, inputs: space.points(inputs))

    @classmethod
    def for_data(cls, caller: Caller, data: Dataset, options: ModelOptions) -> "Classifier":
        """Build a classifier, and check that the labels fit its output."""
        self = cls(caller, rows_to_trace(data), options, data.task)
        if not data.task.has_risk:
            return self
        head = self.head
        largest = max(data.members, default=0)
        width = head.n_choices if data.task.has_one_class else head.n_decisions
        if data.label_width not in (1, width):
            raise ValueError(
                f"The model predicts {width} classes, but each label has {data.label_width} "
                f"values. Pass labels of shape (N,) or (N, {width})."
            )
        if largest >= head.n_classes:
            raise ValueError(
                f"The model predicts {width} classes, but the labels go up to {largest}. Pass "
                f"labels from 0 to {width - 1}. If they are numbers, compile a loss such as mse."
            )
        return self

    @property
    def discrete(self) -> list[bool]:
        return [kind.is_discrete for kind in self.inputs]

    def in_space_of(self, layer: Any) -> "Classifier":
        """The same model at `layer`'s outputs or, for None, where all its inputs are numbers."""
        if layer is None and not any(self.discrete):
            return self
        twin = copy.copy(self)
        with self.caller.measuring():
            twin.move_to(find_space(Trace(self.caller, self._rows), layer, self.discrete))
        return twin

    def logits(self, point: Sequence[Any]) -> Any:
        """(B, decisions, choices). The first choice with the largest logit is predicted."""
        with self.head.bypassed():
            return self.head.logits(self.caller.chosen(self.space.all_outputs(point)))
