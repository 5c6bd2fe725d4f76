import os
import shutil

import pytest


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium. CI must have it; elsewhere tests skip."""
    from playwright.sync_api import Error, sync_playwright

    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    with sync_playwright() as playwright:
        try:
            chromium = playwright.chromium.launch(executable_path=program)
        except Error:
            if os.environ.get("DETREM_REQUIRE_BROWSER"):
                raise
            pytest.skip("Chromium is not installed")
        yield chromium
        chromium.close()
