"""Answers from held-out rows that an earlier release got wrong, or refused."""

import pickle

import keras
import numpy as np
import pytest
from keras import layers, ops
from sklearn.model_selection import ShuffleSplit

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, assess, compare, suspect_labels
from tests.helpers import accuracy_of, mlp

pytestmark = pytest.mark.any_backend


def clouds(n, n_classes=3, gap=3.0, width=20):
    y = np.arange(n) % n_classes
    x = np.random.default_rng(1).normal(size=(n, width)) + gap * np.eye(n_classes, width)[y]
    return x.astype("float32"), y


def coin_flips(n, width=4, slope=2.0):
    """The first feature sets the odds."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n, width)).astype("float32")
    return x, (slope * x[:, 0] + rng.logistic(size=n) > 0.5).astype(int)


def binary(width=4, units=(), rate=0.1, **options):
    keras.utils.set_random_seed(0)
    stack = [*(layers.Dense(n, "relu") for n in units), layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((width,)), *stack])
    model.compile(keras.optimizers.Adam(rate), "binary_crossentropy", **options)
    return model


def fitted(model, x, y, epochs=5, callback=None, others=(), **options):
    """Returns the callback and the history."""
    callback = callback or DBCCallback(n_pairs=0)
    fit = model.fit(x, y, 100, epochs, verbose=0, callbacks=[*others, callback], **options)
    return callback, fit.history


def test_a_fine_tuned_model_is_only_advised_to_do_what_works():
    x, y = clouds(100)
    model = mlp(20, 3, [8], rate=0.05)
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.5, weight.shape) for weight in model.get_weights()])
    model.fit(x, y, 100, verbose=0)
    found = assess(model, x, y, verbose=0)
    assert found.source is None
    assert "validation_data=" in found.sentence and "folds=5" not in found.sentence
    assert assess(model, validation_data=clouds(30)).source == "validation"
    assert "trained afresh" in assess(model, x, y, folds=2, verbose=0).sentence


def test_weights_that_are_passed_to_assess_count_though_the_fit_had_none():
    x, y = clouds(400, gap=4)
    is_wrong = np.arange(400) % 4 == 0
    y = (y + is_wrong) % 3
    model = mlp(20, 3, [], rate=0.05)
    fitted(model, x, y)
    unweighted = assess(model, x, y, verbose=0).accuracy
    weighted = assess(model, (x, y, np.where(is_wrong, 0.01, 1.0)), verbose=0).accuracy
    assert weighted > unweighted + 0.15


def test_test_rows_are_scored_by_the_model_itself_and_never_by_new_ones():
    x, y = clouds(500)
    model = mlp(20, 3, [], rate=0.05)
    fitted(model, x[:400], y[:400])
    test = x[400:], y[400:]
    mistaken = assess(model, *test, verbose=0)
    assert np.isnan(mistaken.accuracy) and "validation_data=" in mistaken.sentence
    assert assess(model, validation_data=test).accuracy == pytest.approx(accuracy_of(model, *test))


def test_the_heading_of_a_comparison_names_its_metric():
    x, y = coin_flips(200)
    models = {rate: binary(rate=rate, metrics=["auc"]) for rate in (0.1, 0.3)}
    for model in models.values():
        fitted(model, x, y, epochs=3)
    lines = str(compare(models, x, y, n_pairs=0, verbose=0)).splitlines()
    assert "auc" in next(line for line in lines if line.startswith("Model")).lower()


def test_grouped_folds_do_not_make_a_model_worse_than_its_own_copy(tmp_path):
    rng = np.random.default_rng(0)
    groups = np.arange(300) % 30
    centres, labels = clouds(30, n_classes=2, gap=1)
    x = (centres[groups] + rng.normal(size=(300, 20))).astype("float32")
    y = labels[groups]
    model = mlp(20, 2, [32], rate=0.02, metrics=["accuracy"])
    fitted(model, x, y, callback=DBCCallback(n_pairs=0, groups=groups))
    model.save(tmp_path / "copy.keras")
    models = {"fitted": model, "copy": keras.models.load_model(tmp_path / "copy.keras")}
    with pytest.warns(DBCWarning, match="Cannot tell which model is best"):
        assert compare(models, x, y, n_pairs=0, verbose=0).errors is None
    fitted(models["copy"], x, y, epochs=1)  # with folds that split the groups
    with pytest.warns(DBCWarning, match="Cannot tell which model is best"):
        assert compare(models, x, y, n_pairs=0, verbose=0).errors is None


@pytest.mark.no_folds
def test_segmentation_with_no_folds_is_stopped_on_its_validation_data():
    x = np.random.default_rng(0).uniform(size=(60, 6, 6, 3)).astype("float32")
    masks = np.eye(3, dtype="float32")[x.argmax(axis=-1)]
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((6, 6, 3)), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.5), "categorical_crossentropy")
    callback = DBCCallback()
    callbacks = [callback, DBCEarlyStopping(verbose=0)]
    logs = model.fit(x, masks, 10, 3, verbose=0, callbacks=callbacks, validation_split=0.3).history
    assert "cv_loss" not in logs and np.isfinite(logs["held_out_error"]).all()
    assert callback.report().assessment.source == "validation"


@pytest.mark.parametrize("callbacks", [[], [DBCCallback]], ids=["plain", "with our callback"])
def test_a_body_that_learned_the_rows_before_it_was_frozen_flatters_no_figure(callbacks):
    x, y = clouds(3200, gap=1.5)
    model = mlp(20, 3, [64], rate=0.02)
    model.fit(x[:200], y[:200], 100, 30, verbose=0)
    model.layers[0].trainable = False
    model.compile(keras.optimizers.Adam(0.02), model.loss)
    model.fit(
        x[:200], y[:200], 100, 3, verbose=0, callbacks=[make(n_pairs=0) for make in callbacks]
    )
    found = assess(model, x[:200], y[:200], verbose=0)
    truth = accuracy_of(model, x[200:], y[200:])
    assert found.training_accuracy > truth + 0.15
    assert np.isnan(found.accuracy) or found.accuracy_interval[0] - 0.05 < truth


def with_a_margin(n_classes):
    """As in CosFace, the label is an input, and its class's cosine is lowered."""
    keras.utils.set_random_seed(0)
    features, label = keras.Input((12,)), keras.Input((n_classes,))
    hidden = layers.Dense(128, "relu")(layers.Dense(128, "relu")(features))
    embedding = layers.UnitNormalization()(layers.Dense(16)(hidden))
    cosines = layers.Dense(n_classes, use_bias=False, kernel_constraint="unit_norm")(embedding)
    model = keras.Model([features, label], ops.softmax(10 * cosines - label))
    model.compile(keras.optimizers.Adam(0.004), "sparse_categorical_crossentropy", None, ["acc"])
    return model


