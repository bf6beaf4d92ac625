"""Every use of Keras's private state. Each name has a test that fails if Keras moves it."""

import contextlib
import copy
import importlib
import inspect
import itertools
import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any

import keras
from keras.callbacks import SwapEMAWeights
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.backend.common.stateless_scope import get_stateless_scope
from keras.src.trainers import data_adapters
from keras.src.trainers.data_adapters.data_adapter_utils import class_weight_to_sample_weights
from keras.src.utils import file_utils

DTYPE_POLICY = "_dtype_policy"  # where a layer keeps it
files = file_utils  # for any path that may be remote, as Keras's callbacks use it


@dataclass(frozen=True)
class FitCall:
    """The arguments of the running `fit`, after `validation_split` has cut them."""

    x: Any
    y: Any
    sample_weight: Any
    class_weight: Any
    validation_split: float
    validation_data: Any
    batch_size: int | None
    shuffle: bool | str
    steps_per_epoch: int | None
    callbacks: Any  # the CallbackList
    epoch_iterator: Any

    def watch_first_pass(self, watch: Callable[[Any], None]) -> list[Any]:
        """Show `watch` each batch of training's first pass over `x`, which loses none of them.

        `x` is a generator, a tf.data.Dataset or a torch DataLoader. Returns its first batch, if it
        has any, in a list.
        """
        adapter = self.epoch_iterator.data_adapter
        if hasattr(adapter, "generator"):
            passes = _Passes(adapter.generator, watch)
            adapter.generator = passes.__iter__
        elif hasattr(adapter, "_dataloader"):
            passes = adapter._dataloader = _Passes(adapter._dataloader.__iter__, watch)
        else:
            import tensorflow as tf

            passes = _Passes(adapter._dataset.__iter__, watch)
            signature = adapter._dataset.element_spec
            dataset = tf.data.Dataset.from_generator(passes.__iter__, output_signature=signature)
            adapter._dataset = dataset
            if hasattr(self.epoch_iterator, "_distributed_dataset"):
                distribute = (
                    self.epoch_iterator._distribute_strategy.experimental_distribute_dataset
                )
                self.epoch_iterator._distributed_dataset = distribute(dataset)
        return passes.drawn_ahead


class _Passes:
    """A stream's passes, of which the first has been begun and is watched."""

    def __init__(self, begin: Callable[[], Iterator[Any]], watch: Callable[[Any], None]) -> None:
        self._begin = begin
        self._watch = watch
        batches = begin()
        self.drawn_ahead = list(itertools.islice(batches, 1))
        self._first_pass: Iterator[Any] | None = itertools.chain(self.drawn_ahead, batches)

    def __iter__(self) -> Iterator[Any]:
        first_pass = self._first_pass
        self._first_pass = None
        if first_pass is None:
            yield from self._begin()
        for batch in first_pass or ():
            self._watch(batch)
            yield batch


def _callers(function: str, package: str) -> Iterator[dict[str, Any]]:
    """The local variables of each call of one of Keras's functions that is under way."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and module.startswith(f"keras.src.{package}."):
            yield frame.f_locals


def find_fit(model: Any) -> FitCall | None:
    """Find `model.fit` on the call stack, since no attribute holds its data."""
    names = [field.name for field in fields(FitCall)]
    calls = (local for local in _callers("fit", "backend") if local["self"] is model)
    return next((FitCall(*(local[name] for name in names)) for local in calls), None)


def find_callback_list(model: Any) -> Any:
    """The `CallbackList` of `model.fit`, or else the one that is beginning, or an empty one."""
    own_loops = (local["self"] for local in _callers("on_train_begin", "callbacks"))
    lists = (found for found in own_loops if isinstance(found, keras.callbacks.CallbackList))
    fit = find_fit(model)
    return fit.callbacks if fit else next(lists, None) or keras.callbacks.CallbackList()


def all_layers(model: Any) -> list[Any]:
    """Every layer inside `model`, those nested in custom layers too."""
    return model._flatten_layers(include_self=False)


def mask_of(tensor: Any) -> Any:
    """The padding mask that an earlier layer attached to `tensor`, or None."""
    return get_keras_mask(tensor)


def attached_to(output: Any) -> list[Any]:
    """The mask and the logits that a loss reads from a model's output. Each may be None."""
    return [get_keras_mask(output), getattr(output, "_keras_logits", None)]


def attach(output: Any, mask: Any, logits: Any) -> None:
    if mask is not None:
        set_keras_mask(output, mask)
    if logits is not None:
        output._keras_logits = logits


def build_for_training(model: Any, data: tuple[Any, ...]) -> None:
    """Build the loss, metrics and optimizer, which TensorFlow's `fit` leaves to its first step."""
    model._symbolic_build(data_batch=data)


def build_metrics(model: Any, y: Any, y_pred: Any) -> None:
    """They are built already, unless the model has been compiled again."""
    for compiled in (model._compile_loss, model._compile_metrics):
        if compiled is not None and not compiled.built:
            compiled.build(y, y_pred)


def total_loss(model: Any, x: Any, y: Any, y_pred: Any, weights: Any, training: bool) -> Any:
    """`compute_loss`, which a subclass may define without `training`."""
    return model._compute_loss(x=x, y=y, y_pred=y_pred, sample_weight=weights, training=training)


