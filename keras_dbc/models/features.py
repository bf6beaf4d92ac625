"""A model's trained part, and the features that its fixed part makes of the data, once."""

import math
from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.models.caller import Caller, cannot_call
from keras_dbc.models.examples import note_example
from keras_dbc.models.fixed_part import TrainedPart, find_trained_part
from keras_dbc.models.logits import Classifier
from keras_dbc.models.model_options import ModelOptions
from keras_dbc.models.tables import Read
from keras_dbc.models.trace import rows_to_trace
from keras_dbc.tasks import Opaque
from keras_dbc.utils.budget import BUDGET, Chunks, Cost, round_up
from keras_dbc.utils.convert import gather_padded
from keras_dbc.utils.errors import TargetsError, warn
from keras_dbc.utils.failures import explained
from keras_dbc.utils.seeds import Seed


class Features:
    """What every measurement starts from.

    Attributes:
        caller: The whole model.
        inputs: The data, as the whole model takes it.
        trained: The model after its fixed part, or None if the features are the inputs.
        backbone: The fixed part's last layer with learned weights, or None.
        data: The features of all rows, or of as many as fit.
        input_rows: The row of `inputs` behind each row of `data`.
        classifier: The trained part, on those features.
        fixed_weights: The weights behind them.
        row_width: The most values that a row has, as inputs or as features.
    """

    def __init__(
        self, model: keras.Model, inputs: Dataset, options: ModelOptions, seed: int
    ) -> None:
        self.inputs = inputs
        self.caller = Caller.for_data(model, inputs, options.output)
        self.caller.runtime.require_same(inputs.fingerprint)
        note_example(model, lambda: self.caller.packed(rows_to_trace(inputs)))
        self.trained = find_trained_part(self.caller, rows_to_trace(inputs))
        self.backbone: keras.Layer | None = None
        self.fixed_weights: Sequence[keras.Variable] = ()
        self.row_width = inputs.n_features
        self.data = inputs
        self.input_rows = np.arange(len(inputs.labels))
        if self.trained is not None:
            self.backbone = self.trained.backbone
            self.fixed_weights = self.trained.split.fixed_weights or ()
            self.input_rows = np.sort(self._rows_that_fit(self.trained, seed))
            self.data = inputs.with_inputs(self.input_rows, self.run(self.input_rows, inputs.take))
        self.data.require_numbers()
        self.classifier = self._read_output(options)
        if not self.classifier.is_repeatable:
            warn(
                "The model's prediction for a row changes from call to call or with the rest of "
                "the batch, so its boundary is blurred and the scores are noisy. Let its random "
                "and batch normalisation layers follow the `training` argument."
            )

    def _read_output(self, options: ModelOptions) -> Classifier:
        """Targets that do not fit the output are opaque, unless the user has said what they are."""
        part = self.trained or self.caller
        try:
            if options.describes_targets:
                self.data.task.require_known()
            return Classifier.for_data(part, self.data, options)
        except TargetsError as error:
            if options.describes_targets:
                raise
            task = Opaque(str(error))
        self.inputs = replace(self.inputs, task=task)
        self.data = self.inputs if self.trained is None else replace(self.data, task=task)
        return Classifier.for_data(part, self.data, options)

    def _rows_that_fit(self, trained: TrainedPart, seed: int) -> np.ndarray:
        """Features are padded to the longest text's, so a few very long ones are left out first."""
        rows = self.inputs.shuffled_by_turns(Seed.FEATURE_ROWS.rng(seed))
        lengths = self.inputs.text_lengths
        n_rows = self._n_rows_that_fit(trained, rows)
        if n_rows < len(rows) and lengths.any():
            rows = rows[lengths[rows] <= 2 * np.quantile(lengths[rows], 0.99)]
            n_rows = self._n_rows_that_fit(trained, rows)
        return self.inputs.first_of(rows, n_rows)

    def _n_rows_that_fit(self, trained: TrainedPart, rows: np.ndarray) -> int:
        """How many rows fit if each is as wide as the widest of these. It updates `row_width`."""
        lengths = self.inputs.text_lengths
        example = trained.example
        if lengths.any():
            longest = rows[[lengths[rows].argmax()]]
            example = self.run(longest, self.inputs.take)
        self.row_width = max(self.row_width, sum(feature[0].size for feature in example))
        row_bytes = sum(feature[0].nbytes for feature in example)
        return BUDGET.feature_rows(row_bytes, has_backbone=self.backbone is not None)

    def run(self, rows: np.ndarray, read: Read) -> list[np.ndarray]:
        """The fixed part, on what `read` gives for each batch of these rows."""
        return self.run_up_to(self.trained, rows, read)

    def run_up_to(
        self, trained: TrainedPart | None, rows: np.ndarray, read: Read
    ) -> list[np.ndarray]:
        """`run`, for the part of the model that comes before `trained`."""
        runtime = self.caller.runtime
        has_backbone = self.backbone is not None
        is_compiled = has_backbone and runtime.on_accelerator and not self.inputs.has_text
        if is_compiled:
            chunks = Chunks(BUDGET.device_batch_rows(self.row_width))
        else:
            chunks = Chunks(BUDGET.batch_rows(self.row_width, has_backbone))

        def run(part: slice) -> list[np.ndarray]:
            leaves = read(rows[part])
            padded_rows = round_up(chunks.size, runtime.replicas) if is_compiled else 0
            with explained(lambda error: cannot_call(error, leaves)):
                return trained.features(leaves, padded_rows) if trained else leaves

        return gather_padded(chunks.map(run, len(rows)), len(rows))

    def inputs_of(self, trained: TrainedPart | None, rows: np.ndarray) -> list[np.ndarray]:
        """What this part of the model takes, for any rows of `inputs`."""
        if trained is None:
            return self.inputs.take(rows)
        own = self.trained.example if self.trained else []
        if _all_equal(own, trained.example):
            if np.array_equal(rows, self.input_rows):
                return self.data.take(slice(None))  # This is no copy.
            return self.of_rows(rows)
        return self.run_up_to(trained, rows, self.inputs.take)

    def cost(self, measured: Classifier) -> Cost:
        """Training goes once through the fixed part, and three times through the rest."""
        work_per_row = self.fixed_work_per_row + 3 * self.classifier.work_per_row
        return Cost(
            epoch=len(self.inputs.order) * work_per_row,
            row=measured.work_per_row,
            values=measured.values_per_row,
        )

    @property
    def fixed_work_per_row(self) -> int:
        """At the least, each weight of a backbone is used once."""
        if self.backbone is None:
            return 0
        return sum(math.prod(weight.shape) for weight in self.fixed_weights)

    def of_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """The features of any rows of `inputs`, whether they are in the sample or not."""
        if self.trained is None or np.isin(rows, self.input_rows).all():
            return self.data.take(np.searchsorted(self.input_rows, rows))
        return self.run(rows, self.inputs.take)


def _all_equal(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    return len(first) == len(second) and all(map(np.array_equal, first, second))
