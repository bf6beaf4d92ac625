"""Which epochs have a DBC, and what the report says of its curve."""

import keras
import numpy as np
import pytest
from sklearn.datasets import load_digits

from keras_dbc import DBCCallback, DBCEarlyStopping, local_dbc
from keras_dbc.results.dbc_sentence import dbc_sentence
from keras_dbc.stopping.curves import MetricHistory
from keras_dbc.utils.budget import BUDGET, Cost, SetPlan
from tests.callbacks.test_early_stopping import FAIR, GOOD, POOR, run
from tests.helpers import blobs, linear, trainable

pytestmark = pytest.mark.any_backend


@pytest.mark.no_folds
def test_a_wide_model_on_wrong_labels_has_many_valid_sets_in_every_epoch():
    keras.utils.set_random_seed(0)
    x, y = load_digits(return_X_y=True)
    y[::4] = y[::-4]
    hidden = [keras.layers.Dense(256, "relu"), keras.layers.Dense(256, "relu")]
    model = keras.Sequential([*hidden, keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    callback = DBCCallback()
    model.fit(x, y, epochs=3, verbose=0, callbacks=[callback])
    assert [np.isfinite(result.scores).sum() > 100 for result in callback.results] == [True] * 3
    assert "costly" not in callback.report().dbc_sentence


@pytest.mark.parametrize(("n_rows", "every"), [(60_000, 1), (12_000, 1), (4000, 3), (100, 8)])
def test_sets_are_cut_before_epochs_are_skipped(n_rows, every):
    plan = BUDGET.local_sets(Cost(epoch=3 * n_rows * 10**9, row=10**9), 90, 15)
    assert plan.every == every
    assert plan.n_sets >= 32


@pytest.mark.no_folds
@pytest.mark.parametrize("has_stopper", [False, True])
def test_the_kept_epoch_is_measured_though_it_was_skipped(budget, has_stopper):
    budget(local_sets=lambda *_: SetPlan(40, every=8))
    callback = DBCCallback()
    stoppers = [DBCEarlyStopping(verbose=0)] if has_stopper else []
    _, history = run([FAIR, GOOD, POOR, POOR], callback, *stoppers)
    report = callback.report()
    assert report.best_epoch == 1
    assert np.isfinite(history["dbc"]).tolist() == [True, False, False, True]
    kept = linear()
    kept.set_weights(GOOD)
    expected = local_dbc(kept, *blobs(), n_pairs="auto").mean
    assert callback.results[1].mean == pytest.approx(expected)
    assert callback.results[1].risk == history["dbc_risk"][1]
    assert report.curves["dbc"][1] == pytest.approx(expected)
    assert "measured in 3 of 4 epochs" in report.dbc_sentence


@pytest.mark.no_folds
@pytest.mark.parametrize(
    ("monitor", "expected"),
    [(DBCEarlyStopping, [0, 1, 2, 4]), (keras.callbacks.EarlyStopping, [0, 1, 2, 3, 4])],
)
def test_stopping_on_dbc_measures_every_candidate(budget, monitor, expected):
    budget(local_sets=lambda *_: SetPlan(40, every=8))
    stopper = monitor("dbc", mode="min", patience=9, verbose=0)
    _, history = run([FAIR, GOOD, GOOD, POOR, POOR], DBCCallback(), stopper)
    measured = np.flatnonzero(np.isfinite(history["dbc"])).tolist()
    assert set(expected) <= set(measured)
    assert stopper.best_epoch in measured


class Batches(keras.utils.PyDataset):
    def __init__(self, alter):
        super().__init__()
        self.x, self.y = blobs(130)
        self.alter, self.rng = alter, np.random.default_rng(0)
        self.on_epoch_end()

    def on_epoch_end(self):
        self.order = self.rng.permutation(130)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        rows = self.order[32 * index : 32 * index + 32]
        return self.alter(self.x[rows], np.eye(2, dtype="float32")[self.y[rows]], self.rng)


def mixed(x, y, rng):
    share = rng.uniform(0.7, 1, (32, 1)).astype("float32")
    return share * x + (1 - share) * x[::-1], share * y + (1 - share) * y[::-1]


def half_scaled(x, y, rng):
    return x * rng.choice(np.float32([1, 1.1]), (32, 1)), y


@pytest.mark.no_folds
@pytest.mark.parametrize("alter", [mixed, half_scaled, None])
def test_it_says_when_the_stream_alters_its_rows(alter, capsys):
    model = trainable()
    model.compile(keras.optimizers.Adam(0.05), "categorical_crossentropy")
    callback = DBCCallback()
    stream = Batches(alter or (lambda x, y, _: (x, y)))
    model.fit(stream, epochs=3, verbose=0, callbacks=[callback])
    assert capsys.readouterr().out.count("mixes or augments") == bool(alter)
    assert ("mixes or augments" in callback.report().dbc_sentence) == bool(alter)


def sentence_for(dbc, flat, bend):
    curves = {"dbc": dbc, "dbc_flat": flat, "dbc_bend": bend}
    curves |= {"dbc_stderr": (0.003, 0.004), "dbc_bend_stderr": (0.001, 0.001)}
    logs = {key: dict(zip((0, 9), values, strict=True)) for key, values in curves.items()}
    return dbc_sentence(MetricHistory(logs=logs))


def test_the_sentence_holds_changes_against_two_standard_errors():
    still = sentence_for((0.8, 0.791), (0.8, 0.8), (0.01, 0.012))
    assert "From epoch 1 to 10, DBC stayed within its noise (0.800 to 0.791)" in still
    assert "bend stayed within" in still
    moved = sentence_for((0.8, 0.789), (0.8, 0.788), (0.01, 0.02))
    assert "DBC fell by more than its noise (0.800 to 0.789), and bend rose by more" in moved
    assert "flat reference moved with DBC" in moved
    assert "not whether the model got better" in moved
    assert "flat reference" not in sentence_for((0.8, 0.9), (0.8, 0.8), (0.01, 0.02))
    assert dbc_sentence(MetricHistory()) == ""


def test_a_resumed_fit_starts_its_search_from_the_same_crossings(tmp_path):
    class Interrupt(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise KeyboardInterrupt

    def fit(*callbacks):
        callback = DBCCallback(folds=0)
        options = {"epochs": 3, "shuffle": False, "verbose": 0}
        trainable().fit(*blobs(), callbacks=[callback, *callbacks], **options)
        return callback.results[-1].crossings

    with pytest.raises(KeyboardInterrupt):
        fit(keras.callbacks.BackupAndRestore(tmp_path), Interrupt())
    np.testing.assert_array_equal(fit(keras.callbacks.BackupAndRestore(tmp_path)), fit())


@pytest.mark.no_folds
@pytest.mark.parametrize("order", [1, -1])
def test_a_named_dbc_chooses_only_among_equally_good_epochs(order):
    stopper = DBCEarlyStopping("val_dbc", verbose=0)
    callbacks = [DBCCallback(), DBCCallback(*blobs(seed=1), name="val"), stopper][::order]
    _, history = run([POOR, GOOD, FAIR], *callbacks)
    assert "No epoch that is as good has a simpler boundary" in stopper.reason
    assert stopper.best_epoch == 1
    assert f"val_dbc {history['val_dbc'][1]:.4f}" in stopper.reason
