"""Fixtures for testing pages in the system's Chromium."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest


def chromium_path():
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if program := shutil.which(name):
            return program
    pytest.skip("needs Chromium on the PATH. On Debian: apt-get install chromium")


@pytest.fixture(scope="module")
def browser():
    """One per module: Playwright's event loop must be gone before an asyncio test starts, so keep those apart."""
    from playwright.sync_api import expect, sync_playwright

    program = chromium_path()
    expect.set_options(timeout=20_000)  # a busy machine is not a failure
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program)
        yield chromium
        chromium.close()


@contextmanager
def watched_page(browser, **options):
    """A page that must raise no error, open no dialog, and ask nothing of other hosts. Such requests are never sent.

    A test that provokes an error on purpose clears `page.problems`.
    """
    context = browser.new_context(**{"viewport": {"width": 1280, "height": 800}, **options})
    page = context.new_page()
    problems = page.problems = []

    def outside(url):
        return urlsplit(url).hostname not in (None, "127.0.0.1", "localhost", "::1")

    context.route(outside, lambda route: (problems.append(f"request to {route.request.url}"), route.abort()))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("dialog", lambda dialog: (problems.append(f"dialog {dialog.message}"), dialog.dismiss()))
    try:
        yield page
    finally:
        context.close()
    assert problems == []


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


@pytest.fixture
def phone(browser):
    with watched_page(browser, viewport={"width": 375, "height": 700}, is_mobile=True, has_touch=True) as page:
        yield page
