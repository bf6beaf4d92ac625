"""Whether the DBC tab explains what it shows, and what it leaves out."""

import collections
import csv
import re

import numpy as np
import pytest

from keras_dbc.utils import printing
from tests.helpers import NO_SCORE
from tests.tensorboard.browser import BROWSER_TEST, expect
from tests.tensorboard.runs import MISPLACED

pytestmark = [*BROWSER_TEST, pytest.mark.filterwarnings(NO_SCORE)]


def downloaded(view):
    with view.page.expect_download() as download:
        view.find("#suspects button").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_dbc_and_bend_come_with_their_meaning_and_the_reports_sentence(view):
    report = view.show("digits").callback.report()
    expect(view.find("#dbc")).to_contain_text(re.compile("DBC says how.*Lower is not better"))
    expect(view.find("#dbc .sentence, #dbc_bend .sentence")).to_have_text([report.dbc_sentence] * 2)
    expect(view.find("#dbc .values span")).to_have_text(["DBC", "flat reference"])
    assert view.find("#dbc .note").bounding_box()["y"] < 690


def test_the_band_is_one_standard_error(view):
    history = view.show("validated").history

    def heights(selector):
        path = view.find(selector).first.get_attribute("d")
        return np.array(re.findall(r",(-?[\d.]+)", path), float)

    line = heights("#dbc .line.curve")
    pixels_per_unit = np.ptp(line) / np.ptp(history["dbc"])
    below = heights("#dbc .band")[: len(line)] - line
    np.testing.assert_allclose(below / pixels_per_unit, history["dbc_stderr"], rtol=0.1)


def test_each_complex_pair_rests_on_several_sets_and_opens_its_picture(view):
    run = view.show("validated")
    scores = collections.defaultdict(list)
    for record in run.callback.to_records():
        if record["epoch"] == run.kept and record["n_valid"]:
            name = "class {} and class {}".format(
                *sorted([record["from_class"], record["into_class"]])
            )
            scores[name] += [record["dbc"]] * record["n_valid"]
    enough = [name for name in scores if len(scores[name]) >= 3]
    assert len(scores) > len(enough) >= 5
    names = sorted(enough, key=lambda name: -np.mean(scores[name]))[:5]
    expect(view.find("#pair-list li span")).to_have_text(names)
    for button, name in zip(view.find("#pair-list button").all(), names, strict=True):
        expect(button).to_contain_text(f"{len(scores[name])} sets{np.mean(scores[name]):.3f}")
        button.click()
        expect(view.find("#pair-plane h3")).to_have_text(f"Boundary between {name}")
        expect(view.find("#pair-plane canvas")).to_have_count(1)


def test_a_pair_without_a_picture_is_no_button(view):
    view.show("sparse")
    expect(view.find("#pair-list li")).to_have_count(3)
    expect(view.find("#pair-list button, #confusions button, #pair-plane")).to_have_count(0)


def test_random_labels_are_not_called_improving(view):
    view.show("random")
    expect(view.find("#verdict")).to_contain_text("Learned nothing.")


def test_a_run_with_validation_data_and_no_folds_is_complete(view):
    run = view.show("validated")
    report = run.callback.report()
    low, high = report.assessment.intervals["accuracy"]
    expect(view.find("#verdict")).to_contain_text(f"kept epoch {report.best_epoch + 1}.")
    expect(view.find("#estimate dd")).to_have_text(f"{run.history['val_accuracy'][run.kept]:.1%}")
    expect(view.find("#interval dd")).to_have_text(f"{low:.1%} to {high:.1%}")
    expect(view.find("#certainty .said")).to_have_text(report.assessment.sentence)
    expect(view.find("#suspects p").first).to_contain_text(f"About {run.suspects.n_wrong} of 300")
    rates = [f"{rate:.1%}" for rate in report.confusion_rates[:3]]
    expect(view.find("#confusions data")).to_have_text(rates)


@pytest.mark.parametrize(("name", "n_labels"), [("validated", 300), ("digits", 500)])
def test_the_tab_the_report_and_suspect_labels_count_wrong_labels_alike(view, name, n_labels):
    run = view.show(name)
    n_wrong = run.suspects.n_wrong
    expect(view.find("#suspects p").first).to_contain_text(f"About {n_wrong} of {n_labels}")
    sentence = run.callback.report().assessment.sentence
    assert f"About {n_wrong / n_labels:.0%} of the labels look wrong" in sentence


@pytest.mark.parametrize("name", ["validated", "digits"])
def test_calibration_is_the_reports(view, name):
    calibration = view.show(name).callback.report().assessment.calibration
    figures = "{confidence:.0%} sure on average, and {accuracy:.0%} right".format(**calibration)
    expect(view.find("#calibration")).to_contain_text(figures)
    for kind in ("before", "after"):
        dots = view.find(f"#calibration circle.{kind}").all()
        heights = [-float(dot.get_attribute("cy")) for dot in dots]
        assert np.corrcoef(heights, calibration[kind]["accuracy"])[0, 1] == pytest.approx(1)


