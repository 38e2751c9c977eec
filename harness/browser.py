"""The installed Chromium, driven by Playwright."""

from contextlib import contextmanager

from harness.programs import need_module, need_program

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def browser_page(**options):
    """Yield a Playwright page that resolves no name: use 127.0.0.1. `options` go to `new_page`."""
    program = need_program("chromium", "apt install chromium")
    need_module("playwright")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_OFFLINE) as browser,
    ):
        page = browser.new_page(**options)
        page.set_default_timeout(60_000)
        yield page