@pytest.mark.filterwarnings("ignore::keras_dbc.DBCWarning")
def test_a_label_among_the_inputs_does_not_hide_overfitting():
    x, y = clouds(1400, n_classes=4, gap=2.5, width=12)
    rng = np.random.default_rng(0)
    noisy = np.where(rng.random(400) < 0.4, rng.integers(4, size=400), y[:400])
    test = [x[400:], np.zeros((1000, 4), "float32")], y[400:]
    model, stopper = with_a_margin(4), DBCEarlyStopping(patience=30, verbose=0)
    inputs = [x[:400], np.eye(4, dtype="float32")[noisy]]
    options = {"others": [stopper], "validation_data": test, "validation_batch_size": 1000}
    _, logs = fitted(model, inputs, noisy, epochs=30, **options)
    best = max(logs["val_acc"])
    assert logs["val_acc"][-1] < best - 0.08
    assert accuracy_of(model, *test) > best - 0.06


@pytest.mark.parametrize("log_rows", [False, True])
def test_a_pickled_callback_gives_its_threshold_or_names_log_rows(log_rows, tmp_path):
    callback = DBCCallback(n_pairs=0, log_rows=log_rows, log_dir=tmp_path if log_rows else None)
    fitted(binary(), *coin_flips(200), epochs=3, callback=callback)
    threshold = callback.report().assessment.best_threshold()
    loaded = pickle.loads(pickle.dumps(callback)).report().assessment
    if log_rows:
        assert loaded.best_threshold() == threshold
    else:
        with pytest.raises(ValueError, match="log_rows=True"):
            loaded.best_threshold()


