"""Risk's value, and what must not change it."""

import keras
import numpy as np
import pytest
from keras import layers
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import NearestNeighbors

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, assess, compare, data
from keras_dbc.data.profile import DataProfile
from keras_dbc.risk.stand_ins.choice import draw_stand_ins
from keras_dbc.utils import failures
from tests.helpers import (
    NO_SCORE,
    SMALL,
    assert_same_boundary,
    assert_trains_the_same,
    blobs,
    curved,
    dbc_and_risk,
    frozen,
    linear,
    measured_in_fit,
    mlp,
    nearest_centre,
    stopped,
    trainable,
)

X, Y = blobs()
W, B = nearest_centre(single=True)


def biased():
    model = linear(single=True)
    model.set_weights([W, B + 7])
    return model


def test_risk_matches_its_definition_with_uneven_classes():
    x, y = blobs(4000)
    x, y = (part[(y == 0) | (np.arange(4000) < 400)] for part in (x, y))
    stand_ins = draw_stand_ins(DataProfile(data.load(x, y), [False], 0))
    (points,), labels = stand_ins.make(np.arange(4096)), y[stand_ins.rows]
    rows, refereed = stand_ins.rows[:1024], stand_ins.opinion.answers[:, 0]
    there, here = ((p @ W + B + 7)[:, 0] for p in (points, x[rows]))
    says_one = expit(8 / np.median(np.abs(here)) * there)
    errors = 0.4 * np.abs(says_one - labels) + 0.6 * np.abs(says_one - refereed)
    expected = sum(np.mean(y == c) * errors[labels == c].mean() for c in (0, 1))
    result = dbc_and_risk(biased(), x, y, **SMALL)
    assert (labels != refereed).any()
    assert 0.05 < result.risk == pytest.approx(expected, abs=1e-5)
    assert 0.01 < result.risk_fit == pytest.approx(1 - balanced_accuracy_score(y[rows], here > 0))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_shifting_and_scaling_features_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    scale, shift = 10 ** rng.uniform(-3, 4, 6), 10 ** rng.uniform(0, 2, 6)
    undo = layers.Normalization(mean=scale * shift, variance=scale**2)
    moved = keras.Sequential([keras.Input((6,)), undo, biased()])
    expected = dbc_and_risk(biased(), X, Y, **SMALL).risk
    assert dbc_and_risk(moved, scale * (X + shift), Y, **SMALL).risk == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.any_backend
def test_one_extreme_row_changes_no_other(seed):
    rng, (x, y) = np.random.default_rng(seed), blobs(400)
    extreme = x[:1].copy()
    extreme[0, rng.integers(6)] = rng.choice([-1, 1]) * 999_999_999
    result = dbc_and_risk(
        curved(), np.r_[x, extreme], np.r_[y, rng.integers(2)], n_pairs=30, n_neighbors=4
    )
    assert result.risk == pytest.approx(dbc_and_risk(curved(), x, y, **SMALL).risk, abs=0.005)
    for rows in result.neighbors[result.neighbors[:, 0] < 400]:
        members = np.flatnonzero(y == y[rows[0]])
        near = NearestNeighbors(n_neighbors=5).fit(x[members]).kneighbors(x[rows[:1]])[1][0]
        np.testing.assert_array_equal(rows, members[near])
    assert np.isfinite(result.scores).mean() > 0.8


@pytest.mark.filterwarnings("ignore:Training accuracies", "ignore:.*DBC is NaN")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.any_backend
def test_repeated_rows_keep_their_majority(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=(3000, 6)).astype("float32")
    y = (x[:, :3].sum(1) > 1) ^ (rng.random(3000) < 0.1)
    models = {sign: linear(single=True, activation="sigmoid") for sign in (-1, 1)}
    for sign, model in models.items():
        model.set_weights([sign * np.array([[4.0]] * 3 + [[0]] * 3), sign * np.array([-6.0])])
    with pytest.warns(DBCWarning, match="Cannot tell which model is best"):
        found = compare(models, x, y, n_pairs=8)
    assert found.training_accuracy[1] == pytest.approx(np.mean((x[:, :3].sum(1) > 1) == y))
    assert assess(models[1], x, y).risk < 0.45 < 0.55 < assess(models[-1], x, y).risk


WEIGHTS = {0: 1.0, 1: 7.0}


@pytest.mark.any_backend
@pytest.mark.parametrize("way", ["class_weight", "sample_weight", "stream", "weighted stream"])
@pytest.mark.no_folds
def test_weights_count_as_repeated_rows_do(way):
    (x, y), weights = blobs(200), np.where(np.arange(200) % 2, 7.0, 1.0)
    x[:60] = x[:60][::-1]  # so that a wrong choice of weights shows
    repeats = np.repeat(np.arange(200), weights.astype(int))
    parts = (x, y, weights) if way == "weighted stream" else (x, y)
    batches = Batches([tuple(part[i : i + 50] for part in parts) for i in range(0, 200, 50)])
    given = {
        "class_weight": {"x": x, "y": y, "class_weight": WEIGHTS},
        "sample_weight": {"x": x, "y": y, "sample_weight": 3 * weights},
        "stream": {"x": batches, "class_weight": WEIGHTS},
        "weighted stream": {"x": batches},
    }[way]
    risk = measured_in_fit(frozen(biased(), "hinge"), callback=DBCCallback(n_pairs=0), **given).risk
    assert risk == pytest.approx(
        dbc_and_risk(biased(), x[repeats], y[repeats], **SMALL).risk, abs=1e-5
    )
    assert abs(risk - dbc_and_risk(biased(), x, y, **SMALL).risk) > 0.02


