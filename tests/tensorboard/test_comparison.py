"""The DBC tab on a sweep of fifty trials."""

import re

import numpy as np
import pytest

from tests.tensorboard.browser import BROWSER_TEST, browser, expect, open_tab, tensorboard
from tests.tensorboard.runs import write_sweep

pytestmark = BROWSER_TEST


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    write_sweep(root := tmp_path_factory.mktemp("sweep"))
    with tensorboard(root) as url, browser() as (page, problems):
        tab = open_tab(page, url)
        expect(tab.locator("#best")).to_contain_text("of the 50 runs that compare")
        yield page, tab
    assert not problems


def test_it_sorts_by_any_column_and_the_address_keeps_the_order(sweep):
    page, tab = sweep

    def column(place):
        return tab.locator(f"#comparison td:nth-child({place})").all_inner_texts()

    assert column(2) == [f"trial_{trial}/train" for trial in range(50)]
    risk = tab.locator("#comparison th").filter(has_text="Risk")
    risk.locator("button").click()
    assert column(6) == sorted(column(6)) and len(set(column(6))) > 2
    risk.locator("button").click()
    page.reload()
    expect(risk).to_have_attribute("aria-sort", "descending")
    assert column(6) == sorted(column(6), reverse=True)


def luminance(color):
    """As WCAG defines it."""
    rgb = np.array(re.findall(r"\d+", color), float) / 255
    linear = np.where(rgb < 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_run_stands_out_from_the_card(sweep, theme):
    page, tab = sweep
    page.emulate_media(color_scheme=theme)
    page.reload()
    expect(tab.locator("#comparison .swatch")).to_have_count(50)
    expect(tab.locator("html.dark")).to_have_count(int(theme == "dark"))
    colors = "all => all.map(node => getComputedStyle(node).backgroundColor)"
    card, *runs = tab.locator("#comparison, #comparison .swatch").evaluate_all(colors)
    ratios = np.array([(luminance(run) + 0.05) / (luminance(card) + 0.05) for run in runs])
    assert len(set(runs)) == 50 and np.maximum(ratios, 1 / ratios).min() > 3
