"""Real Chromium, and pages that note whatever goes wrong in them."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from harness.processes import DEADLINE
from harness.servers import program

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
FLAGS += ["--disable-component-update", "--no-first-run"]

expect.set_options(timeout=1000 * DEADLINE)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        yield browser
        browser.close()


@contextmanager
def tab(browser, **options):
    """`faults` has script errors, dialogs and breaches of the policy; `asked` every address."""
    with browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | options) as context:
        context.set_default_timeout(1000 * DEADLINE)
        page = context.new_page()
        page.faults, page.asked = [], []
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("dialog", lambda dialog: (page.faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda m: "Security Policy" in m.text and page.faults.append(m.text))
        page.on("request", lambda request: page.asked.append(request.url))
        yield page