class Batches(keras.utils.PyDataset):
    def __init__(self, batches):
        super().__init__()
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]


@pytest.mark.slow
@pytest.mark.any_backend
def test_with_class_weights_it_keeps_the_balanced_accuracy():
    rng, y = np.random.default_rng(0), np.r_[np.arange(1500) < 50, np.arange(2000) % 2]
    x = rng.normal(size=(3500, 16)) + (y[:, None] - 0.5) * (np.arange(16) < 4)
    weights = {0: 1500 / 2900, 1: 15.0}
    run = stopped(mlp(16), x[:1500], y[:1500], (x[1500:], y[1500:]), class_weight=weights)
    assert run.lost < 0.07 < 0.1 < run.lost_at_last


@pytest.mark.any_backend
def test_a_few_stray_labels_do_not_hide_that_a_model_has_learned():
    (x, y), callback = blobs(1500), DBCCallback(n_pairs=0)
    y[:8] = 2 + np.arange(8)
    trainable(n_classes=10).fit(x, y, epochs=2, callbacks=[callback], verbose=0)
    assert callback.report().status == "improving"


@pytest.mark.no_folds
def test_one_extreme_cell_does_not_disable_the_stopper():
    x = X.copy()
    x[3, 0] = 999_999
    callback, stopper = DBCCallback(**SMALL), DBCEarlyStopping(verbose=0)
    frozen(linear()).fit(x, Y, callbacks=[callback, stopper], verbose=0)
    assert callback.results[-1].risk_fit < 0.05
    assert stopper.best_epoch == 0


@pytest.mark.filterwarnings(NO_SCORE)
@pytest.mark.slow
@pytest.mark.any_backend
@pytest.mark.parametrize("shuffle", [False, True])
def test_on_token_ids_it_stops_before_wrong_labels_are_memorised(shuffle):
    rng, truth = np.random.default_rng(0), np.arange(1400) % 2
    x = np.hstack(
        [rng.integers(1, 7, (1400, 6)) + 4 * truth[:, None], rng.integers(20, 1500, (1400, 10))]
    )
    y = np.where(rng.random(400) < 0.3, 1 - truth[:400], truth[:400])
    keras.utils.set_random_seed(0)
    stack = [layers.Embedding(1500, 8), layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((16,), dtype="int32"), *stack])
    model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=["accuracy"])
    callback, stopper = DBCCallback(**SMALL), DBCEarlyStopping(verbose=0)
    options = {"validation_data": (x[400:], truth[400:]), "validation_batch_size": 1000}
    history = model.fit(
        x[:400], y, epochs=12, shuffle=shuffle, callbacks=[callback, stopper], verbose=0, **options
    )
    test = history.history["val_accuracy"]
    assert test[stopper.best_epoch] > max(test) - 0.05 > test[-1]
    assert callback.report().status == "overfitting"


@pytest.mark.filterwarnings(NO_SCORE)
@pytest.mark.any_backend
@pytest.mark.no_folds
def test_where_no_stand_in_can_see_it_says_so_twice_and_keeps_the_last_epoch():
    x = np.random.default_rng(0).normal(size=(200, 2000)).astype("float32")
    x[:, 0] /= 100
    model = keras.Sequential([keras.Input((2000,)), layers.Dense(2, use_bias=False)])
    model.set_weights([np.outer(np.eye(2000)[0], [-1, 1])])
    callback, stopper = DBCCallback(**SMALL), DBCEarlyStopping()
    with pytest.warns(DBCWarning, match="cannot be told from the rows near it.* cannot tell"):
        frozen(model).fit(x, x[:, 0] > 0, epochs=4, callbacks=[callback, stopper], verbose=0)
    assert not callback.results[0].risk_applies
    assert (callback.report().status, stopper.best_epoch) == ("cannot tell", 3)
    assert "Kept epoch 4 (cannot tell)" in stopper.reason


@pytest.mark.no_folds
def test_augment_makes_the_stand_ins():
    result = measured_in_fit(
        frozen(linear(single=True), "hinge"),
        X,
        Y,
        callback=DBCCallback(**SMALL, augment=lambda x: x / 2),
    )
    here, there = ((p @ W + B)[:, 0] for p in (X, X / 2))
    assert result.stand_ins == ("augmented rows",)
    assert result.risk == pytest.approx(
        expit(8 / np.median(np.abs(here)) * there * (1 - 2 * Y)).mean(), abs=2e-3
    )
    assert_same_boundary(result, dbc_and_risk(linear(single=True), X, Y, **SMALL))


@pytest.mark.slow
def test_the_models_own_random_layers_as_augment_leave_training_alone():
    callback, noise = DBCCallback(**SMALL, augment=lambda x: noise[-1](x, training=True)), []

    def make():
        noise.append(layers.GaussianNoise(1.0))
        model = keras.Sequential([keras.Input((6,)), noise[-1], trainable()])
        model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
        return model

    assert np.isfinite(assert_trains_the_same(make, blobs, callback).risk)


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        (lambda x: x, "unchanged"),
        (lambda x: x[:, :3], "in the same shape"),
        (lambda x, y: x, "without labels"),
    ],
)
@pytest.mark.any_backend
def test_a_bad_augment_is_refused(augment, message, monkeypatch):
    monkeypatch.setattr(failures, "STRICT", False)  # A wrong signature raises in our own frame.
    with pytest.raises(ValueError, match=message):
        frozen(linear()).fit(X, Y, callbacks=[DBCCallback(**SMALL, augment=augment)], verbose=0)
