"""A model's trained part, and the features that its fixed part makes of the data, once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.arrays import Tensor
from keras_dbc.data import Dataset
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.profile import DataProfile
from keras_dbc.models.caller import Caller, cannot_call
from keras_dbc.models.examples import note_example
from keras_dbc.models.fixed_part import TrainedPart, find_trained_part
from keras_dbc.models.logits import Classifier
from keras_dbc.models.model_options import Augment, InputKey, ModelOptions, StandInNames
from keras_dbc.models.tables import Read
from keras_dbc.models.trace import rows_to_trace
from keras_dbc.tasks import Opaque
from keras_dbc.utils import randomness
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET, Chunks, Cost, round_up
from keras_dbc.utils.convert import concatenate_padded
from keras_dbc.utils.errors import TargetsError, describe, warn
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

        parts = chunks.map(run, len(rows))
        return [concatenate_padded(list(column)) for column in zip(*parts, strict=True)]

    def inputs_of(self, trained: TrainedPart | None, rows: np.ndarray) -> list[np.ndarray]:
        """What this part of the model takes, for any rows of `inputs`."""
        if trained is None:
            return self.inputs.take(rows)
        own = self.trained.example if self.trained else []
        if _all_equal(own, trained.example):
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

    @property
    def mask_value(self) -> float | None:
        """What the model takes for padding in a sequence of numbers."""
        for layer in self.caller.layers:
            if isinstance(layer, keras.layers.Masking):
                return layer.mask_value
        return None

    @property
    def input_names(self) -> dict[InputKey, int]:
        """Each input's index, by its key or index in `x`, and by the name of its `Input`."""
        paths = [path for path, _ in keras.tree.flatten_with_path(self.inputs.structure)]
        declared = keras.tree.flatten(getattr(self.caller.model, "inputs", None) or [])
        names = {tensor.name: index for index, tensor in enumerate(declared[: len(paths)])}
        return names | {path[-1]: index for index, path in enumerate(paths) if path}

    def by_input(self, stand_ins: StandInNames | None) -> dict[int, str]:
        """The user's choice of stand-ins, by the index of each input."""
        if stand_ins is None:
            return {}
        if not isinstance(stand_ins, Mapping):
            return dict.fromkeys(range(len(self.inputs.columns)), stand_ins)
        names = self.input_names
        for key in stand_ins:
            if key not in names:
                raise ValueError(f"`stand_ins` names the input {key!r}. Pass one of {list(names)}.")
        return {names[key]: name for key, name in stand_ins.items()}

    def profile(self, seed: int, stand_ins: StandInNames | None) -> DataProfile:
        """What the features are like, given the user's choice of stand-ins."""
        named = {}
        if isinstance(stand_ins, Mapping):
            for input_index, name in self.by_input(stand_ins).items():
                for feature_index in self.made_from(input_index):
                    named[feature_index] = name
        elif stand_ins:
            named = dict.fromkeys(range(len(self.data.columns)), stand_ins)
        return DataProfile(self.data, self.classifier.discrete, seed, named, self.mask_value)

    def made_from(self, index: int) -> list[int]:
        """The features that change with this input."""
        if self.trained is None:
            return [index]
        order = self.inputs.order
        rows = order[:: max(1, len(order) // 16)]
        original = self.inputs.take(rows)
        altered = list(original)
        altered[index] = np.roll(original[index], len(rows) // 2, axis=0)
        pairs = zip(self.trained.features(original), self.trained.features(altered), strict=True)
        return [i for i, (before, after) in enumerate(pairs) if not np.array_equal(before, after)]

    def of_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """The features of any rows of `inputs`, whether they are in the sample or not."""
        if self.trained is None or np.isin(rows, self.input_rows).all():
            return self.data.take(np.searchsorted(self.input_rows, rows))
        return self.run(rows, self.inputs.take)

    def of_variants(self, augment: Augment, rows: np.ndarray) -> list[np.ndarray]:
        """The features of what `augment` makes of these rows of `data`."""
        augmenter = _Augmenter(augment, self.inputs, self.caller)
        with randomness.preserved(augment):
            features = self.run(self.input_rows[rows], augmenter.variants)
        if not augmenter.has_changed_a_row:
            raise ValueError(
                "`augment` returned its inputs unchanged, so its variants could not show "
                "overfitting. Call random layers with training=True, or leave `augment` out."
            )
        return features


class _Augmenter:
    """Applies the user's `augment` to batches of rows, and checks what it returns."""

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
        if not _all_equal(leaves, given):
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


def _all_equal(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    return len(first) == len(second) and all(map(np.array_equal, first, second))
