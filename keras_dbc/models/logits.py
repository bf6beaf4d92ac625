"""A model, checked against the data, behind one function from points to logits."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.data import Dataset
from keras_dbc.models.caller import Caller
from keras_dbc.models.head import read_head
from keras_dbc.models.inputs import trace_inputs
from keras_dbc.models.losses import read_loss
from keras_dbc.models.model_options import LayerChoice, ModelOptions
from keras_dbc.models.model_split import ModelSplit
from keras_dbc.models.space import find_space, holds_ids
from keras_dbc.models.trace import Trace, rows_to_trace
from keras_dbc.tasks import Task
from keras_dbc.utils.errors import TargetsError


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
        space: The split of the model at which points lie.
        holds_ids: Whether the inputs hold ids, between which nothing lies.
    """

    def __init__(
        self,
        caller: Caller,
        rows: Sequence[np.ndarray],
        options: ModelOptions,
        task: Task,
    ) -> None:
        self.caller = caller
        loss = read_loss(caller.model, options.output)
        self.inputs, trace = trace_inputs(caller, rows)
        self._rows = trace.leaves
        self._output_shape = trace.outputs.shape[1:]
        self.values_per_row = trace.values_per_row
        self.widest = trace.widest
        self.work_per_row = trace.work_per_row
        self.values_per_point = sum(leaf[0].size for leaf in rows)
        self.holds_ids = holds_ids(trace, self.discrete)
        with caller.measuring():
            self.head = read_head(trace, options, loss, task)
            self.is_repeatable = trace.is_repeatable()
        self.move_to(ModelSplit(caller, free=range(len(rows))))

    def move_to(self, space: ModelSplit) -> None:
        """Take points in this space. Engines share what is compiled here, so it is traced once."""
        runtime = self.caller.runtime
        self.space = space
        self.values_per_point += sum(map(math.prod, space.shapes))
        self.compiled_logits = runtime.compile(lambda _, point: [self.logits(point)])
        self.compiled_points = runtime.compile(lambda _, inputs: space.points(inputs))

    @classmethod
    def for_data(cls, caller: Caller, data: Dataset, options: ModelOptions) -> "Classifier":
        """Build a classifier, and check that the labels fit its output."""
        classifier = cls(caller, rows_to_trace(data), options, data.task)
        classifier.check_labels(data)
        return classifier

    def check_labels(self, data: Dataset) -> None:
        if not data.task.fits_output(self._output_shape, data.label_width):
            raise TargetsError(
                f"The model's output has shape {(None, *self._output_shape)}, and a row of y has "
                f"{data.label_width} values, so the loss reads them in a way of its own."
            )
        if not data.task.has_risk:
            return
        head = self.head
        largest = max(data.members, default=0)
        width = head.n_choices if data.task.has_one_class else head.n_decisions
        if data.label_width not in (1, width):
            raise TargetsError(
                f"The model predicts {width} classes, but each label has {data.label_width} "
                f"values. Pass labels of shape (N,) or (N, {width})."
            )
        if largest >= head.n_classes:
            raise TargetsError(
                f"The model predicts {width} classes, but the labels go up to {largest}. Pass "
                f"labels from 0 to {width - 1}. If they are numbers, compile a loss such as mse."
            )

    @property
    def discrete(self) -> list[bool]:
        return [kind.is_discrete for kind in self.inputs]

    def in_space_of(self, layer: LayerChoice | None) -> "Classifier":
        """The same model at `layer`'s outputs or, for None, where all its inputs are numbers."""
        if layer is None and not any(self.discrete):
            return self
        moved = copy.copy(self)
        with self.caller.measuring():
            trace = Trace(self.caller, self._rows)
            moved.move_to(find_space(trace, layer, self.discrete))
        return moved

    def logits(self, point: Tensors) -> Tensor:
        """(B, decisions, choices). The first choice with the largest logit is predicted."""
        with self.head.bypassed():
            outputs = self.space.all_outputs(point)
            return self.head.logits(self.caller.chosen(outputs))
