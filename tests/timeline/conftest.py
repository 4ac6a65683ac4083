import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """A Chromium that can reach nothing but this machine."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[offline], timeout=120_000)
