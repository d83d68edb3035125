"""Headless Chromium for the tests of the local pages. Import both fixtures into a test module."""

import os
import shutil
from contextlib import ExitStack, contextmanager

import pytest

# Playwright's own flags already stop background networking, updates and sync. Even so, Chromium
# looks up hosts of its own accord, which the resolver rule ends.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
MARKUP = '<img src="x" onerror="document.title = 1"><b>bold</b>'


@pytest.fixture(scope="module")
def chromium():
    """The browser on PATH, or the one that CHROMIUM names.

    Playwright keeps an event loop running in this thread, so it must end with the module, and a
    test that uses it cannot call `asyncio.run`.
    """
    names = filter(None, [os.environ.get("CHROMIUM"), "chromium", "chromium-browser"])
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=20_000)
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def visit(chromium):
    """Opens a URL in a fresh profile, with Playwright's context options, and returns the page.

    The test fails if a page throws, breaks its content security policy or leaves its own origin.
    """
    faults = []

    def open_page(url, **options):
        origin = "/".join(url.split("/")[:3])

        def watch_request(request):
            if not request.url.startswith((f"{origin}/", "data:")):
                faults.append(f"loaded {request.url}")

        def watch_console(message):
            if "Content Security Policy" in message.text:
                faults.append(message.text)

        context = chromium.new_context(**{"locale": "en-US", **options})
        page = contexts.enter_context(context).new_page()
        page.on("pageerror", faults.append)
        page.on("console", watch_console)
        page.on("request", watch_request)
        page.goto(url)
        return page

    with ExitStack() as contexts:
        yield open_page
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def poll_now(page):
    """A page polls when it comes into view, which saves a test the two seconds."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


@contextmanager
def slow_reply(page, method, path, send):
    """Calls `send`. The server answers its request, but the page hears only after the block."""
    page.evaluate(
        """([method, path]) => {
            const real = fetch;
            window.release = null;
            window.fetch = async (url, options) => {
                if (options.method !== method || !url.startsWith(path)) return real(url, options);
                window.fetch = real;
                const response = await real(url, options);
                const reply = await response.json();
                await new Promise((resolve) => (window.release = resolve));
                return Object.assign(response, { json: async () => reply });
            };
        }""",
        [method, path],
    )
    send()
    page.wait_for_function("() => Boolean(window.release)")
    yield
    # The page has dealt with the reply by the time that a timer fires.
    page.evaluate("() => { release(); return new Promise((done) => setTimeout(done)); }")
