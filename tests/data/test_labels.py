"""Soft labels, ignored rows and multi-label tags."""

import json

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCWarning, compare, local_dbc, suspect_labels
from tests.data.test_loading import tf_rows
from tests.helpers import (
    SMALL,
    assert_twins,
    blobs,
    curved,
    dbc_and_risk,
    explicit_points,
    frozen,
    linear,
    measured_in_fit,
    pca_score,
    read_events,
)

X, Y = blobs()
BINARY = "binary_crossentropy"


@pytest.fixture(scope="module")
def twin():
    return dbc_and_risk(curved(), X, Y, **SMALL)


@pytest.mark.no_folds
def test_soft_binary_labels(twin):
    soft = np.abs(Y - np.random.default_rng(0).beta(0.2, 2, 120) / 2.01)
    assert_twins(
        measured_in_fit(frozen(curved(single=True, activation="sigmoid"), BINARY), X, soft), twin
    )
    as_numbers = dbc_and_risk(frozen(curved(single=True, activation="sigmoid"), "mse"), X, soft)
    assert np.isnan(as_numbers.risk)
    with pytest.raises(ValueError, match="must be a probability"):
        dbc_and_risk(curved(single=True), X, Y, threshold=1)


@pytest.mark.parametrize("mark", [-1, 255])
def test_rows_that_the_loss_ignores_are_left_out(mark, twin):
    loss = keras.losses.SparseCategoricalCrossentropy(True, ignore_class=mark)
    assert_twins(
        measured_in_fit(frozen(curved(), loss), np.r_[X, -X[:20]], np.r_[Y, [mark] * 20]), twin
    )


def test_a_negative_label_is_named():
    with pytest.raises(ValueError, match=r"negative label -1.*ignore_class=-1"):
        local_dbc(frozen(linear()), X, np.arange(120) % 3 - 1)


ROWS = np.random.default_rng(0).normal(size=(200, 5)).astype("float32")
THRESHOLDS = np.array([0, 0.8, -0.3])
TAGS = (ROWS[:, :3] > THRESHOLDS).astype("float32")


def tagger(activation="sigmoid"):
    model = keras.Sequential([keras.Input((5,)), layers.Dense(3, activation)])
    model.set_weights([np.eye(5, 3), -THRESHOLDS])
    return frozen(model, keras.losses.BinaryCrossentropy(from_logits=activation is None))


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_each_tag_has_a_boundary_of_its_own(activation):
    result = dbc_and_risk(tagger(activation), ROWS, TAGS, **SMALL)
    tag, side = np.divmod(result.neighbor_classes, 2)
    assert (result.n_classes, np.bincount(tag).tolist()) == (6, [4, 4, 4])
    assert (TAGS[result.neighbors, tag[:, None]] == side[:, None]).all()
    assert (TAGS[result.anchors, tag] != side).all()
    margins = ROWS[:, :3] - THRESHOLDS
    start, end = margins[result.anchors, tag][:, None], margins[result.neighbors, tag[:, None]]
    np.testing.assert_allclose(result.crossings, start / (start - end), atol=1e-4)
    assert result.scores[0] == pytest.approx(pca_score(explicit_points(ROWS, result, 0)))
    assert result.risk_fit == 0 < result.risk < 0.4
    assert_twins(dbc_and_risk(tagger(activation), tf_rows(ROWS, TAGS).batch(1), **SMALL), result)


@pytest.mark.filterwarnings("ignore:The model gets")
@pytest.mark.no_folds
def test_tags_reach_the_report_the_tab_and_the_analysis(tmp_path):
    model, callback = tagger(), DBCCallback(**SMALL, log_dir=tmp_path, class_names=["x", "y", "z"])
    model.layers[0].bias.assign_add([0, 0, -0.7])
    measured_in_fit(model, ROWS, TAGS, callback=callback)
    assert callback.report().confusions[0] == (4, 5)
    assert "not z and z" in str(callback.report())
    detail = json.loads(read_events(tmp_path / "train")["dbc/epoch/0"][0].item())
    assert set(np.ravel(detail["confusions"][0]["plane"]["classes"])) <= {4, 5}
    wrong, row = TAGS.copy(), ROWS[:, 1].argmax()
    wrong[row, 1] = 0
    (record,) = suspect_labels(tagger(), ROWS, wrong, n=1).to_records()
    assert [record[key] for key in ("row", "tag", "given", "suggested")] == [row, 1, 0, 1]
    with pytest.warns(DBCWarning, match="Cannot tell which model is best"):
        compared = compare({"a": tagger()}, ROWS, wrong, **SMALL)
    assert compared.training_accuracy["a"] == pytest.approx(599 / 600)


@pytest.mark.any_backend
def test_one_hot_rows_of_zeros_are_left_out_as_the_loss_leaves_them():
    x, y = blobs(n_classes=3)
    one_hot = np.eye(3)[y]
    one_hot[100:] = 0
    model = frozen(curved(n_classes=3, activation="softmax"), "categorical_crossentropy")
    assert_twins(
        dbc_and_risk(model, x, one_hot, **SMALL), dbc_and_risk(model, x[:100], y[:100], **SMALL)
    )
    with pytest.raises(ValueError, match="rows of zeros"):  # with no loss to say so
        dbc_and_risk(curved(n_classes=3, activation="softmax"), x, one_hot, **SMALL)


@pytest.mark.any_backend
def test_a_list_of_outputs_is_refused_with_what_to_pass():
    with pytest.raises(ValueError, match="the name or the index of one output"):
        local_dbc(curved(), *blobs(), output=["kind"])
