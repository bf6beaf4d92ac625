"""The DBC tab's charts and address, in real TensorBoard and a real browser."""

import re
import urllib.parse

import numpy as np
import pytest

from keras_dbc.utils import printing
from tests.helpers import NO_SCORE
from tests.tensorboard.browser import BROWSER_TEST, expect
from tests.tensorboard.runs import HOSTILE

pytestmark = [*BROWSER_TEST, pytest.mark.filterwarnings(NO_SCORE)]
BOTH_LOADERS = pytest.mark.parametrize("view", ["url", "python_url"], indirect=True)


def box(view, selector):
    return view.find(selector).bounding_box()


def assert_reads(view, history, epoch, keys=("dbc", "dbc_risk", "dbc_bend", "accuracy")):
    expect(view.find("#slider output")).to_contain_text(f"Epoch {epoch + 1} of")
    for key in keys:
        chart = "metric-chart" if key == "accuracy" else key
        text = view.find(f"#{chart} .values data").first.inner_text().replace("–", "nan")
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        assert value == pytest.approx(history[key][epoch], abs=5.1e-4, nan_ok=True)


@BOTH_LOADERS
def test_every_epoch_of_a_long_run_shows_and_names_stay_text(view):
    run = view.show("a")
    expect(view.find("#slider input")).to_have_attribute("max", "109")
    expect(view.find("#verdict")).to_contain_text(f"kept epoch {run.kept + 1}")
    assert view.find("#dbc_risk .line.curve").get_attribute("d").count("L") == 109
    for epoch in (77, 109):
        view.find("#slider input").fill(str(epoch))
        assert_reads(view, run.history, epoch)
        expect(view.find("#details")).to_have_attribute("data-shown", f"a/train:{epoch + 1}")
        valid = np.isfinite(run.callback.results[epoch].scores).sum()
        expect(view.find("#histogram")).to_contain_text(f"{valid} of 18 sets")
    expect(view.find("#confusions")).to_contain_text(HOSTILE)
    expect(view.find("img, b")).to_have_count(0)
    expect(view.find("#images canvas")).to_have_count(9)


def test_three_curves_share_a_chart_for_the_metric_that_is_picked(view):
    run = view.show("digits")
    for metric, write in {"accuracy": "{:.1%}".format, "loss": printing.number}.items():
        view.find("#metric select").select_option(metric)
        expect(view.find("#metric-chart h3")).to_contain_text(metric)
        for kind, prefix in {"folds": "cv_", "validation": "val_", "training": ""}.items():
            values = run.history[prefix + metric]
            line = view.find(f"#metric-chart .line.{kind}")
            assert line.get_attribute("d").count("L") == len(values) - 1
            shown = view.find(f"#metric-chart [data-kind={kind}] data")
            expect(shown).to_have_text(write(values[run.kept]))
    expect(view.find("#metric-chart .kept-label")).to_have_text("kept")
    assert "dbcMetric=loss" in view.page.url


def test_risk_stands_just_under_the_validation_curve_on_the_same_axis(view):
    view.show("digits")
    validation = box(view, "#metric-chart .line.validation")
    risk = box(view, "#dbc_risk .line.curve")
    assert 0 < risk["y"] - validation["y"] < 300
    assert risk["x"] == pytest.approx(validation["x"], abs=3)
    assert risk["width"] == pytest.approx(validation["width"], abs=3)


def test_epochs_that_were_not_measured(view):
    run = view.show("sparse")
    expect(view.find("#dbc_risk .measured")).to_have_count(8)
    expect(view.find("#slider output")).to_have_text("Epoch 20 of 20 (best)")
    view.find("#slider input").fill("3")
    view.find("#metric-chart > svg").press("ArrowRight")
    assert_reads(view, run.history, 4, ["dbc_risk", "accuracy"])
    expect(view.find("#dbc h3 small")).to_have_text("epoch 4")  # the nearest that has a value
    expect(view.find("#slider output")).to_have_text("Epoch 5 of 20 (not measured)")
    boxes = [view.find("#slider input").bounding_box()]
    for epoch in (3, 19):
        view.find("#slider input").fill(str(epoch))
        expect(view.find("#details")).to_have_attribute("data-shown", f"sparse/train:{epoch + 1}")
        boxes.append(view.find("#slider input").bounding_box())
    assert len({(box["x"], box["width"]) for box in boxes}) == 1
    expect(view.find("#plane")).to_contain_text("pictures=False")
    expect(view.find("#slider, #answer, #charts")).not_to_contain_text(["kept"])


def test_no_run_is_overlaid_until_it_is_ticked(view):
    view.show("split")
    expect(view.find("#comparison input:checked")).to_have_count(0)
    expect(view.find("path.overlay")).to_have_count(0)


def test_values_of_overlaid_runs_by_hover_and_by_keyboard(view, logs):
    view.show("split")
    view.row("a").locator("input").check()
    risks = logs[1]["a"].history["dbc_risk"]
    value = view.find("#dbc_risk .values li").filter(has_text=re.compile("^a/"))
    view.find("#dbc_risk > svg").hover(position={"x": 1, "y": 50})
    expect(value).to_contain_text(f"{risks[0]:.3f}")
    view.find("#dbc_risk > svg").press("ArrowRight")
    expect(value).to_contain_text(f"{risks[1]:.3f}")


def test_the_run_that_the_page_picks_is_in_the_address(view):
    view.page.goto("about:blank")
    view.page.goto(f"{view.url}#dbc")
    expect(view.find("#verdict")).to_be_visible()
    picked = view.find("#picker select").input_value()
    assert f"dbcRun={picked}" in urllib.parse.unquote(view.page.url)


