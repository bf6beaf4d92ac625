"""The one loop over chunks."""

import keras
import numpy as np
import pytest

from keras_dbc import local_dbc
from keras_dbc.engine.engine import Engine
from keras_dbc.utils.budget import Chunks, in_steps
from tests.helpers import SMALL, Spy, assert_twins, blobs, curved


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

    assert_twins(*(local_dbc(model(n), *blobs(), **SMALL, layer="auto") for n in (12, None)))


def test_tables_shrink_when_memory_runs_out(monkeypatch):
    twin, points, sizes = local_dbc(curved(), *blobs(), **SMALL), Engine.points, []

    def limited(engine, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > 40:
            raise MemoryError
        return points(engine, inputs)

    monkeypatch.setattr(Engine, "points", limited)
    assert_twins(local_dbc(curved(), *blobs(), **SMALL), twin, atol=1e-5)
    assert max(sizes) > 4096
