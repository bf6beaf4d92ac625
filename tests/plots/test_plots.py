import dataclasses

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from keras_dbc import local_dbc, plots
from tests.helpers import blobs, curved, linear, nearest_centre

pytestmark = pytest.mark.any_backend

NAMES = ["_hidden", r"$\nonsense$", "c"]


@pytest.fixture(autouse=True)
def _figures_render_and_never_block(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("a plot blocked"))
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture(scope="module")
def result():
    return local_dbc(curved(n_classes=3), *blobs(n_classes=3), n_pairs=30, n_neighbors=4)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_training_curves():
    _, ax = plt.subplots()
    logs = {"loss": [3, 2, 1], "dbc": [0.5, np.nan, 0.7]}
    assert plots.training_curves(logs, kept_epoch=1, ax=ax) is ax
    assert ax.lines[0].get_xydata().tolist() == [[1, 0.5], [3, 0.7]]
    assert legend(ax) == ["dbc", "kept: epoch 2"]
    panels = plots.training_curves(
        {**logs, "accuracy": [0, 1, 1], "dbc_risk": [1, 0, 1]}
    ).figure.axes
    labels = ["accuracy", "risk (lower is better)", "boundary complexity"]
    assert [panel.get_ylabel() for panel in panels] == labels
    with pytest.raises(ValueError, match="has only"):
        plots.training_curves(logs, ["risk"])


def test_score_plots(result):
    named, scores = dict.fromkeys(NAMES, result), result.scores[np.isfinite(result.scores)]
    ax = plots.score_histogram(named)
    assert (legend(ax), ax.patches[0].get_data().values.sum()) == (NAMES, len(scores))
    np.testing.assert_array_equal(plots.sorted_scores(result).lines[0].get_ydata(), np.sort(scores))
    lines = plots.scores_against_k({9: named, 4: named}).lines
    assert lines[1].get_xydata().tolist() == [[4, result.median], [9, result.median]]


def test_class_pair_matrix(result):
    ax = plots.class_pair_matrix(result, class_names=NAMES)
    np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), result.by_class_pair)
    assert [label.get_text() for label in ax.get_yticklabels()] == NAMES


def test_boundary_2d():
    ax = plots.boundary_2d(linear(2), *blobs(d=2), class_names=NAMES[:2])
    points, (w, b) = ax.collections[-1].get_offsets(), nearest_centre(2, single=True)
    assert len(points) > 50
    np.testing.assert_allclose(np.asarray(points) @ w + b, 0, atol=1e-3)
    with pytest.raises(ValueError, match="`n_pairs` must be an integer from 1 to 100,000"):
        plots.boundary_2d(linear(2), *blobs(d=2), n_pairs=10**9)
    with pytest.raises(ValueError, match="exactly two"):
        plots.boundary_2d(linear(), *blobs())


def test_boundary_gallery():
    x, y = blobs(d=64)
    model = keras.Sequential([keras.Input((8, 8)), keras.layers.Flatten(), linear(64)])
    ax = plots.boundary_gallery(model, x.reshape(-1, 8, 8), y, n_pairs=1, class_names=NAMES[:2])
    a, middle, b = (image.get_array() for image in ax.images)
    t = float(ax.get_xticklabels()[0].get_text().rpartition(" ")[2])
    np.testing.assert_allclose(middle, a + t * (b - a), atol=0.005)
    with pytest.raises(ValueError, match="Pass images"):
        plots.boundary_gallery(linear(), *blobs())


def test_each_of_many_classes_has_a_look_of_its_own():
    ax = plots.boundary_2d(linear(2, 25), *blobs(250, 2, 25), n_pairs=20)
    looks = {
        (dots.get_facecolors().tobytes(), dots.get_paths()[0].vertices.tobytes())
        for dots in ax.collections[:25]
    }
    assert len(looks) == 25


def test_records_and_counts_of_class_pairs_equal_those_of_pandas(result):
    sets = pd.DataFrame({"a": result.anchor_classes, "b": result.neighbor_classes})
    sets["score"] = np.where(np.arange(30) % 4, result.scores, np.nan)
    expected = sets.groupby(["a", "b"])["score"].agg(["size", "count", "mean", "sem", "median"])
    result = dataclasses.replace(result, scores=sets["score"].to_numpy())
    table = pd.DataFrame(result.to_records())
    np.testing.assert_allclose(table, expected.reset_index())
    counts = result.sets_by_class_pair
    np.testing.assert_array_equal(
        counts[table["from_class"], table["into_class"]], expected["count"]
    )
    assert counts.sum() == expected["count"].sum()
    texts = [text.get_text() for text in plots.class_pair_matrix(result).texts]
    assert texts == [f"{row.dbc:.2f}\n({row.n_valid})" for row in table.itertuples()]


def band_of(ax, index=0):
    """{epoch: (low, high)}"""
    corners = pd.DataFrame(ax.collections[index].get_paths()[0].vertices, columns=["x", "y"])
    return corners.groupby("x")["y"].agg(["min", "max"]).to_numpy()


def test_a_band_is_one_standard_error_of_its_line_over_sets_or_over_seeds():
    values = np.random.default_rng(0).random((4, 5))
    seeds = [{"dbc": row, "dbc_stderr": row / 10} for row in values]
    seeds[0] = {key: curve[:3] for key, curve in seeds[0].items()}
    ax = plots.training_curves({NAMES[0]: seeds[1], NAMES[1]: seeds})
    assert legend(ax) == [NAMES[0], f"{NAMES[1]}, mean of 4", "± 1 standard error"]
    np.testing.assert_allclose(band_of(ax), np.outer(values[1], [0.9, 1.1]))
    mean = values[:, :3].mean(axis=0)
    error = stats.sem(values[:, :3])
    np.testing.assert_allclose(band_of(ax, 1), np.column_stack([mean - error, mean + error]))
    _, line, *each = ax.lines
    np.testing.assert_allclose(line.get_ydata(), mean)
    assert [len(seed.get_ydata()) for seed in each] == [3, 5, 5, 5]


def test_runs_keep_their_colours_in_each_panel_and_named_curves_share_one():
    plain = {"accuracy": [0.1, 0.2], "dbc": [0.5, 0.6]}
    named = plain | {"val_dbc": [0.7, 0.8], "val_dbc_stderr": [0.1, 0.1], "val_dbc_bend": [0, 0]}
    accuracy, dbc = plots.training_curves({"a": named, "b": plain}).figure.axes
    assert legend(dbc) == ["a: dbc", "a: val_dbc", "b: dbc", "± 1 standard error"]
    assert accuracy.lines[1].get_color() == dbc.lines[2].get_color() != dbc.lines[1].get_color()
    assert dbc.lines[0].get_linestyle() != dbc.lines[1].get_linestyle()
    np.testing.assert_allclose(band_of(dbc), [[0.6, 0.8], [0.7, 0.9]])
    for bad in ([], {"a": []}, {"a": plain, "b": [0.1]}, None):
        with pytest.raises(ValueError, match="Pass what `fit` returned"):
            plots.training_curves(bad)
