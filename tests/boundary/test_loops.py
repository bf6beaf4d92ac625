"""What a CPU can show of the paths that an accelerator takes."""

import gc
import weakref

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_dbc import DBCCallback, local_dbc
from keras_dbc.backends import runtime_for
from keras_dbc.boundary import loops
from keras_dbc.models import engine
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.errors import DivergedError, is_out_of_memory
from tests.helpers import (
    BACKEND,
    SMALL,
    Spy,
    assert_same_boundary,
    blobs,
    curved,
    frozen,
    measured_in_fit,
    only_on,
    trainable,
)

X, Y = blobs(n_classes=3)


def tagger():
    model = frozen(curved(n_classes=3), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(X, tags := np.column_stack([Y == 0, Y > 0, Y < 2]), verbose=0)
    w = np.linalg.lstsq(np.column_stack([np.tanh(X / 4), np.ones(len(X))]), tags - 0.5)[0]
    model.layers[-1].set_weights([w[:-1], w[-1]])
    return model, X, tags.astype("float32")


def reader():
    """Its points are embeddings, beside the ids that give the padding mask."""
    keras.utils.set_random_seed(0)
    ids = np.random.default_rng(0).integers(1, 9, (120, 5)) + 8 * (Y[:, None] > 0)
    ids[::2, 3:] = 0
    stack = [layers.Embedding(17, 4, mask_zero=True), layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input((5,), dtype="int32"), *stack, layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(ids, Y > 0, epochs=3, verbose=0)
    return model, ids, Y > 0


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: (curved(n_classes=3), X, Y), {}),
        slow(lambda: (curved(n_classes=3), X, Y), {"method": "bisection", "layer": "hidden"}),
        slow(tagger, {}),
        slow(reader, {}),
    ],
)
def test_the_device_finds_the_hosts_crossings(make, options, as_on_a_gpu, budget, monkeypatch):
    case, options = make(), {**options, "n_pairs": 31, "n_neighbors": 4}
    twin = local_dbc(*case, **options)
    as_on_a_gpu()
    monkeypatch.delattr(loops, "on_host")
    # Slots are refilled, and the last queue is part empty.
    budget(slots=lambda _: 16, queue=lambda *_: 70)
    result = local_dbc(*case, **options)
    assert_same_boundary(result, twin, atol=1e-4)
    assert result.bend == pytest.approx(twin.bend, abs=1e-5)


@pytest.mark.slow
def test_nan_between_the_rows_ends_the_search(as_on_a_gpu):
    class NanInTheGap(layers.Layer):
        def call(self, z):
            return ops.where(ops.abs(z[:, :1] - z[:, 1:]) < 0.1, np.nan, z)

    as_on_a_gpu()
    with pytest.raises(DivergedError):
        local_dbc(curved(after=[NanInTheGap()]), *blobs(), **SMALL)


@pytest.mark.slow
def test_slots_shrink_when_memory_runs_out(as_on_a_gpu):
    twin, spy = local_dbc(curved(), *blobs(), **SMALL), Spy(limit=64)
    as_on_a_gpu()
    assert_same_boundary(local_dbc(curved(between=[spy]), *blobs(), **SMALL), twin)
    assert max(filter(None, spy.calls)) > 64


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes", True),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", True),
        ("Failed copying input tensor in order to run Cast: Dst tensor is not initialized.", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate(handle)", True),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_out_of_memory_is_told_from_other_errors(message, expected):
    assert is_out_of_memory(RuntimeError(message)) is expected


@pytest.mark.slow
def test_no_large_table_stays_on_the_device_while_the_model_trains(
    as_on_a_gpu, monkeypatch, budget
):
    as_on_a_gpu()
    budget(resident=1000)
    placed, alive, place = [], [], engine.Engine.place

    def watched(self, table):
        tensors = place(self, [np.array(leaf) for leaf in table])
        assert all(map(ops.is_tensor, tensors))
        placed.extend(map(weakref.ref, tensors))
        return tensors

    def count(*_):
        gc.collect()
        alive.append(sum(tensor() is not None for tensor in placed))

    monkeypatch.setattr(engine.Engine, "place", watched)
    callbacks = [DBCCallback(**SMALL), keras.callbacks.LambdaCallback(on_epoch_begin=count)]
    frozen(curved()).fit(*blobs(), epochs=3, callbacks=callbacks, verbose=0)
    assert placed
    assert alive == [0, 0, 0]


@only_on("tensorflow")
@pytest.mark.slow
def test_tensorflows_loop_has_no_int32_that_a_gpu_would_copy(as_on_a_gpu, monkeypatch):
    """A GPU keeps int32 tensors on the host. Shapes and axes belong there, and data does not."""
    import tensorflow as tf

    bodies, step = [], loops.step
    as_on_a_gpu()
    monkeypatch.setattr(
        loops, "step", lambda *a: bodies.append(tf.compat.v1.get_default_graph()) or step(*a)
    )
    local_dbc(curved(n_classes=3), X, Y, **SMALL)
    (body,) = bodies
    made = [t for op in body.get_operations() if op.type != "Const" for t in op.outputs]
    per_slot = {t.dtype.name for t in made if t.shape.rank and t.shape[0] == BUDGET.slots(1)}
    assert per_slot == {"bool", "float32", "int64"}


@only_on("tensorflow")
@pytest.mark.slow
def test_xla_is_tried_whatever_fit_uses_and_dropped_if_a_layer_rejects_it(as_on_a_gpu):
    import tensorflow as tf
    from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

    class ThroughText(Spy):
        def call(self, x):
            self.note(GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()))
            return tf.strings.to_number(tf.strings.as_string(x, precision=8))

    twin, layer = local_dbc(curved(), *blobs(), **SMALL), ThroughText()
    as_on_a_gpu()
    assert_same_boundary(
        measured_in_fit(frozen(curved(between=[layer]), jit_compile=False), *blobs()), twin
    )
    assert any(layer.calls)


