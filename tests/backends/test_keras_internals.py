"""A contract for each private name that we use, so that a move in Keras fails here by name."""

import ast
import functools
import importlib
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from keras import layers
from optuna_integration import KerasPruningCallback

from keras_dbc.backends import keras_internals, runtime_for
from keras_dbc.callbacks.callback_list import find_callback_list, find_fit
from keras_dbc.data.watch import BatchWatch, Viewer
from keras_dbc.validation.step import ShowingStep
from tests.helpers import BACKEND, blobs, frozen, linear

X, Y = blobs(40)


@functools.cache
def seen_in_fit(steps_per_execution=1):
    """What a callback finds in a fit on a stream of four batches."""
    seen, model = (
        SimpleNamespace(drawn=[]),
        frozen(linear(), steps_per_execution=steps_per_execution),
    )

    def begin(logs):
        seen.call = find_fit(model)
        seen.watch = BatchWatch(seen.call.epoch_iterator, runtime_for(model))
        seen.watch.viewers.append(Viewer(seen.drawn.append))

    seen.callback = keras.callbacks.LambdaCallback(on_train_begin=begin)
    batches = ((X[i::4], Y[i::4]) for i in range(4))
    model.fit(batches, steps_per_epoch=4, callbacks=[seen.callback], shuffle=False, verbose=0)
    return seen


def sees_each_batch(steps_per_execution):
    drawn = [keras.ops.convert_to_numpy(x) for x, _ in seen_in_fit(steps_per_execution).drawn]
    return np.array_equal(drawn, [X[i::4] for i in range(4)])


def fit_call(**weights):
    found, model = [], frozen(linear())
    note = keras.callbacks.LambdaCallback(on_train_begin=lambda _: found.append(find_fit(model)))
    weights = weights or {"sample_weight": Y + 1.0}
    model.fit(X, Y, **weights, validation_split=0.25, callbacks=[note], verbose=0)
    return found[0]


def running_list():
    found = []

    def replace(logs):
        later = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: found.append(logs))
        find_callback_list(None).callbacks = [later]

    mark = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: logs.update(shared=1))
    callbacks = keras.callbacks.CallbackList(
        [mark, keras.callbacks.LambdaCallback(None, None, replace)]
    )
    callbacks.on_train_begin()
    callbacks.on_epoch_end(0)
    return found == [{"shared": 1}]


def compiled(**metrics):
    return frozen(linear(single=True, activation="sigmoid"), "bce", **metrics)


def averages(*callbacks):
    model = linear()
    model.compile(keras.optimizers.SGD(0.1, use_ema=True), "hinge")
    model.optimizer.build(model.trainable_variables)
    for callback in callbacks:
        callback.set_model(model)
        callback.set_params({"epochs": 2})
        callback.on_epoch_end(0)
    return model, keras_internals.moving_averages(model, callbacks)


def averaged_weights():
    model, pairs = averages()
    return [id(weight) for weight, _ in pairs] == list(map(id, model.trainable_variables))


def policy():
    layer = layers.Dense(1, dtype="mixed_float16")
    vars(layer)[keras_internals.DTYPE_POLICY] = keras.DTypePolicy("float32")
    return layer.compute_dtype == "float32"


def mask():
    embedded = layers.Embedding(3, 2, mask_zero=True)(np.array([[2, 0]]))
    return keras.ops.convert_to_numpy(keras_internals.mask_of(embedded)).tolist() == [[True, False]]


def assigned():
    variable = keras.Variable(np.zeros(1, "float32"))
    with keras.StatelessScope() as scope:
        variable.assign(np.ones(1, "float32"))
    return list(keras_internals.assigned_in(scope)) == [id(variable)]


def outer_values():
    variable = keras.Variable(np.zeros(1, "float32"))
    with keras.StatelessScope([(variable, np.ones(1, "float32"))]), keras_internals.inner_scope([]):
        return float(variable.value[0]) == 1


def built_for_training():
    model = compiled(metrics=["auc"])
    keras_internals.build_for_training(model, (X[:2], Y[:2], None))
    return model


def step_was_traced():
    model = frozen(linear())
    model.train_on_batch(X, Y)
    return keras_internals.traced_train_step(model).experimental_get_tracing_count() > 0


