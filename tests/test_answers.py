"""The report, and the suspect labels."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, suspect_labels
from tests.helpers import NO_SCORE, SMALL, blobs, frozen, linear, nearest_centre, trainable
from tests.test_stopping import CONSTANT, FAIR, GOOD, run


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
    frozen(linear(n_classes=4), metrics=["accuracy"]).fit(x, y, callbacks=[callback], verbose=0)
    report = callback.report()
    assert (report.confusions[0], len(report.confusions)) == ((1, 3), 6)
    assert sum(report.confusion_rates) == pytest.approx(callback.results[0].risk)
    assert "<b>$\\x$\\n and d" in str(report)
    assert "&lt;b&gt;" in report._repr_html_() and "<b>" not in report._repr_html_()
    figure = report.plot()
    assert [ax.get_ylabel() for ax in figure.axes] == ["accuracy", "risk (lower is better)"]
    plt.close(figure)


@pytest.mark.any_backend
def test_a_healthy_run_gives_no_warning_though_its_first_dbc_is_nan():
    _, history = run([CONSTANT, GOOD], DBCCallback(**SMALL), DBCEarlyStopping())
    assert np.isfinite(history["dbc"]).tolist() == [False, True]


def test_suspects_are_ranked_by_their_margins():
    x, y = blobs(n_classes=3)
    x, y = np.r_[x, x[:5]], np.r_[y, y[:5]]  # repeated rows are listed each time
    y[[10, 50, 90]] = (y[[10, 50, 90]] + 1) % 3
    w, b = nearest_centre(n_classes=3)
    logits = x @ w + b
    others = np.where(np.eye(3)[y], -np.inf, logits)
    scores = others.max(axis=1) - logits[np.arange(125), y]
    found = suspect_labels(linear(n_classes=3), x, y)
    assert set(found.rows[:3]) == {10, 50, 90}
    assert sorted(found.rows) == list(range(125))
    np.testing.assert_allclose(found.scores, np.sort(scores)[::-1], atol=1e-4)
    table = pd.DataFrame(found.to_records())
    np.testing.assert_array_equal(table.given, y[table.row])
    np.testing.assert_array_equal(table.suggested, others.argmax(axis=1)[table.row])
    assert str(found).splitlines()[1].startswith(str(found.rows[0]))
    assert "115 more rows" in found._repr_html_()
    assert not found.rows.flags.writeable
    assert len(suspect_labels(linear(n_classes=3), x, y, n=4)) == 4
    with pytest.raises(ValueError, match="`n` must be an integer"):
        suspect_labels(linear(n_classes=3), x, y, n=0)


@pytest.mark.any_backend
@pytest.mark.slow
def test_a_model_that_has_memorised_its_labels_is_warned_of():
    x, y = blobs(80, d=20)
    y[:24] = 1 - y[:24]
    model = trainable(20, extra=[lambda: layers.Dense(64, "relu")])
    model.fit(x, y, epochs=60, batch_size=80, verbose=0)
    with pytest.warns(DBCWarning, match="memorised"):
        suspect_labels(model, x, y)
