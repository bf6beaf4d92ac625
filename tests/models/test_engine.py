"""The engine's promises about cost, counted rather than timed."""

import keras
import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCWarning, local_dbc
from keras_dbc.models import engine, tables
from keras_dbc.models.options import Options
from tests.helpers import (
    SMALL,
    Spy,
    assert_same_boundary,
    assert_twins,
    blobs,
    curved,
    dbc_and_risk,
    frozen,
    only_on,
)


@only_on("tensorflow", "jax")
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.slow
def test_nothing_is_traced_after_the_first_epoch(streamed, budget):
    if streamed:
        budget(table=1500)
    spy, counts = Spy(), []
    model = curved(between=[spy])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.predict = model.predict_on_batch = None
    count = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: counts.append(len(spy.calls)))
    history = model.fit(*blobs(), epochs=4, callbacks=[DBCCallback(**SMALL), count], verbose=0)
    assert np.isfinite(history.history["dbc"]).all()
    assert len(set(counts)) == 1


@pytest.mark.slow
@pytest.mark.any_backend
def test_interpolation_needs_fewer_passes_and_invalid_sets_need_none(budget):
    budget(slots=lambda _: 4, call_rows=lambda *_: 4)  # so that little is padding
    x, y = blobs()

    def rows_evaluated(y, **options):
        spy = Spy()
        model = frozen(curved(between=[spy]), run_eagerly=True)
        result = local_dbc(model, x, y, n_pairs=12, **options)
        return sum(filter(None, spy.calls)), result

    with pytest.warns(DBCWarning, match="none of the"):
        fixed, _ = rows_evaluated(1 - y)
    (fast, result), (plain, reference) = rows_evaluated(y), rows_evaluated(y, method="bisection")
    starts = np.broadcast_to(result.anchors[:, None], result.neighbors.shape)
    n_segments = 12 + len(set(zip(starts.flat, result.neighbors.flat, strict=True)))
    assert 7.9 <= (plain - fixed) / n_segments < 8.5  # 8, but the two have other sets' ends
    assert 1 <= (fast - fixed) / n_segments < 4.5
    assert_same_boundary(result, reference)


def test_blocks_and_short_queues_change_nothing(budget):
    model, options = curved(n_classes=3), {"n_pairs": 31, "n_neighbors": 4}
    twin = dbc_and_risk(model, *blobs(n_classes=3), **options)
    budget(table=2500, queue=lambda *_: 13)
    result = dbc_and_risk(model, *blobs(n_classes=3), **options)
    assert_twins(result, twin, atol=1e-4)
    assert result.bend == pytest.approx(twin.bend, abs=1e-5)


def test_chunks_shrink_when_memory_runs_out():
    spy = Spy(limit=64)
    result = dbc_and_risk(frozen(curved(between=[spy]), run_eagerly=True), *blobs(), **SMALL)
    assert max(filter(None, spy.calls)) > 64
    assert_twins(result, dbc_and_risk(curved(), *blobs(), **SMALL))


@only_on("tensorflow", "torch")
def test_a_short_chunk_is_hardly_padded():
    spy = Spy()
    model = frozen(curved(between=[spy]), run_eagerly=True)
    meter = engine.Engine(Options().features(model, *blobs()).classifier)
    for n_rows in (1, 7, 100, 1000):
        assert len(meter.logits_of([np.ones((n_rows, 6), "float32")])) == n_rows
        assert n_rows <= spy.calls[-1] < 1.25 * n_rows


def test_rows_are_read_once(monkeypatch):
    read, inputs = [], tables.Tables._read_block
    monkeypatch.setattr(tables.Tables, "_read_block", lambda *a: read.append(1) or inputs(*a))
    frozen(curved()).fit(*blobs(), epochs=3, callbacks=[DBCCallback(**SMALL)], verbose=0)
    assert len(read) == 2  # the sets' rows, and the stand-ins
