"""The DBC tab's charts and address, in real TensorBoard and a real browser."""

import re

import numpy as np
import pytest

from tests.helpers import NO_SCORE
from tests.tensorboard.browser import BROWSER_TEST, expect
from tests.tensorboard.conftest import LOADERS
from tests.tensorboard.runs import HOSTILE

pytestmark = [*BROWSER_TEST, pytest.mark.filterwarnings(NO_SCORE)]


def assert_reads(view, history, epoch):
    expect(view.find("#slider output")).to_contain_text(f"Epoch {epoch + 1} of")
    for key in ("dbc", "dbc_risk", "dbc_bend", "accuracy", "loss"):
        text = view.find(f"#{key} output").inner_text().replace("–", "nan")
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        assert value == pytest.approx(history[key][epoch], abs=5.1e-4, nan_ok=True)


@pytest.mark.parametrize("server", LOADERS, indirect=True)
def test_every_epoch_of_a_long_run_shows_and_names_stay_text(view):
    run = view.show("a")
    expect(view.find("#slider input")).to_have_attribute("max", "109")
    expect(view.find("#verdict")).to_contain_text(f"kept epoch {run.kept + 1}")
    assert view.find("#dbc_risk .curve").get_attribute("d").count("L") == 109
    for epoch in (77, 109):
        view.find("#slider input").fill(str(epoch))
        assert_reads(view, run.history, epoch)
        expect(view.find("#details")).to_have_attribute("data-shown", f"a/train:{epoch + 1}")
        valid = np.isfinite(run.callback.results[epoch].scores).sum()
        expect(view.find("#histogram")).to_contain_text(f"{valid} of 18 sets")
    expect(view.find("#confusions")).to_contain_text(HOSTILE)
    expect(view.find("img, b")).to_have_count(0)
    expect(view.find("#images canvas")).to_have_count(9)


def test_overfitting_is_named_beside_its_validation_curves(view):
    run = view.show("digits")
    expect(view.find("#verdict")).to_contain_text(
        f"Overfitting. DBCEarlyStopping kept epoch {run.kept + 1}"
    )
    for key in ("accuracy", "loss"):
        assert (
            view.find(f"#{key} .reference").get_attribute("d").count("L")
            == len(run.history[key]) - 1
        )
    expect(view.find("#accuracy .values")).to_contain_text(
        f"{run.history['val_accuracy'][run.kept]:.1%}"
    )


def test_epochs_that_were_not_measured(view):
    run = view.show("sparse")
    expect(view.find("#dbc_risk .measured")).to_have_count(8)
    expect(view.find("#slider output")).to_have_text("Epoch 20 of 20 (best)")
    view.find("#slider input").fill("3")
    view.find("#accuracy > svg").press("ArrowRight")
    assert_reads(view, run.history, 4)
    expect(view.find("#slider output")).to_have_text("Epoch 5 of 20 (not measured)")
    boxes = [view.find("#slider input").bounding_box()]
    for epoch in (3, 19):
        view.find("#slider input").fill(str(epoch))
        expect(view.find("#details")).to_have_attribute("data-shown", f"sparse/train:{epoch + 1}")
        boxes.append(view.find("#slider input").bounding_box())
    assert len({(box["x"], box["width"]) for box in boxes}) == 1
    expect(view.find("#plane")).to_contain_text("pictures=False")
    assert "kept" not in view.find("main").inner_text()


def test_values_of_overlaid_runs_by_hover_and_by_keyboard(view, logs):
    view.show("split")
    other, value = (
        logs[1]["a"].history["dbc_risk"],
        view.find("#dbc_risk .values li").filter(has_text=re.compile("^a/")),
    )
    view.find("#dbc_risk > svg").hover(position={"x": 1, "y": 50})
    expect(value).to_contain_text(f"{other[0]:.3f}")
    view.find("#dbc_risk > svg").press("ArrowRight")
    expect(value).to_contain_text(f"{other[1]:.3f}")


def test_a_reload_or_a_link_restores_the_view(view):
    view.show("poor")
    view.find("#slider input").fill("0")
    view.find("#comparison tr").filter(has_text="<b>/train").locator("input").uncheck()
    link = view.page.url
    for reopen in (view.page.reload, lambda: (view.page.goto("about:blank"), view.page.goto(link))):
        reopen()
        expect(view.find("#details")).to_have_attribute("data-shown", "poor/train:1")
        expect(
            view.find("#comparison tr").filter(has_text="<b>/train").locator("input")
        ).not_to_be_checked()
        expect(view.find("#dbc_risk .values")).not_to_contain_text("<b>")


