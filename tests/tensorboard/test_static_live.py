"""The DBC tab while a model trains."""

import shutil

import keras
import pytest

from keras_dbc import DBCCallback
from tests.helpers import blobs, curved, frozen
from tests.release_1.write_fixtures import STORED
from tests.tensorboard.browser import BROWSER_TEST, browser, expect, open_tab, tensorboard

pytestmark = [*BROWSER_TEST, pytest.mark.oldest]


@pytest.fixture
def view(tmp_path, playwright):
    with (
        tensorboard(tmp_path, "--load_fast=false") as url,
        browser(playwright, color_scheme="dark") as (page, problems),
    ):
        page.set_viewport_size({"width": 900, "height": 500})
        yield page, open_tab(page, url)
    assert not problems


def test_it_starts_empty_follows_the_theme_holds_still_and_follows_a_second_fit(view, tmp_path):
    page, tab = view
    expect(tab.locator("#empty")).to_contain_text('DBCCallback(log_dir="logs")')
    expect(tab.locator("html")).to_have_class("dark")
    page.locator("app-header-dark-mode-toggle button").click()
    page.get_by_role("menuitem", name="Light").click()
    expect(tab.locator("html")).not_to_have_class("dark")
    chart, states = tab.locator("#dbc_bend > svg"), []

    def watch(epoch, _):
        if epoch == 2:  # a run whose name sorts first
            shutil.copytree(STORED / "logs", tmp_path / "a")
            expect(tab.locator("#picker option")).to_have_count(2)
        if epoch:
            expect(tab.locator("#details")).to_have_attribute("data-shown", f"train:{epoch}")
            if epoch == 1:
                chart.focus()
            expect(chart).to_be_focused()
            place = chart.evaluate("node => node.getBoundingClientRect().top")
            states.append((place, chart.locator(".curve").get_attribute("stroke")))

    callbacks = [
        keras.callbacks.TensorBoard(tmp_path, write_graph=False),
        DBCCallback(),
        keras.callbacks.LambdaCallback(on_epoch_begin=watch),
    ]
    frozen(curved(), metrics=["accuracy"]).fit(*blobs(), epochs=4, callbacks=callbacks, verbose=0)
    assert states[0][0] < 500  # so the page has scrolled
    places, colors = zip(*states, strict=True)
    assert max(places) - min(places) < 1  # A page scrolls by whole pixels, and lines are not whole.
    assert colors == (colors[0],) * 3

    def watch_again(epoch, _):
        if epoch == 1:
            expect(tab.locator("#slider output")).to_contain_text("Epoch 1 of 1")
            expect(tab.locator("#verdict")).to_contain_text("Epoch 1 is the one to keep so far")
            expect(tab.locator("#estimate, #calibration")).to_have_count(0)
            expect(tab.locator("#details")).to_have_attribute("data-shown", "train:1")

    expect(tab.locator("#verdict")).to_contain_text("The model has the last epoch, 4")
    callbacks[-1] = keras.callbacks.LambdaCallback(on_epoch_begin=watch_again)
    model = frozen(curved(), metrics=["accuracy"])
    model.fit(*blobs(seed=1), epochs=2, validation_split=0.5, callbacks=callbacks, verbose=0)
    expect(tab.locator("#verdict")).to_contain_text("The model has the last epoch, 2")
    expect(tab.locator("#certainty .said")).to_have_text(callbacks[1].report().assessment.sentence)
    expect(tab.locator("#dbc .sentence")).to_have_text(callbacks[1].report().dbc_sentence)
