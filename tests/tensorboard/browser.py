"""A real TensorBoard on loopback, and a headless Chromium to look at it."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
BROWSER_TEST = [
    pytest.mark.slow,
    pytest.mark.any_backend,  # the page is the same for all, and test_events covers their files
    pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="needs chromium on PATH"),
]
expect.set_options(timeout=30_000)
# Makes TensorBoard fail if it, or the plugin, asks for Keras or TensorFlow.
LAUNCH = (
    "import sys; sys.modules['keras'] = sys.modules['tensorflow'] = None; "
    "from tensorboard.main import run_main; run_main()"
)


@contextlib.contextmanager
def tensorboard(log_dir, *flags, python=sys.executable, reload_seconds=1):
    """Yields the server's URL."""
    command = [python, "-c", LAUNCH, f"--logdir={log_dir}", "--host=127.0.0.1", "--port=0", *flags]
    with tempfile.NamedTemporaryFile("r") as output, open(output.name, "w") as sink:
        server = subprocess.Popen(
            [*command, f"--reload_interval={reload_seconds}"],
            stderr=sink,
            cwd=log_dir,
            start_new_session=True,
        )
        try:
            text, deadline = "", time.monotonic() + 90
            while not (found := re.search(r"at (http://\S+) ", text)):
                assert server.poll() is None and time.monotonic() < deadline, text
                time.sleep(0.1)
                text += output.read()
            yield found[1]
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@contextlib.contextmanager
def browser(playwright=None, **options):
    """Yields a page, and a list that collects its errors and any request that leaves loopback.

    A process can start only one `playwright` at a time.
    """
    with contextlib.ExitStack() as stack:
        playwright = playwright or stack.enter_context(sync_playwright())
        chromium = playwright.chromium.launch(executable_path=CHROMIUM)
        page = chromium.new_page(viewport={"width": 1400, "height": 1000}, **options)
        problems = []

        def on_console(message):
            # Under --path_prefix, TensorBoard's own page asks for its fonts at the wrong path.
            if message.type == "error" and "/font-roboto/" not in message.location["url"]:
                problems.append((message.text, message.location))

        page.on("console", on_console)
        page.on("pageerror", problems.append)
        local = ("http://127.0.0.1", "data:", "blob:")
        page.on("request", lambda r: r.url.startswith(local) or problems.append(r.url))
        yield page, problems
        chromium.close()


def open_tab(page, url):
    page.goto(f"{url}#dbc")
    return page.frame_locator('iframe[src*="name=dbc"]')
