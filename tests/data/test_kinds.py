"""Guessing each feature's kind, `stand_ins=`, and data for which no stand-in exists."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, assess
from tests.helpers import NoEpoch, blobs, drawn, frozen, linear, mlp, stopped

BLENDED, BORROWED, SHIFTED = "blended neighbours", "neighbours' categories", "shifted photos"


@pytest.mark.slow
@pytest.mark.any_backend
def test_a_wide_one_hot_table_is_blended_and_stopped_in_time():
    rng = np.random.default_rng(0)
    y, ids = rng.integers(2, size=3000), rng.integers(30, size=(3000, 20))
    ids = np.where(rng.random(ids.shape) < 0.35, ids // 2 * 2 + y[:, None], ids)
    x, given = np.eye(30, dtype="f")[ids].reshape(3000, -1), y ^ (rng.random(3000) < 0.2)
    assert drawn(x, given)[0].names == (BLENDED,)
    model = mlp(600, units=(64,), rate=0.003)
    run = stopped(model, x[:1000], given[:1000], (x[1000:], y[1000:]), epochs=20)
    assert run.lost < 0.04 < 0.08 < run.lost_at_last


def photos_and_table():
    table, y = blobs()
    photos = np.random.default_rng(0).random((120, 8, 8, 3), "float32")
    inputs = {"photo": keras.Input((8, 8, 3), name="photo"), "table": keras.Input((6,))}
    scaled = layers.Rescaling(2)(inputs["photo"])
    ignored = layers.Dense(2, kernel_initializer="zeros")(layers.Flatten()(scaled))
    model = keras.Model(inputs, ignored + linear()(inputs["table"]))
    return frozen(model), {"photo": photos, "table": table}, y


@pytest.mark.parametrize(
    ("stand_ins", "names"),
    [
        (None, {SHIFTED, BLENDED}),
        (BLENDED, {BLENDED}),
        ({"photo": BLENDED}, {BLENDED}),
        ({"table": BORROWED}, {SHIFTED, BORROWED}),
    ],
)
@pytest.mark.any_backend
@pytest.mark.no_folds
def test_stand_ins_overrides_the_guess_wherever_risk_is_measured(stand_ins, names):
    model, x, y = photos_and_table()
    callback = DBCCallback(n_pairs=0, stand_ins=stand_ins)
    model.fit(x, y, callbacks=[callback], verbose=0)
    results = callback.results[0], assess(model, x, y, stand_ins=stand_ins)
    assert [set(result.stand_ins) for result in results] == [names] * 2


@pytest.mark.parametrize(
    ("stand_ins", "message"),
    [
        ("blends", "blended neighbours"),
        ("augmented rows", "made by `augment`"),
        ({"image": BLENDED}, "names the input 'image'.*'photo'"),
        ({"table": SHIFTED}, r"cannot be made from numbers of shape \(None, 6\)"),
    ],
)
@pytest.mark.any_backend
def test_bad_stand_ins_are_refused_before_training(stand_ins, message):
    model, x, y = photos_and_table()
    with pytest.raises(ValueError, match=message):
        model.fit(x, y, callbacks=[DBCCallback(stand_ins=stand_ins), NoEpoch()], verbose=0)


@pytest.mark.any_backend
def test_an_input_that_gives_the_label_away_means_that_it_cannot_tell():
    (x, y), callback = blobs(n_classes=3), DBCCallback(n_pairs=0)
    rows, label = keras.Input((6,)), keras.Input((3,))
    model = keras.Model([rows, label], linear(n_classes=3)(rows) - label)  # a margin, as in CosFace
    with pytest.warns(DBCWarning, match="an input gives the label away"):
        frozen(model).fit([x, np.eye(3)[y]], y, callbacks=[callback], verbose=0)
    assert callback.report().status == "cannot tell"
    assert drawn(np.c_[x, np.ones(120), y == 0], y)[0].warning is None


class GraphNetwork(keras.Model):
    """Classifies every node. Its input says only which of them to return."""

    def __init__(self, nodes):
        super().__init__()
        self.nodes, self.head = ops.convert_to_tensor(nodes), layers.Dense(2, "softmax")

    def call(self, ids):
        return ops.take(self.head(self.nodes), ops.cast(ids, "int32"), axis=0)


@pytest.mark.no_folds
def test_a_graph_network_on_node_ids_trains_on_and_it_cannot_tell():
    nodes, y = blobs(200)
    order = np.random.default_rng(0).permutation(200)
    model, callback, stopper = GraphNetwork(nodes[order]), DBCCallback(), DBCEarlyStopping()
    model.compile(keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy")
    with pytest.warns(DBCWarning) as caught:
        model.fit(np.arange(200), y[order], epochs=3, callbacks=[callback, stopper], verbose=0)
    assert any("cannot tell" in str(warning.message) for warning in caught)
    assert (callback.report().status, stopper.best_epoch) == ("cannot tell", 2)
