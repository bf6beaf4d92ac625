import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from tests.tensorboard.browser import browser, expect, open_tab, tensorboard
from tests.tensorboard.runs import write_runs


@pytest.fixture(scope="package")
def logs(tmp_path_factory):
    root = tmp_path_factory.mktemp("logs")
    return root, write_runs(root)


@pytest.fixture(scope="package")
def playwright():
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="package")
def chromium(playwright):
    with browser(playwright) as opened:
        yield opened


@pytest.fixture(scope="package")
def url(logs):
    with tensorboard(logs[0], "--load_fast=true") as address:
        yield address


@pytest.fixture(scope="package")
def python_url(logs):
    with tensorboard(logs[0], "--load_fast=false", "--path_prefix=/a/b") as address:
        yield address


@pytest.fixture
def view(chromium, logs, request):
    """The page of the last test is used again, since TensorBoard's own takes a second to load."""
    page, problems = chromium
    address = request.getfixturevalue(getattr(request, "param", "url"))
    page.set_viewport_size({"width": 1280, "height": 720})
    if not page.url.startswith(address):
        open_tab(page, address)
    tab = page.frame_locator('iframe[src*="name=dbc"]')
    n_runs = len([*logs[0].glob("*/train*"), "newer"])
    expect(tab.locator("#picker option:enabled")).to_have_count(n_runs, timeout=30_000)
    page.goto(f"{address}#dbc&dbcRun=poor/train")
    expect(tab.locator("#details")).to_have_attribute("data-shown", "poor/train:2")
    tab.locator("html").evaluate("node => node.scrollTo(0, 0)")

    def show(run):
        tab.locator("#picker select").select_option(f"{run}/train")
        expect(tab.locator("#details")).to_have_attribute("data-shown", re.compile(f"^{run}/"))
        return logs[1].get(run)

    def row(run):
        return tab.locator("#comparison tr").filter(has_text=re.compile(f"^{run}/train"))

    problems.clear()
    yield SimpleNamespace(
        page=page, url=address, find=tab.locator, show=show, row=row, problems=problems
    )
    assert not problems
