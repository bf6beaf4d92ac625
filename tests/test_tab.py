"""The DBC tab, in real TensorBoard and a real browser."""

import os

import keras
import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.stats import wilcoxon

from keras_dbc import DBCCallback, DBCEarlyStopping
from keras_dbc.tensorboard import schema, summaries
from keras_dbc.tensorboard.events import EventFile
from tests.browser import CHROMIUM, browser, open_tab, tensorboard
from tests.helpers import SetWeights, blobs, curved, frozen, nearest_centre, only_on

HOSTILE = '<img src=x onerror="console.error(1)">'
expect.set_options(timeout=30_000)

pytestmark = pytest.mark.filterwarnings("ignore::keras_dbc.DBCWarning")
needs_browser = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("CI"), reason="needs chromium on PATH, or $CHROMIUM"
)


def fit(folder, epochs, seed=0, script=None, **options):
    x, y = blobs(90, 64, 3, seed)
    keras.utils.set_random_seed(epochs)
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(3)]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    measure = DBCCallback(n_pairs=18, n_neighbors=3, log_dir=folder, **options)
    stopper = DBCEarlyStopping(patience=epochs)
    callbacks = [*([SetWeights(script)] if script else []), measure, stopper]
    x = x.reshape(-1, 8, 8, 1)
    history = model.fit(x, y, epochs=epochs, batch_size=9, callbacks=callbacks, verbose=0)
    return history.history, measure.results, stopper.best_epoch


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    root, good = tmp_path_factory.mktemp("logs"), nearest_centre(64, 3)
    runs = {
        "a": fit(root / "a", 150, class_names=[HOSTILE, "two", "three"]),
        "<b>": fit(root / "<b>", 4, script=[good, good, [np.nan * w for w in good]]),
        "other": fit(root / "other", 3, seed=1, script=[good], pictures=False, every=2),
    }
    (file,) = (root / "a/train").iterdir()
    (root / "cut/train").mkdir(parents=True)
    (root / "cut/train" / file.name).write_bytes(file.read_bytes()[: file.stat().st_size // 5])
    newer = summaries.record(schema.RUN_TAG, {"version": schema.FORMAT_VERSION + 1})
    EventFile(root / "newer").write(summaries.serialize([newer]), 0)
    return root, runs


def assert_shows(tab, run, history, epoch):
    expect(tab.locator("#details")).to_have_attribute("data-shown", f"{run}/train:{epoch + 1}")
    expect(tab.locator("#slider output")).to_contain_text(f"Epoch {epoch + 1} ")
    for key in ("dbc", "dbc_risk", "dbc_bend", "accuracy"):
        text = tab.locator(f"#{key} output").inner_text()
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        assert value == pytest.approx(history[key][epoch], abs=5.1e-4, nan_ok=True)


@needs_browser
@only_on("tensorflow")  # the page is the same for all, and test_events covers each one's files
@pytest.mark.parametrize(
    "flags", [["--load_fast=true"], ["--load_fast=false", "--path_prefix=/a/b"]]
)
def test_the_tab(logs, flags):
    root, runs = logs
    history, results, kept = runs["a"]
    with tensorboard(root, *flags) as url, browser() as (page, problems):
        tab = open_tab(page, url)
        expect(tab.locator("select option")).to_have_count(5)
        tab.locator("select").select_option("a/train")
        expect(tab.locator("#slider input")).to_have_attribute("max", "149")
        assert_shows(tab, "a", history, kept)
        expect(tab.locator("#verdict")).to_contain_text(f"kept epoch {kept + 1}")
        assert tab.locator("#dbc_risk .curve").get_attribute("d").count("L") == 149
        for epoch in (77, 149):
            tab.locator("#slider input").fill(str(epoch))
            assert_shows(tab, "a", history, epoch)
            valid = np.isfinite(results[epoch].scores).sum()
            expect(tab.locator("#histogram")).to_contain_text(f"{valid} of 18 sets")
            highest = np.nanmax(results[epoch].by_class_pair)
            expect(tab.locator("#matrix li").first).to_contain_text(f"{highest:.3f}")
        expect(tab.locator("#matrix")).to_contain_text(HOSTILE)
        expect(tab.locator("img, b")).to_have_count(0)
        expect(tab.locator("#images canvas")).to_have_count(9)
        expect(tab.locator("#plane .crossing")).to_have_count(3)

        table = tab.locator("#comparison tr")
        expect(table.filter(has_text="other/train")).to_contain_text("not comparable")
        difference = runs["<b>"][1][0].scores - results[kept].scores
        p = wilcoxon(difference[np.isfinite(difference)]).pvalue / 2
        expected = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
        expect(table.filter(has_text="<b>/train")).to_contain_text(expected)
        expect(tab.locator("#dbc .overlay")).to_have_count(2)
        table.filter(has_text="cut/train").locator("input").uncheck()
        expect(tab.locator("#dbc .overlay")).to_have_count(1)

        tab.locator("select").select_option("<b>/train")
        expect(tab.locator("#verdict")).to_contain_text("Measurements failing")
        tab.locator("#slider input").fill("3")
        assert_shows(tab, "<b>", runs["<b>"][0], 3)
        expect(tab.locator("#histogram")).to_contain_text("No set has a score")

        tab.locator("select").select_option("other/train")
        tab.locator("#slider input").fill("1")
        assert_shows(tab, "other", runs["other"][0], 2)
        expect(tab.locator("#plane")).to_contain_text("pictures=False")

        tab.locator("select").select_option("cut/train")
        tab.locator("#slider input").fill("9")
        assert_shows(tab, "cut", history, 9)
        tab.locator("select").select_option("newer")
        expect(tab.locator("#warning")).to_contain_text("Upgrade")
    assert not problems


@needs_browser
def test_empty_state_themes_and_live_refresh_in_a_shared_run(tmp_path):
    with (
        tensorboard(tmp_path, "--load_fast=false") as url,
        browser(color_scheme="dark") as (page, problems),
    ):
        tab = open_tab(page, url)
        expect(tab.locator("#empty")).to_contain_text('DBCCallback(log_dir="logs")')
        expect(tab.locator("html")).to_have_class("dark")
        page.locator("app-header-dark-mode-toggle button").click()
        page.get_by_role("menuitem", name="Light").click()
        expect(tab.locator("html")).not_to_have_class("dark")

        def watch(epoch, _):
            if epoch:
                expect(tab.locator("#slider input")).to_have_attribute("max", str(epoch - 1))
                expect(tab.locator("#warning")).to_contain_text("does not apply to this data")

        x, y = blobs()
        callbacks = [
            keras.callbacks.TensorBoard(tmp_path, write_graph=False),
            DBCCallback(),
            keras.callbacks.LambdaCallback(on_epoch_begin=watch),
        ]
        y = np.random.default_rng(0).permutation(y)
        frozen(curved()).fit(x, y, epochs=3, callbacks=callbacks, verbose=0)
    assert not problems
