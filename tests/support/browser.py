"""A fixture that controls the machine's Chromium through Playwright."""

import os
import shutil

import pytest

_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    """Yield Playwright's synchronous `Browser` for a module of synchronous tests. `CHROMIUM` overrides the path.

    Playwright runs an event loop in this thread, so it must stop before another module's async tests start.
    """
    executable = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=_OFFLINE_FLAGS) as chromium,
    ):
        yield chromium