def test_a_link_pasted_into_the_open_page_is_followed_with_its_pair(view):
    view.show("digits")
    view.find("#confusions button").nth(2).click()
    link, title = view.page.url, view.find("#plane h3").inner_text()
    view.show("poor")
    view.page.goto(link)  # only the fragment differs, so nothing is loaded again
    expect(view.find("select")).to_have_value("digits/train")
    expect(view.find("#confusions button").nth(2)).to_have_attribute("aria-pressed", "true")
    expect(view.find("#plane h3")).to_have_text(title)


def test_a_link_to_a_missing_run_shows_no_other(view):
    view.page.goto(f"{view.url}#dbc&dbcRun=gone")
    expect(view.find("#missing")).to_contain_text("“gone”")
    expect(view.find("#answer")).to_be_hidden()
    view.show("a")
    expect(view.find("#missing")).to_have_count(0)


def test_overlays_do_not_flatten_the_selected_run(view):
    view.show("alone")  # its loss is far below that of the poor run, and it has fewer epochs than a
    expect(view.find("#loss .values")).to_contain_text("poor/train")
    chart, curve = (view.find(f"#loss {part}").bounding_box() for part in ("> svg", ".curve"))
    assert curve["height"] > chart["height"] / 4 and curve["width"] > chart["width"] / 3


@pytest.mark.parametrize("width", [1280, 600])
def test_long_names_leave_the_layout_whole(view, width):
    view.page.set_viewport_size({"width": width, "height": 720})
    view.show("long")
    spills = "all => all.filter(node => node.scrollWidth > node.clientWidth + 1).map(n => n.id)"
    assert view.find("html, .card").evaluate_all(spills) == []
    assert view.find("#confusions").bounding_box()["height"] < 600


def test_the_answer_fits_the_first_screen_and_the_rest_follows_in_order(view):
    view.show("digits")
    parts = "#verdict", "#assessment", "#dbc_risk > svg", "#slider", "#suspects", "#dbc"
    verdict, assessment, chart, slider, fix, dbc = (view.find(p).bounding_box() for p in parts)
    assert max(box["y"] + box["height"] for box in (verdict, assessment, chart, slider)) < 720
    assert chart["width"] > 600 and slider["y"] < fix["y"] < dbc["y"]


def test_switching_runs_while_the_server_is_unreachable_clears_the_details(view):
    view.show("a")
    view.page.route("**/plugin/dbc/**", lambda route: route.abort())
    view.find("select").select_option("poor/train")
    expect(view.find("#error")).to_contain_text("Cannot load")
    expect(view.find("#details > *")).to_have_count(0)
    view.page.unroute("**/plugin/dbc/**")
    expect(view.find("#details")).to_have_attribute("data-shown", "poor/train:2")
    view.problems[:] = [problem for problem in view.problems if "ERR_FAILED" not in str(problem)]


def test_a_run_of_risk_alone_looks_complete(view):
    run = view.show("alone")
    expect(view.find("#dbc_risk output")).to_have_text(f"{run.history['dbc_risk'][-1]:.3f}")
    expect(view.find("#confusions li")).to_have_count(3)
    expect(view.find("#dbc, #dbc_bend, #plane, #histogram, #matrix")).to_have_count(0)
    expect(view.find("#verdict, #assessment, #suspects")).to_have_count(3)
    assert "boundary" not in view.find("main").inner_text().lower()


def test_diverged_weights(view):
    run = view.show("<b>")
    expect(view.find("#verdict")).to_contain_text("Diverged. DBCEarlyStopping kept epoch 5")
    expect(view.find("#sentence")).to_contain_text("since epoch 6")
    view.find("#slider input").fill("5")
    assert_reads(view, run.history, 5)
    expect(view.find("#histogram")).to_contain_text("No set has a score")
    expect(view.find("#dbc_risk output")).to_have_text("–")
    expect(view.find("main")).not_to_contain_text("NaN")


@pytest.mark.parametrize("server", LOADERS, indirect=True)
def test_logs_that_are_old_cut_short_or_too_new(view, logs):
    view.show("old")
    expect(view.find("#verdict")).to_contain_text("Still improving. DBCEarlyStopping chose epoch 6")
    expect(view.find("#set-plane .crossing")).to_have_count(3)
    expect(view.find("#images canvas")).to_have_count(9)
    expect(view.find("#matrix canvas, #histogram svg")).to_have_count(2)
    view.show("release_2")
    expect(view.find("#verdict")).to_contain_text("Getting worse. DBCEarlyStopping chose epoch 2")
    expect(view.find("#confusions li")).to_have_count(3)
    expect(view.find("#suspects, #plane canvas, #set-plane canvas")).to_have_count(3)
    view.show("cut")
    view.find("#slider input").fill("9")
    assert_reads(view, logs[1]["a"].history, 9)
    view.find("select").select_option("newer")
    expect(view.find("#warning")).to_contain_text("format 5. Upgrade")
