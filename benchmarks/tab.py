"""How long the DBC tab takes to open a folder of 200 runs, each of 50 epochs with folds."""

import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page

from keras_dbc import DBCCallback
from tests.helpers import blobs, trainable
from tests.tensorboard.browser import browser, expect, open_tab, tensorboard

N_RUNS = 200
N_MODELS = 4  # The other runs are copies of these.
N_EPOCHS = 50
N_CLASSES = 10
N_OPENINGS = 5
LOADING_MS = 400_000  # for TensorBoard to read the files, which is not the tab's time


def write_sweep(folder: Path) -> None:
    x, y = blobs(1000, d=20, n_classes=N_CLASSES)
    for index in range(N_RUNS):
        run = folder / f"trial_{index}"
        if index < N_MODELS:
            model = trainable(20, N_CLASSES, seed=index, rate=0.001 * 3**index)
            callback = DBCCallback(folds=5, n_neighbors=5, log_dir=run)
            model.fit(x, y, epochs=N_EPOCHS, batch_size=250, callbacks=[callback], verbose=0)
        else:
            shutil.copytree(folder / f"trial_{index % N_MODELS}", run)


def opening_times(page: Page, url: str) -> list[float]:
    """From loading the tab's frame until its charts, ranking and pictures are all there."""
    tab = open_tab(page, url)
    ranking = tab.locator("#ranking")
    expect(ranking).to_contain_text(f"of the {N_RUNS} runs", timeout=LOADING_MS)
    frame = next(frame for frame in page.frames if "name=dbc" in frame.url)
    times = []
    for _ in range(N_OPENINGS):
        time.sleep(2)
        start = time.perf_counter()
        frame.goto(frame.url)
        tab.locator("#pair-list li").first.wait_for()
        times.append(time.perf_counter() - start)
        assert f"of the {N_RUNS} runs" in ranking.inner_text()
        assert tab.locator("#set-plane canvas, #metric-chart .line.folds").count() == 2
    return sorted(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_sweep(Path(folder))
        for loader in ("--load_fast=true", "--load_fast=false"):
            with (
                tensorboard(folder, loader, reload_seconds=5) as url,  # as by default
                browser() as (page, problems),
            ):
                times = opening_times(page, url)
            print(f"{loader}: drawn in", *(f"{seconds:.2f}" for seconds in times), "s")
            assert not problems, problems


if __name__ == "__main__":
    main()
