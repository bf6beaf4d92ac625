"""Every use of Keras's private state. Each name has a test that fails if Keras moves it."""

import contextlib
import copy
import importlib
import inspect
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from types import FrameType
from typing import Any, TypeAlias

import keras
from keras.callbacks import SwapEMAWeights
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.backend.common.stateless_scope import get_stateless_scope
from keras.src.losses.losses import LossFunctionWrapper
from keras.src.trainers import data_adapters
from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.utils import file_utils

from keras_dbc.backends.arrays import Tensor
from keras_dbc.utils import threads
from keras_dbc.utils.aliases import FitData, Nested, Stream

DTYPE_POLICY = "_dtype_policy"  # A layer keeps its policy in this attribute.
files = file_utils  # Keras's callbacks use it for any path that may be remote.

GivenMetric: TypeAlias = keras.Metric | Callable[..., Tensor] | str

KerasPrivate: TypeAlias = Any
"""An object whose class Keras does not export, such as a data adapter or an epoch iterator."""


@dataclass(frozen=True)
class FitCall:
    """The arguments of the running `fit`, after `validation_split` has cut them."""

    x: FitData
    y: FitData
    sample_weight: FitData
    class_weight: dict[int, float] | None
    validation_split: float
    validation_data: FitData
    batch_size: int | None
    validation_batch_size: int | None
    steps_per_epoch: int | None
    callbacks: keras.callbacks.CallbackList
    epoch_iterator: KerasPrivate

    @property
    def n_batches(self) -> int | None:
        """In one pass over `x`, if it says."""
        return self.epoch_iterator.data_adapter.num_batches


@contextlib.contextmanager
def wrapping_steps(
    epoch_iterator: KerasPrivate, wrap: Callable[[Iterator[Nested]], Iterator[Nested]]
) -> Iterator[None]:
    """From the next epoch on, each step draws from what `wrap` makes of Keras's own iterator.

    The `epoch_iterator` belongs to one call of `fit`, so an interrupted one leaves nothing behind.
    """
    enumerate_steps = epoch_iterator._enumerate_iterator

    def wrapped_steps() -> Iterator[tuple[int, int, Iterator[Nested]]]:
        for begin, end, batches in enumerate_steps():
            yield begin, end, wrap(batches)

    epoch_iterator._enumerate_iterator = wrapped_steps
    try:
        yield
    finally:
        epoch_iterator.__dict__.pop("_enumerate_iterator", None)


def validation_iterator(model: keras.Model) -> KerasPrivate:
    """The epoch iterator of the running `fit`'s validation data, from its first pass on."""
    return model._eval_epoch_iterator


def compiled_test_step(
    model: keras.Model, step: Callable[..., Nested]
) -> Callable[[list[Nested], Nested], list[Nested]]:
    """`step`, compiled and distributed as Keras does `test_step`, for one batch at a time.

    It takes and gives JAX's state in a list, which is empty on other backends. The logs come first.
    """
    with _with_attributes(model, test_step=step, steps_per_execution=1, test_function=None):
        model.make_test_function()
        function = model.test_function

    def run(state: list[Nested], batch: Nested) -> list[Nested]:
        with _with_attributes(model, test_step=step):
            if state:
                return list(function(*state, iter([batch])))
            return [function([batch])]

    return run


@contextlib.contextmanager
def _with_attributes(model: keras.Model, **values: object) -> Iterator[None]:
    """Unseen by Keras's tracking, and seen by the threads of a strategy's replicas."""
    attributes = vars(model)
    usual = {name: attributes[name] for name in values if name in attributes}
    attributes.update(values)
    try:
        yield
    finally:
        for name in values:
            del attributes[name]
        attributes.update(usual)


def draw_step(source: Iterable[Nested], model: keras.Model) -> list[Nested]:
    """The batches that one call of `test_function` would take from what it is given."""
    drawn = itertools.islice(source, 1 if _stacks_batches(model) else model.steps_per_execution)
    batches = [batch for each in drawn for batch in batches_in(each, model)]
    if not batches:
        raise StopIteration
    return batches


