"""Opens pages in the system's Chromium, and notes whatever they should not do."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        # With none on PATH, this finds Chrome where its installer puts it.
        where = {"executable_path": program} if program else {"channel": "chrome"}
        browser = playwright.chromium.launch(args=["--disable-gpu", "--disable-quic"], **where)
        yield browser
        browser.close()


@contextmanager
def visit(browser, path, width=1200, height=800, **options):
    """Fails on any console message, script error, dialog or request beyond the file itself."""
    problems = []
    with browser.new_context(viewport={"width": width, "height": height}, offline=True, **options) as context:
        page = context.new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.goto(path.as_uri())
        yield page
    assert not problems, problems