def test_named_callbacks_share_the_charts_of_dbc_and_bend(view):
    run = view.show("validated")
    for key, digits in {"dbc": 3, "dbc_bend": 4}.items():
        keys = f"deep_{key}", f"val_{key}"
        texts = [f"{key}{run.history[key][run.kept]:.{digits}f}" for key in keys]
        expect(view.find(f"#{key} [data-kind=named]")).to_have_text(texts)
    expect(view.find("#dbc .band")).to_have_count(3)
    expect(view.find("#metric option")).to_have_text(["accuracy", "loss"])


def test_a_named_callback_alone_has_its_curve_and_no_verdict(view, logs):
    view.find("#picker select").select_option("named/train")
    expect(view.find("#sentence")).to_contain_text("measures only the boundary")
    expect(view.find("#dbc .values")).to_have_text(
        f"val_dbc{logs[1]['named'].history['val_dbc'][-1]:.3f}"
    )


def test_the_interval_and_its_sentence_are_of_the_chosen_metric(view):
    assessment = view.show("digits").callback.report().assessment
    view.find("#metric select").select_option("loss")
    interval = " to ".join(map(printing.number, assessment.intervals["loss"]))
    expect(view.find("#interval dd")).to_have_text(interval)
    figure = printing.number(assessment.metrics["loss"])
    expect(view.find("#certainty .said")).to_contain_text(
        f"loss of about {figure} (90% interval {interval})"
    )
    assert "accuracy" not in view.find("#certainty").inner_text()


@pytest.mark.parametrize("name", ["digits", "number"])
def test_the_verdicts_figures_are_on_a_chart(view, name):
    view.show(name)
    sentence = view.find("#sentence").inner_text()
    quoted = re.findall(r"([\d.]+) at epoch (\d+)", sentence)
    assert sentence.startswith("held_out_error") and quoted
    for figure, epoch in quoted[:2]:
        view.find("#slider input").fill(str(int(epoch) - 1))
        expect(view.find("[data-kind=held-out] data")).to_have_text(figure)


def test_validation_outside_the_folds_interval_is_remarked_on(view):
    run = view.show("shifted")
    figure = f"{run.history['val_accuracy'][run.kept]:.1%}"
    expect(view.find("#answer")).to_contain_text(f"Validation, at {figure}, lies outside")
    view.show("validated")
    expect(view.find("#outside")).to_have_count(0)


def test_an_axis_has_percentages_where_its_legend_does(view):
    view.show("digits")
    ticks = view.find("#metric-chart > svg > text[text-anchor=end]:not([class])")
    assert {tick[-1] for tick in ticks.all_text_contents()} == {"%"}
    view.find("#metric select").select_option("loss")
    expect(view.find("#metric-chart > svg")).not_to_contain_text("%")


def test_arrow_keys_step_through_the_measured_epochs_of_a_chart(view):
    view.show("sparse")
    for key, epoch in [("Left", 19), ("Left", 16), ("Left", 13), ("Right", 16)]:
        view.find("#dbc > svg").press(f"Arrow{key}")
        expect(view.find("#slider output")).to_contain_text(f"Epoch {epoch} of")
    view.find("#dbc > svg").blur()


def test_clicking_a_runs_name_leaves_the_table_where_it_is(view):
    """The window is so tall that the table alone would need no scrolling."""
    view.page.set_viewport_size({"width": 1280, "height": 1200})
    view.show("a")
    view.find("html").evaluate("node => node.scrollTo(0, 400)")
    button = view.row("digits").locator("button")
    button.scroll_into_view_if_needed()
    before = view.find("#comparison").bounding_box()["y"]
    button.click()
    expect(view.find("#details")).to_have_attribute("data-shown", re.compile("^digits/"))
    assert view.find("#comparison").bounding_box()["y"] == pytest.approx(before, abs=2)
    assert view.find("html").evaluate("node => node.scrollTop") > 200


def test_a_run_keeps_its_colour_and_one_that_is_gone_frees_its_place(view):
    view.page.goto(f"{view.url}#dbc&dbcRun=poor/train&dbcOverlays=gone%0Aa/train%0Asplit/train")
    lines = view.find("#metric-chart .line.overlay")
    expect(lines).to_have_count(2)
    colour = lines.last.get_attribute("stroke")
    view.row("a").locator("input").uncheck()
    expect(lines).to_have_count(1)
    expect(lines).to_have_attribute("stroke", colour)
    for name in ("a", "keras", "long"):
        view.row(name).locator("input").check()
    expect(lines).to_have_count(4)
    assert "gone" not in view.page.url


