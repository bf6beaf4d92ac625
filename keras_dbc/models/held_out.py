"""Reads what folds or a validation pass recorded as a `HeldOut`, which knows nothing of Keras."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.data.labels import LabelReader
from keras_dbc.data.outputs import choose_output
from keras_dbc.held_out import HeldOut, Output, RowFacts, Scores
from keras_dbc.models.directions import mode_of_metric
from keras_dbc.models.losses import output_names
from keras_dbc.models.model_options import ModelOptions
from keras_dbc.models.scoring import Predicted, Scorer, unpack_targets
from keras_dbc.tasks import Classes, Opaque, Predictions, Tags, Task
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.failures import Failure

_MOST_MISSING = 0.1  # of the predictions, if their batches are to count as whole
_MOST_BATCHES = 512  # that are scored again


@dataclass(frozen=True, eq=False)
class Recorded:
    """Held-out predictions, with no reference to their model. `HeldOut` describes most fields.

    Attributes:
        class_weight: As `fit` was given it. It is not in the targets' weights.
        task: That of the training rows, if they were read.
        is_afresh: Whether they are of the model's architecture, trained afresh.
        by_fold, fold_of: As in `Assessment`.
        batches: For each prediction, the number of the batch in which it was scored.
    """

    source: str
    identity: str
    n_rows: int
    share: float
    rows: RowFacts
    predicted: Predicted
    scores: Scores
    class_weight: Mapping[int, float] | None = None
    task: Task | None = None
    n_models: int = 1
    notes: tuple[str, ...] = ()
    is_afresh: bool = False
    by_fold: tuple[Scores, ...] = ()
    fold_of: np.ndarray | None = None
    batches: np.ndarray | None = None

    def by_batch(self) -> list[np.ndarray]:
        """The indices of each batch, in its order. There are none if rows were thinned out."""
        if self.batches is None or self.share < 1 - _MOST_MISSING:
            return []
        order = np.lexsort([self.rows.ids, self.batches])
        return np.split(order, np.flatnonzero(np.diff(self.batches[order])) + 1)


class HeldOutReader:
    """Call it for any epoch of one source. It finds each output's task, and compiles, once."""

    def __init__(self, model: keras.Model, options: ModelOptions) -> None:
        self._model = model
        self._options = options
        self._scorer = Scorer(model)
        self._tasks: dict[int, Task] = {}

    def __call__(self, recorded: Recorded) -> HeldOut:
        predicted = recorded.predicted
        outputs = [self._output(recorded, index) for index in range(predicted.layout.n_outputs)]
        class_weights = None
        if recorded.class_weight and outputs:
            by_row = keras_internals.weights_by_class(predicted.targets[0], recorded.class_weight)
            class_weights = np.asarray(by_row, "float32")
        chosen = outputs[0] if len(outputs) == 1 else None
        if len(outputs) > 1 and self._options.output is not None:
            chosen = outputs[self._index_of(self._options.output, predicted)]
        return HeldOut(
            source=recorded.source,
            identity=recorded.identity,
            n_rows=recorded.n_rows,
            share=recorded.share,
            rows=recorded.rows,
            outputs=outputs,
            chosen=None if chosen is None or isinstance(chosen.task, Opaque) else chosen,
            row_weights=_row_weights(predicted, chosen, class_weights),
            is_weighted=len(predicted.targets) > 1,
            metrics=_Metrics(
                self._model, self._scorer, predicted, class_weights, recorded.by_batch
            ),
            scores=recorded.scores,
            n_models=recorded.n_models,
            notes=recorded.notes,
        )

    def _index_of(self, output: int | str, predicted: Predicted) -> int:
        indices = predicted.layout.outputs_in(range(predicted.layout.n_outputs))
        return choose_output(indices, output, output_names(self._model), "The model's output")

    def _output(self, recorded: Recorded, index: int) -> Output:
        """An output that has no targets of its own counts as opaque."""
        with Failure() as failure:
            return self._read(recorded, index)
        outputs = recorded.predicted.leaves[index]
        return Output(
            Opaque(failure.description), Predictions(outputs, outputs, np.ones(len(outputs)))
        )

    def _read(self, recorded: Recorded, index: int) -> Output:
        predicted = recorded.predicted
        layout = predicted.layout
        nested_indices = layout.outputs_in(range(layout.n_outputs))
        key = dict(map(reversed, keras.tree.flatten_with_path(nested_indices)))[index]
        output = key[0] if key else None
        names = output_names(self._model)
        y, weights = unpack_targets(predicted.targets, keras.tree.flatten(predicted.targets))
        y = choose_output(y, output, names, "y")
        outputs = predicted.leaves[index]
        if weights is None:
            weights = np.ones(len(y))
        weights = choose_output(weights, output, names, "sample_weight")
        mask, _ = layout.attached_in(predicted.leaves)[index]
        if mask is not None:
            weights = _times(weights, mask)

        options = replace(self._options, output=output, threshold=None)
        if index not in self._tasks:
            trained = recorded.task if layout.n_outputs == 1 else None
            self._tasks[index] = self._task_of(options, y, outputs, trained)
        task = self._tasks[index]
        if task.has_one_class:  # The loss passes over some labels.
            labels = replace(options, task="classes").label_format(self._model)
            weights = _times(weights, LabelReader(labels).read(y, None, len(y))[1])
        return Output(task, Predictions(y, outputs, weights))

    def _task_of(
        self, options: ModelOptions, y: np.ndarray, outputs: np.ndarray, trained: Task | None
    ) -> Task:
        """A few held-out rows may hide that the targets are tags, or opaque."""
        reader = LabelReader(options.label_format(self._model))
        labels, _ = reader.read(y, None, len(y))
        task = reader.task(labels)
        if not task.fits_output(outputs.shape[1:], reader.width):
            return Opaque("The output has another shape.")
        if isinstance(task, Classes) and labels.max() >= max(2, outputs[0].size):
            return Opaque("A label is past the last class.")
        is_overruled = isinstance(trained, Opaque | Tags) and not isinstance(task, Opaque)
        return trained if trained and is_overruled else task