def test_the_large_offset_of_a_poisson_loss_does_not_hide_overfitting():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3300, 20)).astype("float32")
    y = rng.poisson(rng.gamma(25, np.exp(4 + 0.15 * x[:, :1]) / 25)).astype("float32")
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((20,)), layers.Dense(64, "relu"), layers.Dense(1, "exponential")]
    )
    model.layers[-1].set_weights([np.zeros((64, 1)), np.full(1, 4.0)])
    model.compile(keras.optimizers.Adam(0.005), "poisson")

    def deviance():
        counts, means = y[300:], model.predict_on_batch(x[300:])
        return np.mean(counts * np.log(counts / means) - counts + means)

    curve = []
    tester = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: curve.append(deviance()))
    fitted(model, x[:300], y[:300], epochs=60, others=[tester, DBCEarlyStopping(verbose=0)])
    assert deviance() < 1.12 * min(curve)
    assert curve[-1] > 1.15 * min(curve)


@pytest.mark.parametrize("key", ["val_loss", "cv_loss"])
def test_a_held_out_loss_that_soars_is_called_overfitting_and_is_quoted(key):
    x, y = coin_flips(800, width=20, slope=6)
    has_folds = key == "cv_loss"
    callback, logs = fitted(
        binary(20, [64], rate=0.03),
        x[:400],
        y[:400],
        epochs=30,
        callback=DBCCallback(n_pairs=0, folds=5 * has_folds),
        others=[DBCEarlyStopping(patience=30, verbose=0)],
        validation_data=None if has_folds else (x[400:], y[400:]),
    )
    lowest, last = min(logs[key]), logs[key][-1]
    assert last > 1.5 * lowest > 3 * logs["loss"][-1]
    report = callback.report()
    assert report.status == "overfitting"
    assert f"{key} rose from {lowest:.3f}" in report.sentence


def test_wrong_labels_are_not_counted_among_only_the_rows_that_a_splitter_held_out():
    x, y = clouds(400, gap=5)
    y[::10] = (y[::10] + 1) % 3
    model = mlp(20, 3, [16], rate=0.02)
    splitter = ShuffleSplit(3, test_size=0.15, random_state=0)
    fitted(model, x, y, callback=DBCCallback(n_pairs=0, folds=splitter))
    counts = suspect_labels(model, x, y, verbose=0).n_wrong_range
    assert counts is None or counts[1] >= 33


def test_validation_data_is_summed_up_by_rates_and_not_by_the_first_count():
    metrics = [keras.metrics.FalseNegatives(name="missed"), keras.metrics.Recall(name="recall")]
    options = {"class_weight": {0: 1, 1: 3}, "validation_split": 0.3}
    callback, logs = fitted(binary(metrics=metrics), *coin_flips(400), **options)
    sentence = callback.report().assessment.sentence
    assert "cv_loss" in logs
    assert "On the validation data, recall is" in sentence and "missed" not in sentence


def test_validation_rows_give_a_threshold():
    x, y = coin_flips(600)
    model, callback = binary(), DBCCallback(folds=0, n_pairs=0)
    fitted(model, x, y, callback=callback, others=[DBCEarlyStopping()], validation_split=0.5)
    threshold = callback.report().assessment.best_threshold("accuracy")
    scores = model.predict_on_batch(x[300:])[:, 0]
    best = max(np.mean((scores > cut) == y[300:]) for cut in scores)
    assert np.mean((scores > threshold) == y[300:]) == best
