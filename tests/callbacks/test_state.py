"""A run has one history, which the stopper, the report, the backup and the tab all agree on."""

import contextlib
import itertools

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning
from keras_dbc.stopping.curves import MetricHistory
from tests.helpers import (
    NO_SCORE,
    SMALL,
    SetWeights,
    assert_identical,
    blobs,
    frozen,
    linear,
    nearest_centre,
    trainable,
    untrained,
)
from tests.release_1.server import answer, plugin_routes

pytestmark = [pytest.mark.no_folds, pytest.mark.filterwarnings(NO_SCORE)]
X, Y = blobs(n_classes=3)
W, B = nearest_centre(n_classes=3)
POOR, FAIR, GOOD = ([W, (B + np.array([shift, 0, 0])).astype("float32")] for shift in (13, 9, 0))
SCRIPT = [POOR, FAIR, GOOD, FAIR, POOR]


def new_model():
    return frozen(untrained(linear(n_classes=3)), metrics=["accuracy"])


def fit(model, callbacks, epochs, script=SCRIPT, data=(X, Y), **options):
    options |= {"epochs": epochs, "batch_size": 120, "shuffle": False, "verbose": 0}
    return model.fit(*data, callbacks=[SetWeights(script), *callbacks], **options)


def verdict(report):
    return report.status, report.sentence, report.best_epoch, report.confusions


def in_the_tab(folder):
    (run,) = answer(plugin_routes(folder), "/runs")
    return run["sentence"], run["kept"]


@pytest.mark.any_backend
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, 2),
        ({"start_from_epoch": 3}, 3),
        ({"start_from_epoch": 9}, None),
        ({"min_delta": 0.9}, 2),
        ({"monitor": "dbc_risk", "mode": "max"}, 0),
        ({"monitor": "loss", "start_from_epoch": 1}, 3),  # the loss is that of the last weights
    ],
    ids=str,
)
def test_the_stopper_the_report_and_the_tab_agree(options, kept, order, tmp_path):
    callback, stopper = DBCCallback(**SMALL, log_dir=tmp_path), DBCEarlyStopping(**options)
    fit(new_model(), [callback, stopper][::order], 5)
    report = callback.report()
    assert stopper.best_epoch == report.best_epoch == kept
    assert in_the_tab(tmp_path) == (report.sentence, kept)


def own_loop(callbacks, model, epochs):
    callbacks.on_train_begin()
    for epoch in range(epochs):
        callbacks.on_epoch_begin(epoch)
        callbacks.on_epoch_end(epoch, model.train_on_batch(X, Y, return_dict=True))
    callbacks.on_train_end()


@pytest.mark.parametrize("order", [1, -1])
def test_a_plain_callback_list_keeps_the_rule(order):
    nearly = [W, GOOD[1] + np.array([1, 0, 0])]  # too small a rise to go back for
    model, callback, stopper = new_model(), DBCCallback(X, Y, **SMALL), DBCEarlyStopping()
    given = [SetWeights([GOOD, nearly]), *[callback, stopper][::order]]
    own_loop(callbacks := keras.callbacks.CallbackList(given, model=model), model, 3)
    risks = callback.report().curves["dbc_risk"]
    assert risks[0] < risks[2]
    assert stopper.best_epoch == callback.report().best_epoch == 2
    assert callbacks.callbacks == given


@pytest.mark.any_backend
def test_other_callbacks_are_begun_with_nothing_of_ours_in_their_logs():
    seen = []
    logger = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: seen.append(dict(logs)))
    fit(new_model(), [logger, DBCCallback(n_pairs=0), logger, DBCEarlyStopping(), logger], 1)
    assert seen == [{}, {}, {}]


@pytest.mark.any_backend
def test_a_stopper_that_is_begun_apart_says_that_it_has_no_rule():
    model, callback, stopper = new_model(), DBCCallback(X, Y, **SMALL), DBCEarlyStopping()
    for each in (callback, stopper):
        each.set_model(model)
        each.on_train_begin()
    callback.on_epoch_end(0, logs := {})
    with pytest.warns(DBCWarning, match="not begun together with a DBCCallback"):
        stopper.on_epoch_end(0, logs)
    assert stopper.best == logs["dbc_risk"]


class Interrupt(keras.callbacks.Callback):
    def __init__(self, hook, at):
        super().__init__()
        setattr(self, hook, lambda epoch, logs=None: epoch == at and self.interrupt())

    def interrupt(self):
        raise KeyboardInterrupt