def test_a_ticked_run_is_drawn_or_named_on_the_dbc_chart(view):
    for name in ("digits", "clean"):
        view.row(name).locator("input").check()
    expect(view.find("#dbc")).to_contain_text("Not drawn, for lack of such values: clean/train.")
    expect(view.find("#dbc")).to_contain_text("digits/train is on other data")
    expect(view.find("#dbc .line.overlay")).to_have_count(1)


@pytest.mark.parametrize("name", ["number", "release_3_table"])
def test_the_ranking_stays_when_the_selected_run_has_no_peer(view, name):
    view.show(name)
    expect(view.find("#ranking")).to_contain_text("runs that compare")
    expect(view.row(name)).to_contain_text("Cannot say")


def test_runs_too_close_to_call_come_by_closeness_and_before_the_worse(view):
    errors = {"poor": 0.1, "split": 0.2, "keras": 0.3, "a": 0.4}
    errors = {f"{name}/train": error for name, error in errors.items()}
    ranking = {"best": "poor/train", "too_close": ["a/train", "split/train"], "errors": errors}
    ranking |= {"relations": {}, "n_ranked": 4, "metric": "loss", "shown_errors": errors}
    view.page.route("**/against?*", lambda route: route.fulfill(json=ranking))
    view.page.goto(f"{view.url}#dbc&dbcRun=split/train&dbcSort=standing")
    try:
        expect(view.find("#ranking")).to_contain_text("from it: split/train and a/train.")
        names = view.find("td.name").all_inner_texts()
        assert names[:4] == ["poor/train", "split/train", "a/train", "keras/train"]
    finally:
        view.page.unroute("**/against?*")


def test_an_empty_chart_gives_its_own_reason(view):
    view.show("nothing")
    expect(view.find("#dbc")).to_contain_text("no value in any epoch. No set is valid.")
    view.show("lost")
    expect(view.find("#dbc")).to_contain_text("predictions may not be finite")
    expect(view.find("#histogram")).to_contain_text("predictions may not be finite")
    view.show("nan_loss")
    view.find("#metric select").select_option("loss")
    expect(view.find("#metric-chart")).to_contain_text("loss was not a finite number in any epoch")
    view.show("repeated")
    expect(view.find("#no-dbc")).to_contain_text(
        re.compile("no DBC, because .* single distinct row")
    )


def test_a_loss_that_turns_nan_keeps_its_good_epochs(view):
    losses = view.show("<b>").history["loss"]
    assert np.isfinite(losses).tolist() == [True] * 6 + [False]
    view.find("#metric select").select_option("loss")
    expect(view.find("#alarm")).to_contain_text("not been a finite number since epoch 7")
    expect(view.find("#metric-chart data")).to_have_text(printing.number(losses[4]))
    assert view.find("#metric-chart .line.training").get_attribute("d").count("L") == 5
    view.find("#slider input").fill("6")
    expect(view.find("#metric-chart data")).to_have_text("–")
    expect(view.find("#histogram")).to_contain_text("The measurement failed")


def test_a_lost_connection_is_said_in_view_and_removes_no_panel(view):
    view.show("a")
    n_cards = view.find(".card").filter(visible=True).count()
    view.find("#histogram").scroll_into_view_if_needed()
    view.page.route("**/plugin/dbc/**", lambda route: route.abort())
    try:
        view.find("#slider input").fill("50")
        expect(view.find("#error")).to_be_in_viewport()
        assert view.find(".card").filter(visible=True).count() == n_cards
    finally:
        view.page.unroute("**/plugin/dbc/**")
    expect(view.find("#details")).to_have_attribute("data-shown", "a/train:51")
    expect(view.find("#error")).to_be_hidden()
    view.problems[:] = [problem for problem in view.problems if "ERR_FAILED" not in str(problem)]


def test_suspects_from_a_folder_have_their_files_classes_and_photos(view):
    view.show("photos")
    items = view.find("#suspects li div").all_inner_texts()
    assert sorted(items) == [f"{file}: labelled green, looks like red" for file in MISPLACED]
    expect(view.find("#suspects canvas")).to_have_count(len(MISPLACED))
    assert sorted(row["file"] for row in downloaded(view)) == MISPLACED


def test_suspect_targets_are_those_of_suspect_labels(view):
    found = view.show("number").suspects
    expect(view.find("#suspects h3")).to_contain_text("Targets that look wrong")
    expect(view.find("#suspects p").first).to_contain_text(f"About {found.n_wrong} of 120 samples")
    given, predicted = map(printing.number, (found.given[0], found.suggested[0]))
    expect(view.find("#suspects li div").first).to_have_text(
        f"Row 5: given {given}, predicted {predicted}"
    )
    assert float(downloaded(view)[0]["given"]) == pytest.approx(found.given[0])