def logits_reach_the_loss():
    output = keras.ops.convert_to_tensor([[0.5]])
    if keras.backend.backend() != "tensorflow":  # where no loss reads them
        return True
    keras_internals.attach(output, None, keras.ops.convert_to_tensor([[-30.0]]))
    return float(keras.losses.BinaryCrossentropy()(np.ones((1, 1)), output)) == pytest.approx(30)


def attached_mask():
    output = keras.ops.ones((1, 2, 1))
    keras_internals.attach(output, keras.ops.convert_to_tensor([[True, False]]), None)
    return keras_internals.attached_to(output)[0] is not None


def losses():
    arguments = built_for_training(), np.ones((1, 1)), np.full((1, 1), 0.5, "float32"), None
    return float(keras_internals.compiled_loss(*arguments)) == pytest.approx(np.log(2))


def skips_input_checks():
    model = keras.Sequential([keras.Input((6,)), keras.layers.ReLU()])
    model.call = lambda x, **_: x
    with keras_internals.without_input_checks(model):
        return tuple(model(keras.ops.ones((2, 3))).shape) == (2, 3)


def validation_iterator():
    found, model = [], frozen(linear())
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: found.append(keras_internals.validation_iterator(model))
    )
    model.fit(X, Y, validation_split=0.25, callbacks=[note], verbose=0)
    return found[0].num_batches == 1


