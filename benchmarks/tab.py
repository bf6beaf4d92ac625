"""How long the DBC tab takes to draw 20 runs of 200 epochs with 100 classes."""

import shutil
import tempfile
import time
from pathlib import Path

from keras_dbc import DBCCallback
from tests.helpers import blobs, trainable
from tests.tensorboard.browser import browser, open_tab, tensorboard


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        callback = DBCCallback(n_pairs=500, n_neighbors=5, log_dir=Path(folder, "run00"))
        x, y = blobs(1000, d=20, n_classes=100)
        trainable(20, 100).fit(x, y, epochs=200, batch_size=250, callbacks=[callback], verbose=0)
        for index in range(1, 20):
            shutil.copytree(Path(folder, "run00"), Path(folder, f"run{index:02}"))
        for loader in ("--load_fast=true", "--load_fast=false"):
            with tensorboard(folder, loader) as url, browser() as (page, problems):
                tab = open_tab(page, url)
                tab.locator("select").select_option("run19/train", timeout=120_000)
                time.sleep(10)  # lets TensorBoard finish loading the last run
                frame = next(f for f in page.frames if "name=dbc" in f.url)
                times = []
                for _ in range(5):
                    start = time.perf_counter()
                    frame.goto(frame.url)
                    tab.locator("#matrix canvas").wait_for()
                    tab.locator("#comparison tr").nth(20).wait_for()
                    times.append(time.perf_counter() - start)
                    time.sleep(2)
                print(f"{loader}: drawn in", *(f"{t:.2f}" for t in sorted(times)), "s")
                assert tab.locator("#slider input").get_attribute("max") == "199"
                assert not problems, problems


if __name__ == "__main__":
    main()
