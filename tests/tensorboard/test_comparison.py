"""The DBC tab on a sweep of a few trials."""

import itertools
import re

import numpy as np
import pytest

from tests.tensorboard.browser import BROWSER_TEST, browser, expect, open_tab, tensorboard
from tests.tensorboard.runs import LONG_RUN, write_sweep, write_validated_sweep

pytestmark = BROWSER_TEST


@pytest.fixture(scope="module")
def reports():
    """By run. `sweep` fills it."""
    return {}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, playwright, reports):
    root = tmp_path_factory.mktemp("sweep")
    comparisons = write_sweep(root, reports)
    comparisons["validated"] = write_validated_sweep(root, reports)
    with tensorboard(root) as url, browser(playwright) as (page, problems):
        tab = open_tab(page, url)
        expect(tab.locator("#comparison tr")).to_have_count(10)
        yield page, tab, comparisons
    assert not problems


def names_with(tab, standing):
    rows = tab.locator("#comparison tr").filter(has=tab.get_by_text(standing, exact=True))
    return set(rows.locator(".name").all_inner_texts())


@pytest.mark.parametrize("metric", [None, "loss"])
def test_the_best_and_the_too_close_are_those_of_compare_whichever_is_selected(sweep, metric):
    _, tab, comparisons = sweep
    expected = comparisons[metric]
    assert 0 < len(expected.too_close) < 3
    if metric:
        tab.locator("#rank-by select").select_option(metric)
    for selected in ("trial_0/train", "trial_1/train"):
        tab.locator("#picker select").select_option(selected)
        expect(tab.locator("tr.selected")).to_contain_text(selected)
        sentence = tab.locator("#ranking")
        expect(sentence).to_contain_text(f"{expected.recommended_by}, {expected.recommended} is")
        closest_first = sorted(expected.too_close, key=expected.errors.get)
        assert re.findall(r"trial_\d+/train", sentence.inner_text())[1:] == closest_first
        assert names_with(tab, "Best") == {expected.recommended}
        assert names_with(tab, "Too close to call") == set(expected.too_close)
    for name, error in expected.errors.items():
        row = tab.locator("#comparison tr").filter(has_text=name)
        expect(row.locator(".error")).to_have_text(f"{error:.4g}")


def test_runs_with_validation_data_are_ranked_as_compare_ranks_them(sweep):
    _, tab, comparisons = sweep
    expected = comparisons["validated"]
    tab.locator("#rank-by select").select_option("accuracy")
    tab.locator("#picker select").select_option("validated_a/train")
    expect(tab.locator("#best")).to_contain_text(f"{expected.recommended} is the best of the 3")
    assert names_with(tab, "Too close to call") == set(expected.too_close)
    for name, error in expected.errors.items():
        row = tab.locator("#comparison tr").filter(has_text=name)
        expect(row.locator(".error")).to_have_text(f"{error:.4g}")


@pytest.mark.parametrize(("key", "source"), [(None, "folds"), ("validated", "validation")])
def test_the_tab_the_report_and_compare_agree_on_the_best_run(sweep, reports, key, source):
    page, tab, comparisons = sweep
    best = comparisons[key].recommended
    report = reports[best]
    assert report.assessment.source == source
    assert comparisons[key].errors[best] == pytest.approx(1 - report.assessment.accuracy, abs=1e-6)
    page.goto(f"{page.url.split('#')[0]}#dbc&dbcRun={best}")
    low, high = report.assessment.accuracy_interval
    expect(tab.locator("#best")).to_contain_text(f"{best} is the best")
    expect(tab.locator("#assessment h3")).to_contain_text(f"at epoch {report.best_epoch + 1}")
    expect(tab.locator("#estimate dd")).to_have_text(f"{report.assessment.accuracy:.1%}")
    expect(tab.locator("#interval dd")).to_have_text(f"{low:.1%} to {high:.1%}")


def test_better_and_longer_runs_are_whole_on_the_chart_of_the_worst(sweep):
    page, tab, _ = sweep
    overlays = "validated_b/train%0Avalidated_c/train"
    page.goto(f"{page.url.split('#')[0]}#dbc&dbcRun=validated_a/train&dbcOverlays={overlays}")
    lines = tab.locator("#metric-chart .line.overlay")
    expect(lines).to_have_count(2)
    chart = tab.locator("#metric-chart > svg")
    width, height = map(float, chart.get_attribute("viewBox").split()[2:])
    for line in lines.all():
        points = np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", line.get_attribute("d")), float)
        assert ((points > 0) & (points < [width, height])).all()
    chart.hover(position={"x": chart.bounding_box()["width"] - 10, "y": 50})
    expect(tab.locator("#metric-chart h3 small")).to_have_text("epoch 9")
    expect(tab.locator("#metric-chart .values data").last).to_contain_text("%")


def test_the_table_claims_no_confidence_that_compare_does_not(sweep):
    _, tab, _ = sweep
    tab.locator("#picker select").select_option("trial_2/train")
    expect(tab.locator("#comparison")).to_contain_text("Clearly worse")
    expect(tab.locator("#comparison")).not_to_contain_text("% sure")


def test_it_sorts_by_any_column_and_the_address_keeps_the_order(sweep):
    page, tab, _ = sweep
    head = tab.locator("#comparison th").first
    names = [f"trial_{trial}/train" for trial in (0, 1, 2, 3, 10)] + [f"{LONG_RUN}/train"]
    names += [f"validated_{name}/train" for name in "abc"]
    head.locator("button").click()
    expect(tab.locator("td.name")).to_have_text(names)
    head.locator("button").click()
    page.reload()
    expect(head).to_have_attribute("aria-sort", "descending")
    expect(tab.locator("td.name")).to_have_text(names[::-1])


def test_run_names_are_whole_and_stay_in_view(sweep):
    page, tab, _ = sweep
    page.set_viewport_size({"width": 600, "height": 720})
    name = tab.locator("#comparison").get_by_text(LONG_RUN)
    tab.locator("#comparison .scrolls").evaluate("node => node.scrollTo(10000, 0)")
    assert tab.locator("#comparison .scrolls").evaluate("node => node.scrollLeft") > 100
    assert 0 < name.bounding_box()["x"] < 100
    assert name.evaluate("node => node.scrollWidth <= node.clientWidth")


def channels(color):
    return np.array(re.findall(r"\d+", color), float) / 255


def luminance(color):
    """As WCAG defines it."""
    rgb = channels(color)
    linear = np.where(rgb < 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_curve_stands_out_from_the_card_and_from_the_others(sweep, theme):
    page, tab, _ = sweep
    page.emulate_media(color_scheme=theme)
    overlays = "%0A".join(f"trial_{trial}/train" for trial in (0, 1, 3, 10))
    page.goto(f"{page.url.split('#')[0]}#dbc&dbcRun=trial_2/train&dbcOverlays={overlays}")
    page.reload()
    lines = tab.locator("#metric-chart .line")
    expect(lines).to_have_count(6)
    expect(tab.locator("html.dark")).to_have_count(int(theme == "dark"))
    card = tab.locator("#comparison").evaluate("node => getComputedStyle(node).backgroundColor")
    colors = lines.evaluate_all("all => all.map(node => getComputedStyle(node).stroke)")
    ratios = np.array([(luminance(color) + 0.05) / (luminance(card) + 0.05) for color in colors])
    assert np.maximum(ratios, 1 / ratios).min() > 3
    for first, second in itertools.combinations(colors, 2):
        assert np.linalg.norm(channels(first) - channels(second)) > 0.3
