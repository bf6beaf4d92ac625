"""The one loop over chunks, and sizes that follow a model's cost."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, assess
from keras_dbc.models.engine import Engine
from keras_dbc.models.options import Options
from keras_dbc.risk.preparing import prepare_risk
from keras_dbc.utils.budget import BUDGET, Chunks, Cost, in_steps
from tests.helpers import NO_SCORE, SMALL, Spy, assert_twins, blobs, curved, dbc_and_risk, frozen


@pytest.mark.any_backend
@pytest.mark.parametrize("seed", range(10))
def test_chunks_cover_every_row_once_wherever_memory_runs_out(seed):
    n, size, room = np.random.default_rng(seed).integers(1, 200, 3)

    def work(part):
        if part.stop - part.start > room:
            raise MemoryError
        return range(n)[part]

    chunks = Chunks(size)
    assert [row for rows in chunks.map(work, n) for row in rows] == list(range(n))
    assert chunks.size == size or room // 2 <= chunks.size <= room


@pytest.mark.any_backend
@pytest.mark.parametrize(("error", "n_tries"), [(MemoryError, 4), (KeyError, 1)])
def test_other_errors_and_a_single_row_that_does_not_fit_are_raised(error, n_tries):
    tries = []

    def work(part):
        tries.append(part)
        raise error

    with pytest.raises(error):
        list(in_steps(work, 100, width=2, allowance=128))
    assert len(tries) == n_tries


def test_a_frozen_backbone_runs_in_smaller_batches_when_memory_runs_out():
    def model(limit):
        backbone = keras.Sequential(
            [keras.layers.Dense(6, kernel_initializer="identity"), Spy(limit)]
        )
        backbone.trainable = False
        return keras.Sequential([keras.Input((6,)), backbone, curved()])

    assert_twins(*(dbc_and_risk(model(n), *blobs(), **SMALL, layer="auto") for n in (12, None)))


def test_tables_shrink_when_memory_runs_out(monkeypatch):
    twin, points, sizes = dbc_and_risk(curved(), *blobs(), **SMALL), Engine.encode, []

    def limited(engine, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > 40:
            raise MemoryError
        return points(engine, inputs)

    monkeypatch.setattr(Engine, "encode", limited)
    assert_twins(dbc_and_risk(curved(), *blobs(), **SMALL), twin, atol=1e-5)
    assert max(sizes) > 4096


@pytest.mark.parametrize(
    ("shape", "layer", "multiply_adds"),
    [
        ((300,), lambda: layers.Dense(200), 300 * 200),
        ((9, 9, 30), lambda: layers.Conv2D(40, 3, strides=2), 4 * 4 * 3 * 3 * 30 * 40),
        ((10, 30), lambda: layers.LSTM(50), 10 * 4 * (30 + 50) * 50),
        ((10, 90), lambda: layers.EinsumDense("abc,cde->abde", (10, 4, 50)), 10 * 90 * 4 * 50),
    ],
)
def test_a_row_s_arithmetic_is_counted(shape, layer, multiply_adds):
    stack = [layer(), layers.Flatten(), layers.Dense(1, "sigmoid")]
    x, y = blobs(20, d=int(np.prod(shape)))
    model = keras.Sequential([keras.Input(shape), *stack])
    counted = Options().features(model, x.reshape(-1, *shape), y).classifier.work_per_row
    assert counted == pytest.approx(multiply_adds, rel=0.06)


@pytest.mark.any_backend
@pytest.mark.parametrize("n_rows", [5000, 20_000, 500_000])
@pytest.mark.parametrize("n_neighbors", [4, 15])
def test_above_its_floors_a_measurement_takes_at_most_a_tenth_of_an_epoch(n_rows, n_neighbors):
    cost = Cost(epoch=3 * n_rows * 10**8, row=10**8)
    n_sets, every = BUDGET.local_sets(cost, 90, n_neighbors)
    assert n_sets >= 32
    passes = 1.5 * BUDGET.measured_stand_ins(cost, True) + 3.3 * (n_neighbors + 1) * n_sets / every
    assert 0.035 <= passes / (3 * n_rows) <= 0.1


def costly(x):
    """At 4 million multiply-adds a row."""
    wide = [layers.Dense(512), layers.RepeatVector(16), layers.Dense(512)]
    last = [layers.GlobalAveragePooling1D(), layers.Dense(2)]
    return frozen(keras.Sequential([keras.Input(x.shape[1:]), *wide, *last]))


@pytest.mark.filterwarnings("ignore:DBC is NaN", NO_SCORE)
@pytest.mark.no_folds
def test_a_costly_model_is_measured_on_less_during_a_fit():
    x, y = blobs(300)
    x /= x.std(axis=0)
    keras.utils.set_random_seed(0)
    model, callback = costly(x), DBCCallback()
    model.fit(x, y, callbacks=[callback], verbose=0)
    light = DBCCallback()
    frozen(curved()).fit(x, y, callbacks=[light], verbose=0)
    n_sets = len(callback.results[0].scores)
    assert 32 <= n_sets < 64 < 256 == len(light.results[0].scores)
    assert len(dbc_and_risk(model, x, y, n_pairs="auto").scores) == n_sets
    whole = assess(model, x, y).risk
    assert 0 < abs(callback.results[0].risk - whole) < 0.1


@pytest.mark.any_backend
def test_fewer_stand_ins_are_some_of_all_with_their_own_rows_and_labels():
    x, y = blobs(300)
    every = prepare_risk(Options().features(curved(), x, y), Options()).stand_ins
    few, places = every.at_most(256), np.r_[:128, 2048 : 2048 + 128]
    np.testing.assert_array_equal(few.make(np.arange(256)), every.make(places))
    np.testing.assert_array_equal(few.opinion.answers, every.opinion.answers[places])
    np.testing.assert_array_equal(few.points(np.arange(256, 384))[0], x[every.rows[:128]])
