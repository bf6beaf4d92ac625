"""Compilations and transfers, counted on a CPU that takes an accelerator's paths."""

import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback
from keras_dbc.backends import checksums
from keras_dbc.backends.programs import PROGRAMS
from keras_dbc.models.engine import Engine
from keras_dbc.models.options import Options
from tests.helpers import SMALL, Spy, assert_twins, blobs, curved, dbc_and_risk, frozen, only_on


def with_backbone(*backbone):
    scaling = keras.initializers.Identity(0.9)
    stack = [*backbone, layers.Dense(6, kernel_initializer=scaling, trainable=False), curved()]
    return frozen(keras.Sequential([keras.Input((6,)), *stack]))


@only_on("tensorflow", "jax")
@pytest.mark.parametrize("on_a_gpu", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_architecture_is_compiled_once_and_each_model_keeps_its_weights(as_on_a_gpu, on_a_gpu):
    if on_a_gpu:
        as_on_a_gpu()
    second = curved()
    second.set_weights([*second.get_weights()[:3], second.get_weights()[3] + [1, 0]])
    PROGRAMS.clear()
    before = dbc_and_risk(curved(), *blobs(), **SMALL)
    n_programs = len(PROGRAMS)
    after = dbc_and_risk(second, *blobs(), **SMALL)
    assert len(PROGRAMS) == n_programs > 0
    assert np.nanmean(abs(after.crossings - before.crossings)) > 0.005
    second.run_eagerly = True
    assert_twins(after, dbc_and_risk(second, *blobs(), **SMALL))


@only_on("tensorflow")
def test_graphs_that_differ_in_a_constant_or_an_order_share_nothing():
    import tensorflow as tf

    from keras_dbc.backends.tensorflow_programs import Program

    functions = {
        -1: lambda a, b: [a - b],
        1: lambda a, b: [b - a],
        4: lambda a, b: [2 * a],
        6: lambda a, b: [3 * a],
    }
    for expected, function in functions.items():
        program = Program(function, [tf.TensorSpec(())] * 2)
        assert program(tf.constant(2.0), tf.constant(3.0))[0] == expected


@only_on("tensorflow")
def test_equal_loops_share_a_program_and_others_do_not():
    import tensorflow as tf

    from keras_dbc.backends.tensorflow_programs import Program

    def first_power_over_ten(base):
        def loop(start):
            return tf.while_loop(lambda value: value < 10, lambda value: [base * value], [start])

        return Program(loop, [tf.TensorSpec(())])(tf.constant(1.0))[0]

    PROGRAMS.clear()
    assert [first_power_over_ten(base) for base in (2, 3) * 8] == [16, 27] * 8
    assert len(PROGRAMS) == 2


@only_on("jax")
def test_set_up_compiles_a_few_times_however_many_shapes_the_model_has(monkeypatch):
    from jax._src import compiler

    stack = [layers.Dense(31 + width, "gelu") for width in range(12)]
    body = keras.Sequential([keras.Input((6,)), *stack, layers.BatchNormalization()])
    model = keras.Sequential([keras.Input((6,)), body, layers.Dense(2, "softmax")])
    calls = []
    compile_ = compiler.compile_or_get_cached
    monkeypatch.setattr(
        compiler, "compile_or_get_cached", lambda *a, **k: calls.append(1) or compile_(*a, **k)
    )
    Options().features(model, *blobs())
    assert 0 < len(calls) <= 6


def test_a_backbone_is_compiled_and_takes_large_batches(as_on_a_gpu):
    twin = dbc_and_risk(with_backbone(), *blobs(1000), **SMALL, layer="auto")
    as_on_a_gpu()
    spy = Spy()
    result = dbc_and_risk(with_backbone(spy), *blobs(1000), **SMALL, layer="auto")
    assert_twins(result, twin)
    large = [size for size in spy.calls if size and size > 7]
    assert large == [256] * (4 if keras.backend.backend() == "torch" else 1)


def test_a_pass_takes_a_call_or_two(as_on_a_gpu):
    as_on_a_gpu()
    spy = Spy()
    stack = [spy, layers.Dense(8000), layers.Dense(2)]
    model = frozen(keras.Sequential([keras.Input((6,)), *stack]), run_eagerly=True)
    engine = Engine(Options().features(model, *blobs()).classifier, n_rows=3000)
    spy.calls.clear()
    engine.logits_of([np.ones((3000, 6), "float32")])
    assert 1 <= len(spy.calls) <= 2


def test_later_epochs_move_neither_frozen_weights_nor_stand_ins(as_on_a_gpu, monkeypatch):
    as_on_a_gpu()
    model = with_backbone()
    moved = []
    place = Engine.place
    checksum = checksums.checksum

    def uploading(engine, table):
        moved.extend(leaf.shape for leaf in table if isinstance(leaf, np.ndarray))
        return place(engine, table)

    def downloading(values):
        moved.extend(value.shape for value in values if isinstance(value, keras.Variable))
        return checksum(values)

    monkeypatch.setattr(Engine, "place", uploading)
    monkeypatch.setattr(checksums, "checksum", downloading)
    counts = []
    count = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: counts.append(len(moved)))
    model.fit(*blobs(), epochs=3, callbacks=[DBCCallback(n_pairs=0), count], verbose=0)
    assert (6, 6) in moved
    assert len(set(counts)) == 1


def test_a_change_in_frozen_weights_is_seen_on_the_device(as_on_a_gpu):
    from keras_dbc.backends import runtime_for

    as_on_a_gpu()
    model = curved()
    present = checksums.Checksum(runtime_for(model), model.weights)
    before = present()
    model.weights[1].assign(model.weights[1] + 1e-3)
    assert before != present() == checksums.checksum(model.weights)


@pytest.mark.slow
@only_on("torch")
def test_the_device_benchmark_needs_neither_tensorboard_nor_tensorflow():
    program = """
import sys
sys.modules["tensorboard"] = sys.modules["tensorflow"] = None
import benchmarks.device.run
from benchmarks.device import cases, fits
from benchmarks.speed.networks import small_cnn
case = cases.Case(small_cnn, 200, 1, 100, 0, 0)
print(fits.costs(case, *cases.images(200, (28, 28, 1)))[1])
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "3 folds:" in printed.stdout, printed.stderr
    assert "DBCCallback:" not in printed.stdout
    assert "measurement failed" not in printed.stderr