def has_loss_tracker():
    class NoMetrics(keras.Sequential):
        metrics = ()

    model = NoMetrics([keras.Input((6,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return [metric.name for metric in keras_internals.all_metrics(model)] == ["loss"]


def compiled_alike():
    model, twin = compiled(metrics=["auc"]), linear(single=True, activation="sigmoid")
    keras_internals.compile_like(twin, model)
    is_new = twin.optimizer is not model.optimizer
    return is_new and twin.test_on_batch(X, Y) == model.test_on_batch(X, Y)


def updated_metrics():
    model = compiled(metrics=["mae"])
    arguments = np.ones((1, 1), "float32"), np.full((1, 1), 0.25, "float32")
    keras_internals.build_metrics(model, *arguments)
    keras_internals.update_metrics(model, *arguments, None)
    return float(keras_internals.compiled_results(model)["mae"]) == 0.75


def sees_each_validation_batch(steps_per_execution):
    """Keras looks `test_function` up for each step, and gives it what `draw_step` expects."""
    model, seen = frozen(linear(), steps_per_execution=steps_per_execution), []

    def show(batch, logs, shown):
        (y,), *_ = shown
        seen.append(keras.ops.convert_to_numpy(y))

    class Listener(keras.callbacks.Callback):
        def on_test_batch_begin(self, batch, logs=None):
            ShowingStep.of(model).take_next_call(show)

    labels = Y * (np.arange(len(Y)) % 3 > 0)
    loss = model.evaluate(X, labels, batch_size=10, callbacks=[Listener()], verbose=0)
    is_same_loss = loss == model.evaluate(X, labels, batch_size=10, verbose=0)
    return is_same_loss and np.array_equal(seen, labels.reshape(4, 10))


def global_seed():
    keras.random.normal(())
    return keras_internals.global_seed_state().shape == (2,)


def nested_layers():
    wrapper = layers.TimeDistributed(inner := layers.Dense(1))
    return inner in keras_internals.all_layers(keras.Sequential([wrapper]))


def loader_iterator():
    data = pytest.importorskip("torch.utils.data")
    return "_iterator" in vars(data.DataLoader([0], num_workers=1, persistent_workers=True))


def board(tmp_path):
    callback = keras.callbacks.TensorBoard(tmp_path, write_graph=False)
    callback.set_model(frozen(linear()))
    return callback


def file_writer(tmp_path):
    writer = pytest.importorskip("tensorboardX").SummaryWriter(str(tmp_path))
    importlib.import_module("tensorboardX.proto.summary_pb2")
    return callable(writer._get_file_writer().add_summary)


def direction(key, **metrics):
    return keras_internals.direction_of(compiled(**metrics), key)


CONTRACTS = {
    "fit's x": lambda _: np.array_equal(fit_call().x, X[:30]),
    "fit's y": lambda _: np.array_equal(fit_call().y, Y[:30]),
    "fit's sample_weight": lambda _: np.array_equal(fit_call().sample_weight, Y[:30] + 1),
    "fit's class_weight": lambda _: fit_call(class_weight={0: 2}).class_weight == {0: 2},
    "fit's validation_split": lambda _: fit_call().validation_split == 0.25,
    "fit's validation_data": lambda _: np.array_equal(fit_call().validation_data[0], X[30:]),
    "fit's steps_per_epoch": lambda _: seen_in_fit().call.steps_per_epoch == 4,
    "fit's callbacks": lambda _: seen_in_fit().callback in seen_in_fit().call.callbacks.callbacks,
    "fit's epoch_iterator": lambda _: seen_in_fit().call.epoch_iterator.data_adapter,
    "the adapter's num_batches": lambda _: fit_call().n_batches == 1,
    "_enumerate_iterator": lambda _: sees_each_batch(1),
    "data_adapter_utils": lambda _: sees_each_batch(1 if BACKEND == "torch" else 3),
    "CallbackList's callbacks, and one logs for all": lambda _: running_list(),
    "_flatten_layers": lambda _: nested_layers(),
    "_dtype_policy": lambda _: policy(),
    "get_keras_mask": lambda _: mask(),
    "state_mapping": lambda _: assigned(),
    "get_stateless_scope": lambda _: outer_values(),
    "one_step_on_data": lambda _: BACKEND != "tensorflow" or step_was_traced(),
    "_symbolic_build": lambda _: built_for_training().optimizer.built,
    "LossFunctionWrapper": lambda _: keras_internals.as_loss_object(keras.ops.add)(1.0, 2.0) == 3,
    "_compile_loss": lambda _: losses(),
    "_assert_input_compatibility": lambda _: skips_input_checks(),
    "_eval_epoch_iterator": lambda _: validation_iterator(),
    "_loss_tracker": lambda _: has_loss_tracker(),
    "_keras_logits": lambda _: logits_reach_the_loss(),
    "set_keras_mask": lambda _: attached_mask(),
    "get_global_attribute": lambda _: global_seed(),
    "class_weight_to_sample_weights": lambda _: (
        keras_internals.weights_by_class(np.arange(2), {0: 3}).tolist() == [3, 1]
    ),
    "data_adapters": lambda _: keras_internals.data_adapter(X).num_batches == 2,
    "_compile_metrics": lambda _: compiled(metrics=["auc"])._compile_metrics is not None,
    "_compile_metrics' update_state": lambda _: updated_metrics(),
    "_compile_config": lambda _: compiled_alike(),
    "test_function": lambda _: sees_each_validation_batch(1),
    "test_function's joined steps": lambda _: BACKEND == "torch" or sees_each_validation_batch(3),
    "_user_metrics": lambda _: direction("a", metrics=[keras.metrics.AUC(name="a")]) == "up",
    "_user_weighted_metrics": lambda _: direction("mae", weighted_metrics=["mae"]) == "down",
    "_direction": lambda _: keras.metrics.AUC()._direction == "up",
    "_trainable_variables": lambda _: averaged_weights(),
    "_model_variables_moving_average": lambda _: (
        [a.shape for _, a in averages()[1]] == [(6, 2), (2,)]
    ),
    "_ema_weights_in_model": lambda _: not averages(keras.callbacks.SwapEMAWeights(True))[1],
    "_iterator": lambda _: loader_iterator(),
    "_train_writer": lambda folder: callable(board(folder)._train_writer.flush),
    "_val_writer": lambda folder: callable(board(folder)._val_writer.flush),
    "file_utils": lambda _: keras_internals.files.is_remote_path("gs://bucket"),
    "_monitor": lambda _: keras_internals.monitored_by(KerasPruningCallback(None, "a")) == "a",
    "TensorBoard's summary": lambda folder: board(folder).summary.experimental.write_raw_pb,
    "_get_file_writer": file_writer,
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", CONTRACTS)
def test_contract(name, tmp_path):
    assert CONTRACTS[name](tmp_path), f"Keras no longer keeps {name} as keras_internals expects"


@pytest.mark.any_backend
def test_every_private_name_has_a_contract():
    nodes = list(ast.walk(ast.parse(Path(keras_internals.__file__).read_text("utf-8"))))
    foreign = (n for n in nodes if getattr(getattr(n, "value", None), "id", None) != "self")
    words = {getattr(n, field, None) for n in foreign for field in ("attr", "arg", "value")}
    private = {w for w in words if isinstance(w, str) and w[1:2].isalpha() and w.startswith("_")}
    imports = [n for n in nodes if isinstance(n, ast.ImportFrom) and "keras.src" in n.module]
    assert len(private) > 10
    assert private | {alias.name for n in imports for alias in n.names} <= set(CONTRACTS)