def _stacks_batches(stepper: KerasPrivate) -> bool:
    """On JAX, newer versions of Keras draw all the batches of `steps_per_execution` at once."""
    can_stack = keras.config.backend() == "jax" and hasattr(data_adapter_utils, "PartialBatchList")
    return can_stack and stepper.steps_per_execution > 1


def batches_in(drawn: Nested, stepper: KerasPrivate) -> list[Nested]:
    """Those in one draw from the iterator of a model or an epoch iterator."""
    if not _stacks_batches(stepper):
        return [drawn]
    if isinstance(drawn, data_adapter_utils.PartialBatchList):
        return list(drawn)
    leaves = keras.tree.flatten(drawn)
    return [keras.tree.pack_sequence_as(drawn, list(batch)) for batch in zip(*leaves, strict=True)]


def _callers(frames: Iterable[FrameType], function: str, package: str) -> Iterator[dict[str, Any]]:
    """The local variables of each call of one of Keras's functions that is under way."""
    for frame in frames:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and module.startswith(f"keras.src.{package}."):
            yield frame.f_locals


def find_fit(model: keras.Model, frames: Iterable[FrameType]) -> FitCall | None:
    """Find `model.fit` among the call stack's `frames`, since no attribute holds its data."""
    names = [field.name for field in fields(FitCall)]
    calls = (local for local in _callers(frames, "fit", "backend") if local["self"] is model)
    return next((FitCall(*(local[name] for name in names)) for local in calls), None)


def find_beginning_list(frames: Iterable[FrameType]) -> keras.callbacks.CallbackList | None:
    """The `CallbackList` whose `on_train_begin` is among the call stack's `frames`."""
    own_loops = (local["self"] for local in _callers(frames, "on_train_begin", "callbacks"))
    lists = (found for found in own_loops if isinstance(found, keras.callbacks.CallbackList))
    return next(lists, None)


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """Every layer inside `model`, those nested in custom layers too."""
    return model._flatten_layers(include_self=False)


def mask_of(tensor: Tensor) -> Tensor | None:
    """The padding mask that an earlier layer attached to `tensor`, or None."""
    return get_keras_mask(tensor)


def attached_to(output: Tensor) -> list[Tensor | None]:
    """The mask and the logits that a loss reads from a model's output. Each may be None."""
    return [get_keras_mask(output), getattr(output, "_keras_logits", None)]


def attach(output: Tensor, mask: Tensor | None, logits: Tensor | None) -> None:
    """Attach to `output` what `attached_to` reads."""
    if mask is not None:
        set_keras_mask(output, mask)
    if logits is not None:
        output._keras_logits = logits


def build_for_training(model: keras.Model, data: tuple[Nested, ...]) -> None:
    """Build the loss, metrics and optimizer of a model that was compiled and has not trained."""
    model._symbolic_build(data_batch=data)


def traced_train_step(model: keras.Model) -> KerasPrivate:
    """On TensorFlow, the `tf.function` that `fit` calls on each batch."""
    step = inspect.getclosurevars(model.train_function).nonlocals["one_step_on_data"]
    return inspect.unwrap(step, stop=lambda function: hasattr(function, "get_concrete_function"))


def compile_like(clone: keras.Model, model: keras.Model) -> None:
    """With the same loss and metrics, and a new optimizer of the same settings."""
    optimizer = type(model.optimizer).from_config(model.optimizer.get_config())
    clone.compile(**model._compile_config.config | {"optimizer": optimizer})


def build_metrics(model: keras.Model, y: Nested, y_pred: Nested) -> None:
    """Build the loss and metrics. That is needed only if the model has been compiled again."""
    for compiled in (model._compile_loss, model._compile_metrics):
        if compiled is not None and not compiled.built:
            compiled.build(y, y_pred)


def without_input_checks(model: keras.Model) -> contextlib.AbstractContextManager[None]:
    """A context in which the model can be called on tensors that are not its inputs."""
    return threads.overridden(model, "_assert_input_compatibility", lambda *_: None)


