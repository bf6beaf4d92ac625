import re
from types import SimpleNamespace

import pytest

from tests.tensorboard.browser import browser, expect, open_tab, tensorboard
from tests.tensorboard.runs import write_runs

LOADERS = {"fast": ["--load_fast=true"], "python": ["--load_fast=false", "--path_prefix=/a/b"]}


@pytest.fixture(scope="package")
def logs(tmp_path_factory):
    root = tmp_path_factory.mktemp("logs")
    return root, write_runs(root)


@pytest.fixture(scope="module")
def server(logs, request):
    with (
        tensorboard(logs[0], *LOADERS[getattr(request, "param", "fast")]) as url,
        browser() as (page, problems),
    ):
        yield url, page, problems


@pytest.fixture
def view(server, logs):
    url, page, problems = server
    page.goto("about:blank")
    page.set_viewport_size({"width": 1280, "height": 720})
    tab = open_tab(page, url)
    expect(tab.locator("select option")).to_have_count(19)

    def show(run):
        tab.locator("select").select_option(f"{run}/train")
        expect(tab.locator("#details")).to_have_attribute("data-shown", re.compile(f"^{run}/"))
        return logs[1].get(run)

    def row(run):
        return tab.locator("#comparison tr").filter(has_text=re.compile(f"^{run}/train"))

    problems.clear()
    yield SimpleNamespace(
        page=page, url=url, find=tab.locator, show=show, row=row, problems=problems
    )
    assert not problems
