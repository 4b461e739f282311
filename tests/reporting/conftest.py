"""A real browser, for the pages."""

from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from support import need

_OFFLINE = ("background-networking", "component-update", "sync")


@pytest.fixture(scope="module")
def browser():
    arguments = [*(f"--disable-{each}" for each in _OFFLINE), "--no-first-run"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=arguments)


@pytest.fixture
def opened(browser):
    """It opens a page with no network. The page may log nothing, and ask for nothing."""
    problems = []
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: problems.append(what))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r))

        def open_page(path):
            page.goto(Path(path).resolve().as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") == 1280
            assert page.locator("script").count() == page.locator("#trials").count()
            return page

        yield open_page
    assert problems == []