def all_metrics(model: keras.Model) -> list[keras.Metric]:
    """Also those of `compile` that the model's own `metrics` leaves out."""
    losses = [] if model._compile_loss is None else model._compile_loss.metrics
    metrics = *model.metrics, model._loss_tracker, model._compile_metrics, *losses
    return list({id(metric): metric for metric in metrics if metric is not None}.values())


def logs_each_loss(model: keras.Model) -> bool:
    """Whether it has several outputs, each with a loss of its own."""
    return model._compile_loss is not None and bool(model._compile_loss.metrics)


def compiled_loss(model: keras.Model, y: Nested, y_pred: Nested, weights: Nested) -> Tensor:
    """The loss that was passed to `compile`, without penalties such as a regularizer's."""
    if model._compile_loss is None:
        return 0.0
    return model._compile_loss(y, y_pred, weights)


def update_metrics(model: keras.Model, y: Nested, y_pred: Nested, weights: Nested) -> None:
    """The compiled ones alone, since a custom `compute_metrics` may need the inputs."""
    if model._compile_metrics is not None:
        model._compile_metrics.update_state(y, y_pred, weights)


def compiled_results(model: keras.Model) -> dict[str, Tensor]:
    """The compiled metrics' values, and each output's loss, under the keys that `fit` logs."""
    losses = [] if model._compile_loss is None else model._compile_loss.metrics
    metrics = {} if model._compile_metrics is None else model._compile_metrics.result()
    metrics = {
        key: value for name, result in metrics.items() for key, value in _entries(name, result)
    }
    return metrics | {loss.name: loss.result() for loss in losses}


def _entries(name: str, result: Nested) -> Iterable[tuple[str, Tensor]]:
    """A metric may give several values in a dict."""
    return result.items() if isinstance(result, Mapping) else [(name, result)]


def weights_by_class(y: Nested, class_weight: Mapping[int, float]) -> Tensor:
    return data_adapter_utils.class_weight_to_sample_weights(y, class_weight)


def global_seed_state() -> keras.Variable | None:
    """The variable from which `keras.random` draws when it gets no seed, if it ever has."""
    generator = get_global_attribute("global_seed_generator")
    return None if generator is None else generator.state


def assigned_in(scope: keras.StatelessScope) -> dict[int, Tensor]:
    """The values that a `StatelessScope` holds in place of variables' own, by variable id."""
    return scope.state_mapping


def inner_scope(values: Iterable[tuple[keras.Variable, Tensor]]) -> keras.StatelessScope:
    """A `StatelessScope` with these (variable, value) pairs, on top of any that is open."""
    outer = get_stateless_scope()
    scope = keras.StatelessScope(list(values))
    if outer is not None:
        scope.state_mapping = outer.state_mapping | scope.state_mapping
    return scope


def data_adapter(x: FitData) -> KerasPrivate:
    """The reader that `fit` would use for `x`. Raises ValueError if there is none."""
    return data_adapters.get_data_adapter(x)


def _metrics_by_name(model: keras.Model) -> Iterator[tuple[str, GivenMetric]]:
    """The model's metrics as they were compiled, and then as they were built."""
    compiled = model._compile_metrics if model.compiled else None
    given = [] if compiled is None else [compiled._user_metrics, compiled._user_weighted_metrics]
    for metric in (*keras.tree.flatten(given), *model.metrics):
        name = getattr(metric, "name", None) or getattr(metric, "__name__", metric)
        if isinstance(name, str):
            yield name, metric


def metric_behind(model: keras.Model, key: str) -> GivenMetric | None:
    """The one of the model's metrics that logs `key`, as it was compiled, or None."""
    for name, metric in _metrics_by_name(model):
        # The key may put "val_" or an output's name before the metric's.
        if f"_{key}".endswith(f"_{name}"):
            return metric
    return None


def has_accuracy(model: keras.Model) -> bool:
    return any(name.endswith(("accuracy", "acc")) for name, _ in _metrics_by_name(model))