def _times(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Their first axes agree."""
    return (first.T * second.T).T


def _has_row_weights(predicted: Predicted) -> bool:
    _, *weights = predicted.targets or [None]
    return bool(weights) and isinstance(weights[0], np.ndarray) and weights[0][0].size == 1


def _row_weights(
    predicted: Predicted, chosen: Output | None, class_weights: np.ndarray | None
) -> np.ndarray | None:
    weights = np.ones(len(predicted.leaves[-1]))
    if chosen and chosen.task.has_one_class:
        weights = chosen.predictions.weights.reshape(len(weights), -1).mean(axis=1)
    elif _has_row_weights(predicted):
        weights = predicted.targets[1].ravel()
    if class_weights is not None:
        weights = weights * class_weights
    return weights if np.ptp(weights) else None


@dataclass(frozen=True, eq=False)
class _Metrics:
    """The `held_out.Metrics` of a Keras model."""

    model: keras.Model
    scorer: Scorer
    predicted: Predicted
    class_weights: np.ndarray | None
    by_batch: Callable[[], list[np.ndarray]]

    def as_reported(self, which: np.ndarray) -> Scores:
        return self.scorer([self.predicted.take(which)])

    def in_batches(self) -> Scores:
        batches = self.by_batch()
        if not batches:
            return {}
        stride = math.ceil(len(batches) / _MOST_BATCHES)
        return self.scorer(map(self.predicted.take, batches[::stride]))

    def _without_penalty(self, which: np.ndarray) -> Predicted:
        """Where no compiled loss is seen, the penalty is all the loss that there is."""
        part = self.predicted.take(which)
        if self.model.loss is None or not part.layout.n_outputs:
            return part
        return part._replace(leaves=[*part.leaves[:-1], np.zeros(len(which), "float32")])

    def plain(self, which: np.ndarray) -> Scores:
        part = self._without_penalty(which)
        if _has_row_weights(part):
            part = part._replace(targets=part.targets[:1])
        return self.scorer([part])

    def training_loss(self, which: np.ndarray) -> float:
        part = self._without_penalty(which)
        if self.class_weights is not None:
            y, *given = part.targets
            weights: Nested = self.class_weights[which]
            part = part._replace(targets=(y, _times(given[0], weights) if given else weights))
        return self.scorer.compiled_loss(part) + float(part.leaves[-1].mean())

    def of_constants(self, constants: Sequence[np.ndarray]) -> "_Metrics":
        leaves = list(self.predicted.leaves)
        attached = self.predicted.layout.attached_in(range(len(leaves)))
        for index, constant in enumerate(constants):
            outputs = leaves[index]
            leaves[index] = np.broadcast_to(constant.astype(outputs.dtype), outputs.shape)
            _, logits = attached[index]
            if logits is not None:
                leaves[logits] = _logits_of(leaves[index], outputs)
        leaves[-1] = np.full_like(leaves[-1], np.nan if self.model.loss is None else 0)
        return replace(self, predicted=self.predicted._replace(leaves=leaves))

    def mode(self, key: str) -> str | None:
        return mode_of_metric(key, self.model)


def _logits_of(constant: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Of a softmax if the model's `outputs` sum to 1, and else of a sigmoid."""
    is_softmax = outputs.shape[-1] > 1 and np.allclose(outputs.sum(axis=-1), 1, atol=0.01)
    with np.errstate(divide="ignore", invalid="ignore"):  # No loss of numbers reads them.
        return np.log(constant) if is_softmax else np.log(constant / (1 - constant))
