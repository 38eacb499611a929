"""Headless Chromium, watched for errors and for requests that leave the page."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from harness import needs

# It would run as HTML, end a script, and be taken for a marker of the report's template.
HTML_NAME = "<img src=x onerror=alert(1)></script>/*SCRIPTS*/"
WIDE, NARROW = {"width": 1280, "height": 900}, {"width": 390, "height": 800}

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    path = needs("chromium", shutil.which("chromium"))
    quiet = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@contextmanager
def visit(browser, url, allowed=()):
    """Opens a page, and fails at the end on any outside request, or any error that holds no allowed text."""
    errors, requests = [], []
    # Far from UTC, so that local times would show.
    page = browser.new_page(viewport=WIDE, locale="en-GB", timezone_id="Asia/Kathmandu")
    page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("dialog", lambda dialog: (errors.append(f"a dialog: {dialog.message}"), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    page.requested = requests
    try:
        page.goto(url)
        yield page
        assert page.locator("img").count() == 0
        for nonsense in ("NaN", "undefined", "null", "Infinity", "[object"):
            assert nonsense not in page.locator("body").inner_text()
    finally:
        page.close()
    assert [error for error in errors if not any(text in error for text in allowed)] == []
    assert [request for request in requests if not request.startswith((url, "data:"))] == []


def rows(page, table):
    """The text of each cell of the table with that label."""
    found = page.get_by_role("table", name=table, exact=True)
    expect(found).to_be_visible()
    return found.evaluate("t => [...t.tBodies[0].rows].map(row => [...row.cells].map(c => c.textContent))")


def assert_fits_a_phone(page):
    page.set_viewport_size(NARROW)
    page.emulate_media(color_scheme="dark")
    # Charts are resized in the next frame.
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert page.evaluate("document.documentElement.scrollWidth") <= NARROW["width"]