@only_on("torch")
@pytest.mark.parametrize("has_backbone", [False, True])
def test_torch_waits_for_the_device_once_a_step(as_on_a_gpu, monkeypatch, has_backbone):
    """It waits to read a value, to copy a constant over, and to learn a shape from the data."""
    from torch.utils._python_dispatch import TorchDispatchMode

    events, on_device, step = [], loops.on_device, loops.step
    waits = ("_local_scalar_dense", "is_nonzero", "lift_fresh", "nonzero", "masked_select")

    class Waits(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.__name__.partition(".")[0] in waits:
                events.append("wait")
            return function(*args, **kwargs or {})

    def watched(*arguments):
        with Waits():
            return on_device(*arguments)

    as_on_a_gpu()
    monkeypatch.setattr(loops, "on_device", watched)
    monkeypatch.setattr(loops, "step", lambda *a: events.append("step") or step(*a))
    model = curved(single=True, activation="sigmoid")
    model.get_layer("hidden").trainable = not has_backbone
    local_dbc(model, *blobs(), **SMALL, layer="auto", method="bisection")
    # The sets' first segments are one search, and the others a second.
    assert events == ["wait", *["step", "wait"] * 8] * 2


def precision_setting():
    if BACKEND == "tensorflow":
        import tensorflow as tf

        return not tf.config.experimental.tensor_float_32_execution_enabled()
    if BACKEND == "jax":
        import jax

        return jax.config.jax_default_matmul_precision == "highest"
    import torch

    cudnn = torch.backends.cudnn
    return cudnn.rnn.fp32_precision == "ieee" if hasattr(cudnn, "conv") else not cudnn.allow_tf32


def test_tf32_is_off_while_measuring_and_only_then():
    spy, seen = Spy(), []
    model = curved(between=[spy])
    spy.note = lambda _: seen.append(precision_setting())
    local_dbc(model, *blobs(), **SMALL)
    assert seen
    assert all(seen)
    assert not precision_setting()


@only_on("torch")
def test_torchs_two_interfaces_to_tf32_both_keep_working(monkeypatch):
    from torch import backends

    if not hasattr(backends.cudnn, "conv"):
        pytest.skip("this torch has one")
    with monkeypatch.context() as patch:  # After any `torch.export`, cuDNN's no longer follows.
        patch.setattr(backends, "fp32_precision", "ieee")
        usual = backends.cudnn.conv.fp32_precision
    spy = Spy()
    spy.note = lambda _: backends.cudnn.allow_tf32  # which raises where the two disagree
    assert_same_boundary(
        local_dbc(curved(between=[spy]), *blobs(), **SMALL), local_dbc(curved(), *blobs(), **SMALL)
    )
    monkeypatch.setattr(backends, "fp32_precision", "tf32")
    local_dbc(curved(), *blobs(), **SMALL)
    assert backends.cuda.matmul.fp32_precision == "tf32"
    backends.fp32_precision = "ieee"
    assert backends.cuda.matmul.fp32_precision == "ieee"
    assert backends.cudnn.conv.fp32_precision == usual


@only_on("tensorflow")
def test_a_tpu_counts_as_an_accelerator(monkeypatch):
    import tensorflow as tf

    runtime = runtime_for(curved())
    assert not runtime.on_accelerator
    monkeypatch.setattr(
        tf.config, "list_logical_devices", lambda: [tf.config.LogicalDevice("/TPU:0", "TPU")]
    )
    assert runtime.on_accelerator


@only_on("jax")
@pytest.mark.filterwarnings("ignore:The DBC measurement failed")
@pytest.mark.parametrize("fails", [False, True])
def test_nothing_large_stays_on_the_device(as_on_a_gpu, monkeypatch, budget, fails):
    import jax

    budget(resident=1000)

    def count(*_):
        gc.collect()
        # Reading an array on the CPU leaves a second one on the same buffer.
        buffers = {array.unsafe_buffer_pointer(): array.nbytes for array in jax.live_arrays()}
        held.append(sum(buffers.values()))

    held, wide = [], [keras.layers.Dense(2000), keras.layers.Dense(6)]
    model, counter = trainable(extra=[wide.pop, wide.pop]), keras.callbacks.LambdaCallback(count)
    as_on_a_gpu()
    if fails:
        monkeypatch.setattr(loops.Solver, "solve", lambda *_: 1 / 0)
    for callbacks in ([], [DBCCallback(**SMALL)]):
        model.fit(*blobs(), epochs=2, callbacks=[*callbacks, counter], verbose=0)
    assert held[3] - held[1] < 4 * 2000  # one row's activations