def test_a_reload_restores_the_view(view):
    view.find("#slider input").fill("0")
    view.row("<b>").locator("input").check()
    view.page.reload()
    expect(view.find("#details")).to_have_attribute("data-shown", "poor/train:1")
    expect(view.row("<b>").locator("input")).to_be_checked()
    expect(view.find("#dbc_risk .values")).to_contain_text("<b>")


def test_a_link_pasted_into_the_open_page_is_followed_with_its_pair(view):
    view.show("digits")
    view.find("#confusions button").nth(2).click()
    link, title = view.page.url, view.find("#plane h3").inner_text()
    view.show("poor")
    view.page.goto(link)  # only the fragment differs, so nothing is loaded again
    expect(view.find("#picker select")).to_have_value("digits/train")
    expect(view.find("#confusions button").nth(2)).to_have_attribute("aria-pressed", "true")
    expect(view.find("#plane h3")).to_have_text(title)


def test_a_link_to_a_missing_run_shows_no_other(view):
    view.page.goto(f"{view.url}#dbc&dbcRun=gone")
    expect(view.find("#missing")).to_contain_text("“gone”")
    expect(view.find("#answer, #charts").filter(visible=True)).to_have_count(0)
    view.show("a")
    expect(view.find("#missing")).to_have_count(0)


@pytest.mark.parametrize("width", [1280, 600])
def test_long_names_are_whole_and_so_is_the_layout(view, width):
    view.page.set_viewport_size({"width": width, "height": 720})
    view.show("long")
    spills = "all => all.filter(node => node.scrollWidth > node.clientWidth + 1).length"
    assert view.find("html, .card, .card span, .card h3").evaluate_all(spills) == 0


def test_the_answers_fit_the_first_screen(view):
    view.show("digits")
    for part in (
        "#verdict",
        "#estimate",
        "#interval",
        "#metric-chart",
        "#dbc_risk > svg",
        "#dbc > svg",
    ):
        found = box(view, part)
        assert found["y"] + found["height"] < 720, part
    assert box(view, "#metric-chart")["y"] == box(view, "#dbc")["y"]


@pytest.mark.parametrize("width", [1280, 400])
def test_the_slider_is_usable_beside_all_that_it_changes(view, width):
    view.page.set_viewport_size({"width": width, "height": 720})
    view.show("digits")
    view.find("#histogram").scroll_into_view_if_needed()
    slider = box(view, "#slider input")
    assert slider["width"] >= 120
    assert 0 < slider["y"] < 720


def test_switching_runs_while_the_server_is_unreachable_clears_the_details(view):
    view.show("a")
    view.page.route("**/plugin/dbc/**", lambda route: route.abort())
    view.find("#picker select").select_option("poor/train")
    expect(view.find("#error")).to_contain_text("Cannot load")
    expect(view.find("#details > *, #answer > *").filter(visible=True)).to_have_count(0)
    view.page.unroute("**/plugin/dbc/**")
    expect(view.find("#details")).to_have_attribute("data-shown", "poor/train:2")
    view.problems[:] = [problem for problem in view.problems if "ERR_FAILED" not in str(problem)]


def test_a_run_of_risk_alone_looks_complete(view):
    run = view.show("alone")
    expect(view.find("#dbc_risk data").first).to_have_text(f"{run.history['dbc_risk'][-1]:.3f}")
    expect(view.find("#confusions li")).to_have_count(3)
    expect(view.find("#dbc, #dbc_bend, #plane, #histogram, #pair-list")).to_have_count(0)
    expect(view.find("#verdict, #assessment, #suspects")).to_have_count(3)
    assert "boundary" not in view.find("main").inner_text().lower()


def test_diverged_weights(view):
    run = view.show("<b>")
    expect(view.find("#verdict")).to_contain_text("Diverged. DBCEarlyStopping kept epoch 5")
    expect(view.find("#sentence")).to_contain_text("since epoch 6")
    view.find("#slider input").fill("5")
    assert_reads(view, run.history, 5)
    expect(view.find("#histogram")).to_contain_text("No set has a score")
    expect(view.find("#dbc_risk data").first).to_have_text("–")
    expect(view.find("main")).not_to_contain_text("NaN")


@BOTH_LOADERS
def test_logs_that_are_old_cut_short_or_too_new(view, logs):
    view.show("old")
    expect(view.find("#verdict")).to_contain_text("Still improving. DBCEarlyStopping chose epoch 6")
    expect(view.find("#set-plane .crossing")).to_have_count(3)
    expect(view.find("#images canvas")).to_have_count(9)
    expect(view.find("#histogram svg")).to_be_visible()
    view.show("release_2")
    expect(view.find("#verdict")).to_contain_text("Getting worse. DBCEarlyStopping chose epoch 2")
    expect(view.find("#confusions li")).to_have_count(3)
    expect(view.find("#suspects, #plane canvas, #set-plane canvas")).to_have_count(3)
    view.show("release_3_table")
    expect(view.find("#verdict")).to_contain_text("Overfitting. Epoch 1 was the best")
    expect(view.find("#certainty .said")).to_contain_text("about 75% (69% to 80%)")
    expect(view.find("#estimate dd, #interval dd")).to_have_text(["75%", "69% to 80%"])
    view.show("cut")
    view.find("#slider input").fill("9")
    assert_reads(view, logs[1]["a"].history, 9)
    view.find("#picker select").select_option("newer")
    expect(view.find("#warning")).to_contain_text("format 6. Upgrade")