def backed_up(folder, order, interrupt=None, place=0, stopping=None, **options):
    """`order` is that of the backup, the callback and the stopper. Every object is new."""
    model, callback = new_model(), DBCCallback(**SMALL, **options)
    stopper = DBCEarlyStopping(**stopping or {})
    named = {"b": keras.callbacks.BackupAndRestore(folder), "c": callback, "s": stopper}
    callbacks = [named[letter] for letter in order]
    callbacks[place:place] = [interrupt] if interrupt else []
    with contextlib.suppress(KeyboardInterrupt):
        fit(model, callbacks, 8)
    return model, callback, stopper


def assert_same_end(resumed, whole):
    assert_identical(resumed[0].get_weights(), whole[0].get_weights())
    assert verdict(resumed[1].report()) == verdict(whole[1].report())
    assert resumed[1].report().curves == whole[1].report().curves
    assert (resumed[2].reason, resumed[2].best) == (whole[2].reason, whole[2].best)


@pytest.mark.parametrize(
    ("order", "hook", "epoch", "place"),
    [
        ("bcs", "on_epoch_end", 2, 1),  # Keras has backed up the best epoch, and we come later
        ("csb", "on_epoch_end", 2, 2),  # the other way round
        ("bc", "on_epoch_begin", 6, 0),  # with no stopper
        ("bcs", "on_epoch_end", 5, 3),  # in the epoch in which it stops
        ("bc", "on_epoch_end", 7, 2),  # with no epoch left
    ],
)
def test_a_resumed_run_ends_as_the_unbroken_one(order, hook, epoch, place, tmp_path):
    whole = backed_up(tmp_path / "whole", order, stopping={"patience": 3})
    assert whole[1].report().best_epoch == 2
    backed_up(tmp_path / "broken", order, Interrupt(hook, epoch), place, {"patience": 3})
    assert_same_end(backed_up(tmp_path / "broken", order, stopping={"patience": 3}), whole)


@pytest.mark.slow
@pytest.mark.any_backend
@pytest.mark.parametrize("seed", range(12))
def test_wherever_the_interruption_falls(seed, tmp_path):
    rng = np.random.default_rng(seed)
    order = "".join(rng.permutation([*"bcs"]))
    stopping = [{}, {"patience": 2}, {"monitor": "loss", "patience": 3}, {"min_delta": 0.01}]
    options = {"stopping": stopping[seed % 4], "every": 1 + seed % 3 // 2}
    whole = backed_up(tmp_path / "whole", order, **options)
    hook, epoch = rng.choice(["on_epoch_begin", "on_epoch_end"]), rng.integers(1, 4)
    backed_up(tmp_path / "broken", order, Interrupt(hook, epoch), rng.integers(4), **options)
    assert_same_end(backed_up(tmp_path / "broken", order, **options), whole)


def test_a_resumed_run_keeps_its_draw_of_augmented_rows(tmp_path):
    def augment(entropy):
        rng = np.random.default_rng(entropy)
        return lambda batch: batch + rng.normal(size=batch.shape).astype("float32")

    whole = backed_up(tmp_path / "whole", "bcs", augment=augment(0))
    backed_up(tmp_path / "broken", "bcs", Interrupt("on_epoch_begin", 4), augment=augment(0))
    assert_same_end(backed_up(tmp_path / "broken", "bcs", augment=augment(1)), whole)


@pytest.mark.any_backend
def test_a_backup_on_other_rows_is_measured_again_or_given_up_with_a_warning(tmp_path):
    for order in ("bcs", "bc"):
        backed_up(tmp_path / order, order, Interrupt("on_epoch_begin", 5))
    assert backed_up(tmp_path / "bcs", "bcs", seed=1)[1].report().best_epoch == 2
    with pytest.warns(DBCWarning, match="measured on other rows"):
        assert min(backed_up(tmp_path / "bc", "bc", seed=1)[1].report().curves["dbc_risk"]) == 5


@pytest.mark.any_backend
def test_the_best_epoch_of_a_backup_without_validation_errors_can_be_kept(tmp_path, monkeypatch):
    def run(*interrupt):
        model = new_model()
        callbacks = [DBCCallback(n_pairs=0), DBCEarlyStopping()]
        callbacks += [keras.callbacks.BackupAndRestore(tmp_path), *interrupt]
        fit(model, callbacks, 6, [GOOD, GOOD, POOR], validation_data=blobs(n_classes=3, seed=1))
        return model

    stored = MetricHistory.as_dict
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MetricHistory, "as_dict", lambda history: stored(history) | {"held_out": {}})
        run(Interrupt("on_epoch_begin", 4))
    np.testing.assert_array_equal(run().get_weights()[1], GOOD[1])


