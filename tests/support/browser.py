"""A real Chromium, and a console in it. With NINEFOLD_SCREENSHOTS set to a folder, `look` leaves pictures there."""

import contextlib
import os
import shutil
from pathlib import Path

from tests.support.servers import Missing

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WIDTHS = {"narrow": 390, "wide": 1280}
# The console shows the old page until the next has come. Late answers expose a test that does not wait for it.
LATE = {"offline": False, "latency": 200, "downloadThroughput": -1, "uploadThroughput": -1}


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        raise Missing("No browser: put Chromium or Chrome on the PATH.")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
        yield browser


@contextlib.contextmanager
def tab(browser, url):
    """It fails if a script does, if the page's policy is broken, or if anything is asked of another site."""
    with browser.new_context(viewport={"width": WIDTHS["wide"], "height": 800}, locale="en-GB") as context:
        page, faults, origin = context.new_page(), [], "/".join(url.split("/")[:3])
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((origin, "blob:")) or faults.append(request.url))
        network = context.new_cdp_session(page)
        network.send("Network.enable")
        network.send("Network.emulateNetworkConditions", LATE)
        page.goto(url)
        yield page
        assert not faults


def look(page, name):
    """Nothing may stick out of the window, at either width."""
    for size, width in WIDTHS.items():
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{name}, {size}"
        for scheme in ("dark", "light") if (folder := os.environ.get("NINEFOLD_SCREENSHOTS")) else ():
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder, f"{name}-{size}-{scheme}.png"), full_page=True)


def centre(control):
    """Where it is in the window, even if it is hidden."""
    return control.evaluate(
        "e => { const r = e.getBoundingClientRect(); return [r.x + r.width / 2, r.y + r.height / 2] }"
    )


def refreshed(page):
    """Waits until the page has been fetched and shown again, after which the next request begins."""
    for _ in range(2):
        page.wait_for_event("request", lambda request: "/console/pages/" in request.url, timeout=90_000)


def press(page, name, key="Enter"):
    """Reaches a control by the Tab key alone."""
    label = "(e => e.labels?.[0]?.firstChild.data ?? e.ariaLabel ?? (e.children.length < 4 ? e.innerText : ''))"
    for _ in range(80):
        page.keyboard.press("Tab")
        if (
            page.evaluate(
                f"document.activeElement.tagName !== 'BODY' && {label}(document.activeElement).split('\\n')[0]"
            )
            == name
        ):
            return page.keyboard.press(key) if key else None
    raise AssertionError(f"The keyboard does not reach {name!r}.")
