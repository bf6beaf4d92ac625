import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from keras_dbc import compare, data, local_dbc
from keras_dbc.analysis.fragility import perturbed_errors, same_class_triples
from keras_dbc.boundary.loops import Solver
from keras_dbc.models.caller import Caller
from keras_dbc.models.engine import Engine
from keras_dbc.models.logits import Classifier
from keras_dbc.models.model_options import ModelOptions
from tests.helpers import (
    SMALL,
    assert_twins,
    blobs,
    curved,
    digit_reader,
    digits,
    linear,
    nearest_centre,
)

X, Y = blobs()
NAME = "<b>curved</b>\n"


def shifted(by):
    model, (w, b) = linear(single=True), nearest_centre(single=True)
    model.set_weights([w, b + by])
    return model


@pytest.fixture(scope="module")
def comparison():
    return compare({"shifted": shifted(3), NAME: curved(), "flat": linear()}, X, Y, n_pairs=200)


def test_models_share_their_sets_and_the_test_is_scipys(comparison):
    assert_twins(comparison.results[NAME], local_dbc(curved(), X, Y, n_pairs=200), 1e-5)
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
    i, u, v = same_class_triples(data.load(X, Y), 0).T
    assert (Y[i] == Y[u]).all()
    jittered = ((X[i] + 0.7 * (X[u] - X[v])) @ w + b + 3)[:, 0] > 0
    model, dataset = shifted(3), data.load(X, Y)
    engine = Engine(Classifier.for_data(Caller(model, 0, None), dataset, ModelOptions()))
    jitter, mixup, gi = perturbed_errors(engine, dataset, 0)
    assert 0 < jitter == pytest.approx(np.mean(jittered != Y[i]), abs=3e-4)
    mixed = ((X[i] + X[u]) / 2 @ w + b + 3)[:, 0] > 0
    assert mixup == pytest.approx(np.mean(mixed != Y[i]), abs=3e-4)
    assert row.fragility == pytest.approx(stats.gmean([jitter] * 3 + [max(mixup, 1 / 8000), gi]))
    scores = pd.DataFrame({name: r.scores for name, r in comparison.results.items()}).dropna()
    scores = scores["shifted"]
    assert row.dbc == pytest.approx(scores.mean())
    assert (row.dbc_low, row.dbc_high) == pytest.approx(
        stats.ttest_1samp(scores, 0).confidence_interval()
    )
    assert row.dbc_median_low < row.dbc_median < row.dbc_median_high
    assert comparison.recommended != "shifted"


@pytest.mark.any_backend
def test_the_table_agrees_with_the_paired_test_where_other_sets_are_valid():
    x, y = digits()
    models = {"brief": digit_reader(0.01), "longer": digit_reader(0.01)}
    for model, epochs in zip(models.values(), (2, 6), strict=True):
        model.fit(x, y, epochs=epochs, batch_size=64, verbose=0)
    found = compare(models, x, y, verbose=False)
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
    assert "by the lowest expected error" in lines[5]
    assert "not training seeds" in lines[-1]
    assert "<b>" not in comparison._repr_html_()
    assert "&lt;b&gt;curved" in comparison._repr_html_()


def test_it_says_when_the_premise_of_dbc_fails():
    assert "fit equally well" in str(compare({"a": linear(), "b": shifted(8)}, X, Y, **SMALL))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*DBC is NaN")
def test_it_never_holds_every_rows_logits():
    x, y = blobs(60_000, d=4, n_classes=1000)
    tracemalloc.start()
    compare({"a": linear(4, 1000)}, x, y, n_pairs=4, verbose=False)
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
    found = compare({"shifted": shifted(3), NAME: curved(), "flat": linear()}, X, Y, n_pairs=0)
    assert (found.fragility, found.recommended) == (comparison.fragility, comparison.recommended)
    assert found.results["flat"].risk == comparison.results["flat"].risk
    assert str(found).split()[3:7] == ["Expected", "error", "Risk", "Fragility"]
    assert np.isnan([found.p_value("flat", "shifted"), found.to_records()[0]["dbc"]]).all()
