"""A fixture for tests that open pages in headless Chromium: `from tests.browser import page`."""

import shutil

import pytest

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture
def page():
    """A Playwright page. The test fails if a script on it throws an error or opens a dialog."""
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    found = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
    if (program := next(filter(None, found), None)) is None:
        pytest.skip("needs chromium on the PATH")
    faults = []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=_QUIET)
        opened = browser.new_page()
        opened.on("pageerror", lambda error: faults.append(str(error)))
        opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield opened
        browser.close()
    assert not faults