def test_a_continued_fit_continues_the_history(tmp_path):
    whole, callback = DBCCallback(**SMALL), DBCCallback(**SMALL, log_dir=tmp_path)
    fit(new_model(), [whole], 7)
    fit(model := new_model(), [callback], 4)
    fit(model, [callback], 7, initial_epoch=4)
    report = callback.report()
    assert (verdict(report), report.curves) == (verdict(whole.report()), whole.report().curves)
    assert in_the_tab(tmp_path) == (report.sentence, 2)
    assert [result.epoch for result in callback.results] == [4, 5, 6]


@pytest.mark.parametrize("is_new", ["", "stopper", "callback and stopper"])
@pytest.mark.parametrize("initial_epoch", [3, 2])
@pytest.mark.any_backend
def test_a_continued_fit_that_only_does_harm_is_undone(is_new, initial_epoch):
    model, callback, stopper = new_model(), DBCCallback(**SMALL), DBCEarlyStopping()
    fit(model, [callback, stopper], 3)
    callback = DBCCallback(**SMALL) if "callback" in is_new else callback
    stopper = DBCEarlyStopping() if is_new else stopper
    fit(model, [callback, stopper], 6, [POOR], initial_epoch=initial_epoch)
    assert callback.report().status == "getting worse"
    assert stopper.best_epoch == callback.report().best_epoch == initial_epoch - 1
    np.testing.assert_array_equal(model.get_weights()[1], GOOD[1])


@pytest.mark.any_backend
def test_training_on_after_a_stop_gets_its_patience_afresh():
    model, callbacks = new_model(), [DBCCallback(**SMALL), DBCEarlyStopping(patience=2)]
    assert fit(model, callbacks, 20).epoch[-1] == 4
    assert fit(model, callbacks, 20, initial_epoch=5).epoch == [5, 6]
    assert callbacks[1].best_epoch == 2


@pytest.mark.any_backend
@pytest.mark.parametrize("other", ["data", "model"])
def test_another_runs_history_is_not_continued(other):
    model, callbacks = new_model(), [DBCCallback(**SMALL), DBCEarlyStopping()]
    fit(model, callbacks, 3)
    if other == "model":
        (model := new_model()).set_weights([-W, B])
    data = blobs(n_classes=3, seed=other == "data")
    fit(model, callbacks, 5, [FAIR if other == "model" else GOOD], data, initial_epoch=3)
    assert list(callbacks[0].report().curves["dbc_risk"]) == [3, 4]
    assert callbacks[1].best_epoch == 4


@pytest.mark.any_backend
def test_a_stopper_that_joins_late_names_only_an_epoch_that_it_can_restore():
    model, callback, stopper = new_model(), DBCCallback(**SMALL), DBCEarlyStopping()
    fit(model, [callback], 4)
    with pytest.warns(DBCWarning, match="no best epoch before it"):
        fit(model, [callback, stopper], 6, initial_epoch=4)
    assert stopper.best_epoch == callback.report().best_epoch == 3
    np.testing.assert_array_equal(model.get_weights()[1], FAIR[1])


def test_a_boundary_that_cannot_be_set_up_in_mid_training_leaves_the_risk():
    inputs = keras.Input((6,))
    # This path goes around "hidden". It starts at zero, so that shows only after the first epoch.
    around = layers.Dense(3, kernel_initializer="zeros")(inputs)
    model = keras.Model(inputs, trainable(n_classes=3)(inputs) + around)
    model.compile(keras.optimizers.Adam(0.1), keras.losses.SparseCategoricalCrossentropy(True))
    batches = (b for b in itertools.cycle(zip(np.split(X, 3), np.split(Y, 3), strict=True)))
    callback = DBCCallback(**SMALL, layer="hidden")
    with pytest.warns(DBCWarning, match="no boundary, because .*skip connection"):
        logs = model.fit(batches, steps_per_epoch=3, epochs=2, callbacks=[callback], verbose=0)
    assert np.isfinite(logs.history["dbc_risk"]).all()
    assert "dbc_valid" not in logs.history
