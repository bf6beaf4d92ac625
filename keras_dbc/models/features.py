"""A model's trained part, and the features that its fixed part makes of the data, once."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.data import Dataset
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.profile import DataProfile
from keras_dbc.models.caller import Caller, cannot_call
from keras_dbc.models.fixed_part import TrainedPart, find_trained_part
from keras_dbc.models.inputs import trace_inputs
from keras_dbc.models.logits import Classifier
from keras_dbc.models.model_options import ModelOptions
from keras_dbc.models.space import holds_ids
from keras_dbc.models.tables import Read
from keras_dbc.models.trace import rows_to_trace
from keras_dbc.utils import randomness
from keras_dbc.utils.budget import BUDGET, Chunks, Cost
from keras_dbc.utils.convert import concatenate_padded
from keras_dbc.utils.errors import describe, warn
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

    def __init__(self, model: Any, inputs: Dataset, options: ModelOptions, seed: int) -> None:
        self.caller, self.inputs = Caller.for_data(model, inputs, options.output), inputs
        self.caller.runtime.require_same(inputs.fingerprint)
        self.trained = trained = find_trained_part(self.caller, rows_to_trace(inputs))
        self.backbone: Any = trained.backbone if trained else None
        self.fixed_weights = (trained and trained.cut.fixed_weights) or ()
        self.row_width = inputs.n_features
        self.data, self.input_rows = inputs, np.arange(len(inputs.labels))
        if trained is not None:
            self.input_rows = rows = np.sort(self._rows_that_fit(trained, seed))
            self.data = inputs.with_inputs(rows, self.run(rows, inputs.take))
        self.data.require_numbers()
        self.classifier = Classifier.for_data(trained or self.caller, self.data, options)
        if not self.classifier.is_repeatable:
            warn(
                "The model's prediction for a row changes from call to call or with the rest of "
                "the batch, so its boundary is blurred and the scores are noisy. Let its random "
                "and batch normalisation layers follow the `training` argument."
            )

    def _rows_that_fit(self, trained: TrainedPart, seed: int) -> np.ndarray:
        """Features are padded to the longest text's, so a few very long ones are left out first."""
        inputs, has_backbone = self.inputs, self.backbone is not None
        rows, lengths = inputs.shuffled_by_turns(Seed.FEATURE_ROWS.rng(seed)), inputs.text_lengths

        def most(rows: np.ndarray) -> int:
            longest = rows[[lengths[rows].argmax()]]
            example = self.run(longest, inputs.take) if lengths.any() else trained.example
            self.row_width = max(self.row_width, sum(feature[0].size for feature in example))
            return BUDGET.feature_rows(sum(feature[0].nbytes for feature in example), has_backbone)

        if (n_rows := most(rows)) < len(rows) and lengths.any():
            rows = rows[lengths[rows] <= 2 * np.quantile(lengths[rows], 0.99)]
            n_rows = most(rows)
        return inputs.first_of(rows, n_rows)

    def run(self, rows: np.ndarray, read: Read) -> list[np.ndarray]:
        """The fixed part, on what `read` gives for each batch of these rows."""
        return self.run_up_to(self.trained, rows, read)

    def run_up_to(
        self, trained: TrainedPart | None, rows: np.ndarray, read: Read
    ) -> list[np.ndarray]:
        runtime = self.caller.runtime
        has_backbone = self.backbone is not None
        has_text = any(column.is_text for column in self.inputs.columns)
        is_compiled = has_backbone and runtime.on_accelerator and not has_text
        if is_compiled:
            chunks = Chunks(BUDGET.device_batch_rows(self.row_width))
        else:
            chunks = Chunks(BUDGET.batch_rows(self.row_width, has_backbone))

        def run(part: slice) -> list[np.ndarray]:
            leaves = read(rows[part])
            padded_rows = chunks.size + -chunks.size % runtime.replicas if is_compiled else 0
            with explained(lambda error: cannot_call(error, leaves)):
                return trained.features(leaves, padded_rows) if trained else leaves

        parts = chunks.map(run, len(rows))
        return [concatenate_padded(list(column)) for column in zip(*parts, strict=True)]

    def inputs_of(self, trained: TrainedPart | None, rows: np.ndarray) -> list[np.ndarray]:
        """What this part of the model takes, for any rows of `inputs`."""
        if trained is None:
            return self.inputs.take(rows)
        own = self.trained.example if self.trained else []
        is_same = len(own) == len(trained.example) and all(
            map(np.array_equal, own, trained.example)
        )
        return self.of_rows(rows) if is_same else self.run_up_to(trained, rows, self.inputs.take)

    def cost(self, measured: Classifier) -> Cost:
        """Training goes once through the fixed part, and three times through the rest."""
        work_per_row = self.fixed_work_per_row + 3 * self.classifier.work_per_row
        return Cost(
            len(self.inputs.order) * work_per_row, measured.work_per_row, measured.values_per_row
        )

    @property
    def fixed_work_per_row(self) -> int:
        """At the least, each weight of a backbone is used once."""
        return sum(math.prod(w.shape) for w in self.fixed_weights) if self.backbone else 0

    @property
    def mask_value(self) -> float | None:
        """What the model takes for padding in a sequence of numbers."""
        masking = (x for x in self.caller.layers if isinstance(x, keras.layers.Masking))
        return next((layer.mask_value for layer in masking), None)

    @property
    def reads_layout(self) -> bool:
        """Whether the trained part can use the order of a series' steps or an image's pixels."""
        fixed = self.trained.fixed_layers if self.trained else []
        fixed = [*fixed, *(inner for x in fixed for inner in keras_internals.all_layers(x))]
        trained = (layer for layer in self.caller.layers if layer not in fixed)
        slides = any(hasattr(x, "kernel_size") or isinstance(x, keras.layers.RNN) for x in trained)
        return slides or any(len(column.shape) > 2 for column in self.data.columns)

    def id_inputs(self) -> list[bool]:
        """Which of the whole model's inputs are ids or text, between which nothing lies."""
        types, trace = trace_inputs(self.caller, rows_to_trace(self.inputs))
        discrete = [kind.is_discrete for kind in types]
        return discrete if holds_ids(trace, discrete) else [False] * len(discrete)

    @property
    def input_names(self) -> dict[Any, int]:
        """Each input's place, by its key or index in `x`, and by the name of its `Input`."""
        paths = [path for path, _ in keras.tree.flatten_with_path(self.inputs.structure)]
        declared = keras.tree.flatten(getattr(self.caller.model, "inputs", None) or [])
        names = {tensor.name: index for index, tensor in enumerate(declared[: len(paths)])}
        return names | {path[-1]: index for index, path in enumerate(paths) if path}

    def by_input(self, stand_ins: str | Mapping[Any, str] | None) -> dict[int, str]:
        """The user's choice of stand-ins, by the place of each input."""
        if not isinstance(stand_ins, Mapping):
            return dict.fromkeys(range(len(self.inputs.columns)), stand_ins) if stand_ins else {}
        names = self.input_names
        for key in stand_ins:
            if key not in names:
                raise ValueError(f"`stand_ins` names the input {key!r}. Pass one of {list(names)}.")
        return {names[key]: name for key, name in stand_ins.items()}

    def profile(self, seed: int, stand_ins: str | Mapping[Any, str] | None) -> DataProfile:
        named = {}
        if isinstance(stand_ins, Mapping):
            by_input = self.by_input(stand_ins).items()
            named = {i: name for index, name in by_input for i in self.made_from(index)}
        elif stand_ins:
            named = dict.fromkeys(range(len(self.data.columns)), stand_ins)
        return DataProfile(self.data, self.classifier.discrete, seed, named, self.mask_value)

    def made_from(self, index: int) -> list[int]:
        """The features that change with this input."""
        if self.trained is None:
            return [index]
        own = self.inputs.take(rows := self.inputs.order[:: max(1, len(self.inputs.order) // 16)])
        other = [
            np.roll(leaf, len(rows) // 2, axis=0) if i == index else leaf
            for i, leaf in enumerate(own)
        ]
        pairs = zip(self.trained.features(own), self.trained.features(other), strict=True)
        return [i for i, pair in enumerate(pairs) if not np.array_equal(*pair)]

    def of_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """The features of any rows of `inputs`, whether they are in the sample or not."""
        if self.trained is None or np.isin(rows, self.input_rows).all():
            return self.data.take(np.searchsorted(self.input_rows, rows))
        return self.run(rows, self.inputs.take)

    def of_variants(self, augment: Callable[[Any], Any], rows: np.ndarray) -> list[np.ndarray]:
        """The features of what `augment` makes of these rows of `data`."""
        options = {"training": True} if isinstance(augment, keras.Layer) else {}
        seeds: dict[int, tuple[Any, Any]] = {}  # its random layers may be the model's own
        changed = []

        def variants(batch: np.ndarray) -> list[np.ndarray]:
            given = self.caller.as_in_fit(self.inputs.take(batch))
            inputs = keras.tree.pack_sequence_as(self.inputs.structure, [x.copy() for x in given])
            try:
                with keras.StatelessScope() as scope:
                    keras_internals.assigned_in(scope).update(seeds)
                    columns = split_inputs(augment(inputs, **options), "What `augment` returned")[1]
                seeds.update(keras_internals.assigned_in(scope))
            except Exception as error:
                raise ValueError(
                    f"`augment` fails on a batch of x ({describe(error)}). Pass a function from a "
                    "batch of inputs, without labels, to a variant of each."
                ) from error
            leaves = [column.take(slice(None)) for column in columns]
            if (shapes := [x.shape for x in leaves]) != (wanted := [x.shape for x in given]):
                raise ValueError(
                    f"`augment` turned inputs of shape {wanted} into {shapes}. It must return one "
                    "variant for each row, in the same shape, without labels."
                )
            changed.append(not all(map(np.array_equal, leaves, given)))
            return leaves

        with randomness.preserved(augment):
            features = self.run(self.input_rows[rows], variants)
        if not any(changed):
            raise ValueError(
                "`augment` returned its inputs unchanged, so its variants could not show "
                "overfitting. Call random layers with training=True, or leave `augment` out."
            )
        return features