def as_loss_object(loss: Callable[..., Tensor]) -> keras.Loss:
    """As `compile` wraps a function."""
    return loss if isinstance(loss, keras.Loss) else LossFunctionWrapper(loss)


def direction_of(model: keras.Model, key: str) -> str | None:
    """Return "up" or "down" if the metric that logs `key` says which way is better."""
    with contextlib.suppress(ValueError, AttributeError):
        return keras.metrics.get(metric_behind(model, key))._direction
    return None


def monitored_by(callback: keras.callbacks.Callback) -> Any:
    """The key that one of Keras's or Optuna's callbacks watches, or None."""
    return getattr(callback, "monitor", getattr(callback, "_monitor", None))


def moving_averages(
    model: keras.Model, callbacks: Iterable[keras.callbacks.Callback]
) -> list[tuple[keras.Variable, keras.Variable]]:
    """(weight, average) for each weight that `fit` would replace by its average at the end.

    There are none while a `SwapEMAWeights` has the averages in the model already.
    """
    for callback in callbacks:
        if isinstance(callback, SwapEMAWeights) and callback._ema_weights_in_model:
            return []
    pairs = []
    for optimizer in inner_optimizers(model):
        if getattr(optimizer, "use_ema", False) and optimizer.built:
            weights = optimizer._trainable_variables
            averages = optimizer._model_variables_moving_average
            for weight, average in zip(weights, averages, strict=True):
                if average is not None:
                    pairs.append((weight, average))
    return pairs


def has_unlisted_variables(model: keras.Model) -> bool:
    """Whether its optimizer has state outside `optimizer.variables`."""
    listed = set(map(id, model.optimizer.variables))
    attributes = [value for each in inner_optimizers(model) for value in vars(each).values()]
    return any(isinstance(each, keras.Variable) and id(each) not in listed for each in attributes)


def inner_optimizers(model: keras.Model) -> list[keras.Optimizer]:
    """The model's optimizer, or those inside it if it scales the loss or combines several."""
    optimizer = getattr(model, "optimizer", None)
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    return getattr(optimizer, "optimizers", [optimizer])


def without_persistent_workers(loader: Stream) -> Stream:
    """A copy of a torch DataLoader that leaves the workers of the original unstarted."""
    loader = copy.copy(loader)
    # A DataLoader refuses to have `persistent_workers` set once it has been made.
    loader.__dict__.update(persistent_workers=False, _iterator=None)
    return loader


class SharedWriter:
    """Writes through a `keras.callbacks.TensorBoard`'s own writers.

    A second event file in that folder would not do: TensorBoard's Python loader follows one
    growing file per run.
    """

    def __init__(self, tensorboard: keras.callbacks.TensorBoard) -> None:
        self.folder = os.fspath(tensorboard.log_dir)
        self._tensorboard = tensorboard
        self._unflushed: set[KerasPrivate] = set()

    @property
    def writes_logs(self) -> bool:
        """With `update_freq`, Keras's callback leaves a condition that drops most of its epochs."""
        writer = self._tensorboard._train_writer
        if not hasattr(writer, "as_default"):
            return True
        with writer.as_default():
            return bool(self._tensorboard.summary.should_record_summaries())

    def write(self, summary: bytes, step: int, is_validation: bool) -> None:
        board = self._tensorboard
        writer = board._val_writer if is_validation else board._train_writer
        self._unflushed.add(writer)
        if hasattr(writer, "as_default"):
            with writer.as_default(), self._tensorboard.summary.record_if(True):
                self._tensorboard.summary.experimental.write_raw_pb(summary, step=step)
        else:  # Without TensorFlow, Keras writes with tensorboardX.
            message = importlib.import_module("tensorboardX.proto.summary_pb2").Summary
            writer._get_file_writer().add_summary(message.FromString(summary), step)

    def flush(self) -> None:
        """Where that is cheap, this also pushes out what Keras's callback wrote."""
        if not files.is_remote_path(self._tensorboard.log_dir):
            self._unflushed.add(self._tensorboard._train_writer)
        while self._unflushed:
            self._unflushed.pop().flush()
