"""Draws the pictures of the README and the docs into docs/images."""

import tempfile
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits, make_moons

from benchmarks.datasets.split import Split
from benchmarks.speed.networks import classifier
from benchmarks.stopping.recording import default_meter
from keras_dbc import DBCCallback, DBCEarlyStopping
from keras_dbc.risk.referee import Referee
from tests.tensorboard.browser import browser, expect, open_tab, tensorboard

FOLDER = Path(__file__).parents[1] / "docs/images"
COLORS = np.array(["#2a6fdb", "#e8710a"])


def _mlp(width: int, n_classes: int, depth: int) -> keras.Model:
    keras.utils.set_random_seed(0)
    hidden = (keras.layers.Dense(256, "relu") for _ in range(depth))
    return classifier((width,), *hidden, n_classes=n_classes)


def stand_ins() -> None:
    """Real stand-ins, the real referee and a real model, on rows of two columns."""
    x, y = make_moons(110, noise=0.13, random_state=1)
    x = (3 * (x - x.mean(axis=0))).astype("float32")
    y[::11] = 1 - y[::11]
    model = _mlp(2, 2, 4)
    model.fit(x, y, epochs=1500, batch_size=len(x), verbose=0)
    made = default_meter(model, Split(x, y, x, y)).stand_ins
    (points,) = made.make(np.arange(330))
    labels = made.opinion.answers[:330, 0]
    across, up = np.meshgrid(np.linspace(-5.6, 5.6, 300), np.linspace(-3.4, 3.4, 200))
    grid = np.c_[across.ravel(), up.ravel()].astype("float32")
    referee = Referee(x, y[:, None], np.ones(len(y)), np.arange(len(y)), 0)
    leads = np.diff([referee.scores(grid)[:, 0], model.predict_on_batch(grid)])
    titles = (
        "1. A model memorises its training samples,\nwrong labels included",
        "2. Stand-ins blend neighbouring samples.\nA simple referee checks their labels",
        "3. The model gets stand-ins wrong (×).\nThat error is the risk",
    )
    figure, panels = plt.subplots(1, 3, figsize=(12, 3.2), layout="constrained")
    for panel, title, lead in zip(panels, titles, leads[[1, 0, 1]], strict=True):
        panel.contourf(
            across, up, lead.reshape(up.shape), [-1e9, 0, 1e9], colors=COLORS, alpha=0.17
        )
        panel.set(title=title, xticks=[], yticks=[], xlim=(-5.6, 5.6), ylim=(-3.4, 3.4))
    panels[0].scatter(*x.T, s=28, c=COLORS[y], edgecolors="white")
    for panel in panels[1:]:
        panel.scatter(*points.T, s=14, marker="D", facecolors="none", edgecolors=COLORS[labels])
    is_wrong = model.predict_on_batch(points).argmax(axis=1) != labels
    panels[2].scatter(*points[is_wrong].T, s=45, marker="x", c="black")
    figure.savefig(FOLDER / "stand_ins.png", dpi=110)


def tab() -> None:
    """A run with validation data and no folds, on digits with a quarter of their labels spoiled."""
    x, y = load_digits(return_X_y=True)
    y[::4] = y[::-4]
    with tempfile.TemporaryDirectory() as logs:
        callbacks = [DBCCallback(folds=0, log_dir=logs), DBCEarlyStopping()]
        model = _mlp(64, 10, 2)
        model.fit(x, y, epochs=100, validation_split=0.3, callbacks=callbacks, verbose=0)
        with tensorboard(logs) as url, browser() as (page, _):
            page.set_viewport_size({"width": 1280, "height": 1130})
            expect(open_tab(page, url).locator("#plane canvas")).to_be_visible()
            page.screenshot(path=FOLDER / "tab.png")


if __name__ == "__main__":
    stand_ins()
    tab()
