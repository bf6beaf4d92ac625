import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

from keras_dbc import DBCCallback, DBCWarning, assess, compare, local_dbc
from keras_dbc.boundary.loops import Solver
from keras_dbc.folds.fold_models import FoldModels
from tests.helpers import (
    SMALL,
    assert_same_boundary,
    blobs,
    curved,
    digit_reader,
    digits,
    frozen,
    linear,
    mlp,
    nearest_centre,
)

X, Y = blobs()
NAME = "<b>curved</b>\n"


def shifted(by):
    model, (w, b) = linear(single=True), nearest_centre(single=True)
    model.set_weights([w, b + by])
    return model


def with_no_verdict(models, x, y, **options):
    with pytest.warns(DBCWarning, match="Cannot tell which model is best"):
        return compare(models, x, y, **options)


@pytest.fixture(scope="module")
def comparison():
    return with_no_verdict(
        {"shifted": shifted(3), NAME: curved(), "flat": linear()}, X, Y, n_pairs=200
    )


def test_models_share_their_sets_and_the_test_is_scipys(comparison):
    assert_same_boundary(comparison.results[NAME], local_dbc(curved(), X, Y, n_pairs=200), 1e-5)
    a, b = comparison.results["shifted"].scores, comparison.results[NAME].scores
    both = np.isfinite(a + b)
    assert 20 < both.sum() < 200
    expected = stats.wilcoxon(a[both], b[both], alternative="less").pvalue
    assert comparison.p_value("shifted", NAME) == expected
    assert comparison.p_value(NAME, "shifted") == pytest.approx(1 - expected)
    assert comparison.p_value("flat", "flat") == 1
    with pytest.raises(ValueError, match="No model is named 'other'"):
        comparison.p_value("flat", "other")


def test_records_hold_independent_figures(comparison):
    row = pd.DataFrame(comparison.to_records()).set_index("model").loc["shifted"]
    w, b = nearest_centre(single=True)
    assert row.training_accuracy == pytest.approx(np.mean(((X @ w + b + 3)[:, 0] > 0) == Y))
    scores = pd.DataFrame({name: r.scores for name, r in comparison.results.items()}).dropna()
    scores = scores["shifted"]
    assert row.dbc == pytest.approx(scores.mean())
    assert (row.dbc_low, row.dbc_high) == pytest.approx(
        stats.ttest_1samp(scores, 0).confidence_interval()
    )
    assert row.dbc_median_low < row.dbc_median < row.dbc_median_high


@pytest.mark.any_backend
def test_the_table_agrees_with_the_paired_test_where_other_sets_are_valid():
    x, y = digits()
    models = {"brief": digit_reader(0.01), "longer": digit_reader(0.01)}
    for model, epochs in zip(models.values(), (2, 6), strict=True):
        model.fit(x, y, epochs=epochs, batch_size=64, verbose=0)
    found = with_no_verdict(models, x, y, verbose=False)
    table = {record["model"]: record for record in found.to_records()}
    assert table["brief"]["dbc_valid"] < table["longer"]["dbc_valid"] - 0.1
    low, high = sorted(table, key=lambda name: table[name]["dbc"])
    assert found.p_value(low, high) < 0.5
    both = np.isfinite(found.results[low].scores + found.results[high].scores)
    assert table[high]["dbc"] == pytest.approx(found.results[high].scores[both].mean())
    assert f"the {both.sum()} sets that are valid for every model" in str(found)


def test_tables_keep_names_as_text(comparison):
    lines = str(comparison).splitlines()
    assert len({len(line) for line in lines[:4]}) == 1
    assert lines[2].startswith("<b>curved</b>\\n")
    assert "Cannot tell which model is best" in lines[5]
    assert "<b>" not in comparison._repr_html_()
    assert "&lt;b&gt;curved" in comparison._repr_html_()


def test_it_says_when_the_premise_of_dbc_fails():
    found = with_no_verdict({"a": linear(), "b": shifted(8)}, X, Y, **SMALL)
    assert "fit equally well" in str(found)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*DBC is NaN")