def compiled_loss(model: Any, y: Any, y_pred: Any, weights: Any) -> Any:
    """Without penalties."""
    return 0.0 if model._compile_loss is None else model._compile_loss(y, y_pred, weights)


def compiled_results(model: Any) -> dict[str, Any]:
    """Those of the compiled metrics, and of each output's loss, under the keys that `fit` logs."""
    losses = [] if model._compile_loss is None else model._compile_loss.metrics
    metrics = {} if model._compile_metrics is None else model._compile_metrics.result()
    return metrics | {loss.name: loss.result() for loss in losses}


def weights_by_class(y: Any, class_weight: Any) -> Any:
    return class_weight_to_sample_weights(y, class_weight)


def global_seed_state() -> Any:
    """The variable from which `keras.random` draws when it gets no seed, if it ever has."""
    generator = get_global_attribute("global_seed_generator")
    return None if generator is None else generator.state


def assigned_in(scope: Any) -> dict[int, Any]:
    """The values that a `StatelessScope` holds in place of variables' own, by variable id."""
    return scope.state_mapping


def inner_scope(values: Iterable[tuple[Any, Any]]) -> Any:
    """A `StatelessScope` with these (variable, value) pairs, on top of any that is open."""
    outer = get_stateless_scope()
    scope = keras.StatelessScope(list(values))
    if outer is not None:
        scope.state_mapping = outer.state_mapping | scope.state_mapping
    return scope


def data_adapter(x: Any) -> Any:
    """The reader that `fit` would use for `x`. Raises ValueError if there is none."""
    return data_adapters.get_data_adapter(x)


def metric_behind(model: Any, key: str) -> Any:
    """The one of the model's metrics that logs `key`, as it was compiled, or None."""
    compiled = model._compile_metrics if model.compiled else None
    given = [] if compiled is None else [compiled._user_metrics, compiled._user_weighted_metrics]
    for metric in (*keras.tree.flatten(given), *model.metrics):
        name = getattr(metric, "name", None) or getattr(metric, "__name__", metric)
        if isinstance(name, str) and f"_{key}".endswith(f"_{name}"):  # behind "val_", or an output
            return metric
    return None


def direction_of(model: Any, key: str) -> str | None:
    """ "up" or "down" if one of the model's metrics logs `key`, and says which way is better."""
    with contextlib.suppress(ValueError, AttributeError):
        return keras.metrics.get(metric_behind(model, key))._direction
    return None


def monitored_by(callback: Any) -> Any:
    """The key that one of Keras's or Optuna's callbacks watches, or None."""
    return getattr(callback, "monitor", getattr(callback, "_monitor", None))


def moving_averages(model: Any, callbacks: Iterable[Any]) -> list[tuple[Any, Any]]:
    """(weight, average) for each weight that `fit` would replace by its average at the end.

    There are none while a `SwapEMAWeights` has the averages in the model already.
    """
    if any(isinstance(c, SwapEMAWeights) and c._ema_weights_in_model for c in callbacks):
        return []
    outer = getattr(model, "optimizer", None)
    outer = getattr(outer, "inner_optimizer", outer)
    inner = [o for o in getattr(outer, "optimizers", [outer]) if getattr(o, "use_ema", False)]
    both = ((o._trainable_variables, o._model_variables_moving_average) for o in inner if o.built)
    return [pair for lists in both for pair in zip(*lists, strict=True) if pair[1] is not None]


def without_persistent_workers(loader: Any) -> Any:
    """A copy of a torch DataLoader that leaves the workers of the original unstarted."""
    loader = copy.copy(loader)
    vars(loader).update(persistent_workers=False, _iterator=None)
    return loader


class SharedWriter:
    """Writes through a `keras.callbacks.TensorBoard`'s own writers.

    A second event file in that folder would not do: TensorBoard's Python loader follows one
    growing file per run.
    """

    def __init__(self, tensorboard: Any) -> None:
        self.folder = os.fspath(tensorboard.log_dir)
        self._tensorboard = tensorboard
        self._unflushed: set[Any] = set()

    @property
    def writes_logs(self) -> bool:
        """With `update_freq`, Keras's callback leaves a condition that drops most of its epochs."""
        if not hasattr(writer := self._tensorboard._train_writer, "as_default"):
            return True
        with writer.as_default():
            return bool(self._tensorboard.summary.should_record_summaries())

    def write(self, summary: bytes, step: int, is_validation: bool) -> None:
        board = self._tensorboard
        self._unflushed.add(writer := board._val_writer if is_validation else board._train_writer)
        if hasattr(writer, "as_default"):
            with writer.as_default(), self._tensorboard.summary.record_if(True):
                self._tensorboard.summary.experimental.write_raw_pb(summary, step=step)
        else:  # without TensorFlow, Keras writes with tensorboardX
            message = importlib.import_module("tensorboardX.proto.summary_pb2").Summary
            writer._get_file_writer().add_summary(message.FromString(summary), step)

    def flush(self) -> None:
        """Where that is cheap, this also pushes out what Keras's callback wrote."""
        if not files.is_remote_path(self._tensorboard.log_dir):
            self._unflushed.add(self._tensorboard._train_writer)
        while self._unflushed:
            self._unflushed.pop().flush()
