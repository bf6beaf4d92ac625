"""The report."""

import pickle

import keras
import matplotlib.pyplot as plt
import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping
from tests.callbacks.test_early_stopping import CONSTANT, FAIR, GOOD, run
from tests.helpers import NO_SCORE, SMALL, accuracy_of, blobs, frozen, linear


@pytest.mark.filterwarnings(NO_SCORE)
@pytest.mark.parametrize(
    ("script", "status", "best"),
    [
        ([CONSTANT] * 2, "not learning", None),
        ([FAIR, GOOD], "improving", 1),
        ([GOOD] * 4, "levelled off", 3),
        ([GOOD, FAIR], "getting worse", 0),
    ],
)
@pytest.mark.any_backend
def test_the_report_agrees_with_the_stopper(script, status, best):
    callback, stopper = DBCCallback(**SMALL), DBCEarlyStopping(verbose=0)
    run(script, callback, stopper)
    for report in (callback.report(), pickle.loads(pickle.dumps(callback)).report()):
        assert (report.status, report.best_epoch, stopper.best_epoch) == (status, best, best)
        assert report.sentence in stopper.reason


@pytest.mark.any_backend
def test_the_report_ranks_confused_classes_and_keeps_names_as_text():
    x, y = blobs(400, n_classes=4)
    y[(y == 3) & (np.arange(400) < 160)] = 1
    names = {0: "a", 1: "<b>$\\x$\n", 2: "c", 3: "d"}
    callback = DBCCallback(**SMALL, class_names=names)
    with pytest.raises(ValueError, match="no fit to report on"):
        callback.report()
    model = frozen(linear(n_classes=4), metrics=["accuracy"])
    model.fit(x, y, callbacks=[callback], verbose=0)
    report = callback.report()
    assert (report.confusions[0], len(report.confusions)) == ((1, 3), 6)
    assert sum(report.confusion_rates) == pytest.approx(1 - accuracy_of(model, x, y), rel=1e-5)
    assert "<b>$\\x$\\n and d" in str(report)
    assert "&lt;b&gt;" in report._repr_html_() and "<b>" not in report._repr_html_()
    figure = report.plot()
    labels = [ax.get_ylabel() for ax in figure.axes]
    assert labels == ["accuracy", "held_out_error", "risk (lower is better)", "boundary complexity"]
    result = callback.results[0]
    drawn = [line.get_ydata()[0] for line in figure.axes[3].lines[:2]]
    assert drawn == pytest.approx([result.mean, result.flat_reference])
    assert f"{result.mean:.3f} ± {result.stderr:.3f}" in " ".join(str(report).split())
    plt.close(figure)


@pytest.mark.any_backend
def test_with_no_held_out_rows_the_confusions_are_the_parts_of_risk():
    callback = DBCCallback(n_pairs=0, folds=0)
    frozen(linear(n_classes=4)).fit(*blobs(400, n_classes=4), callbacks=[callback], verbose=0)
    assert sum(callback.report().confusion_rates) == pytest.approx(callback.results[0].risk)


def test_the_plot_has_the_compiled_metrics_whatever_their_names():
    x, y = blobs()
    metrics = [keras.metrics.AUC(name="auc"), keras.metrics.BinaryAccuracy(name="$hit_loss")]
    model = frozen(linear(single=True, activation="sigmoid"), "bce", metrics=metrics)
    callback = DBCCallback(n_pairs=0)
    logs = model.fit(x, y, epochs=2, validation_split=0.2, callbacks=[callback], verbose=0).history
    figure = callback.report().plot()
    drawn = {ax.get_ylabel(): [line.get_ydata() for line in ax.lines[:2]] for ax in figure.axes}
    assert set(drawn) == {"auc", "$hit_loss", "held_out_error", "risk (lower is better)"}
    for name in ("auc", "$hit_loss"):
        np.testing.assert_allclose(drawn[name], [logs[name], logs[f"val_{name}"]])
    plt.close(figure)


@pytest.mark.any_backend
def test_a_healthy_run_gives_no_warning_though_its_first_dbc_is_nan():
    _, history = run([CONSTANT, GOOD], DBCCallback(**SMALL), DBCEarlyStopping())
    assert np.isfinite(history["dbc"]).tolist() == [False, True]