def test_it_never_holds_every_rows_logits():
    x, y = blobs(60_000, d=4, n_classes=1000)
    tracemalloc.start()
    with_no_verdict({"a": linear(4, 1000)}, x, y, n_pairs=4, verbose=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 60_000 * 1000


def test_errors_name_the_model():
    with pytest.raises(ValueError, match="must be a dict"):
        compare([linear()], X, Y)
    with pytest.raises(ValueError, match=r"Cannot measure the model 'b'.*keras\.Model"):
        compare({"a": linear(), "b": None}, X, Y)
    with pytest.raises(ValueError, match=r"Cannot measure the model 'b'.*diverged"):
        compare({"b": shifted(np.nan)}, X, Y)


def test_without_the_boundary_the_rest_is_the_same(comparison, monkeypatch):
    monkeypatch.setattr(Solver, "solve", None)
    found = with_no_verdict(
        {"shifted": shifted(3), NAME: curved(), "flat": linear()}, X, Y, n_pairs=0
    )
    assert found.training_accuracy == comparison.training_accuracy
    assert str(found).splitlines()[0].split() == ["Model", "Train", "acc"]
    assert np.isnan([found.p_value("flat", "shifted"), found.to_records()[0]["dbc"]]).all()


def test_with_no_held_out_rows_it_cannot_tell():
    with pytest.warns(DBCWarning, match="Cannot tell which.*validation_data=.*DBCCallback"):
        found = compare({"a": linear(), "b": shifted(8)}, X, Y, n_pairs=0)
    assert (found.recommended, found.errors, found.too_close) == (None, None, ("a", "b"))
    assert not any(record["recommended"] for record in found.to_records())


def test_validation_data_alone_ranks_the_models():
    x, y = blobs(300, seed=1)
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    models = {by: frozen(shifted(by), loss) for by in (12, 0)}
    found = compare(models, validation_data=(x, y))
    assert (found.recommended, found.recommended_by, found.too_close) == (0, "loss", ())
    for name, model in models.items():
        assert found.errors[name] == pytest.approx(model.evaluate(x, y, 300, 0), rel=1e-4)


def fitted(model, x, y, epochs, **options):
    model.fit(x, y, epochs=epochs, verbose=0, callbacks=[DBCCallback(n_pairs=0)], **options)
    return model


@pytest.mark.any_backend
def test_it_reads_the_folds_of_each_fit_and_tells_what_is_too_close(monkeypatch):
    x = np.random.default_rng(0).normal(size=(400, 2)).astype("float32")
    y = (x[:, 0] * x[:, 1] > 0).astype(int)
    metrics = ["accuracy"]
    models = {
        "flat": mlp(2, units=[], rate=0.03, metrics=metrics),
        "bent": mlp(2, units=[32], rate=0.03, metrics=metrics),
        "twin": mlp(2, units=[32], rate=0.03, metrics=metrics),
    }
    models = {name: fitted(model, x, y, 8, shuffle=False) for name, model in models.items()}
    monkeypatch.setattr(FoldModels, "train_epoch", None)
    order = np.random.default_rng(1).permutation(400)
    found = compare(models, x[order], y[order], n_pairs=0)
    assert (found.recommended, found.too_close) == ("bent", ("twin",))
    assert found.recommended_by == "accuracy"
    for name, model in models.items():
        assert found.errors[name] == pytest.approx(1 - model.history.history["cv_accuracy"][-1])
    by_loss = compare(models, x, y, n_pairs=0, metric="loss")
    assert by_loss.errors["flat"] == pytest.approx(models["flat"].history.history["cv_loss"][-1])
    with pytest.raises(ValueError, match="has no metric 'auc'"):
        compare(models, x, y, n_pairs=0, metric="auc")


@pytest.mark.any_backend
def test_rows_count_as_they_did_in_training():
    y = (np.arange(600) < 60).astype(int)
    x = (np.random.default_rng(0).normal(size=(600, 4)) + y[:, None] / 2).astype("float32")
    model = mlp(4, units=[64], rate=0.01, metrics=["accuracy"])
    fitted(model, x, y, 10, class_weight={0: 1, 1: 9})
    predicted = assess(model, x, y).predictions.argmax(axis=1)
    error = compare({"a": model}, x, y, n_pairs=0).errors["a"]
    assert error == pytest.approx(1 - balanced_accuracy_score(y, predicted), abs=0.01)
