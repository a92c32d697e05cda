"""Helpers for the scripts that operate corral's pages in Chromium and in Firefox."""

import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree import ElementTree

from playwright.sync_api import expect, sync_playwright

from common import wait_until

LAPTOP_VIEWPORT = {"width": 1280, "height": 800}
PHONE_VIEWPORT = {"width": 375, "height": 700}
TIMEOUT_MILLISECONDS = 60_000
DOWNLOAD_DIRECTORY = Path("downloads").resolve()
PARTIAL_DOWNLOAD_SUFFIXES = (".crdownload", ".part")
LOCAL_URL_PREFIXES = ("file:", "data:", "blob:", "about:", "http://127.0.0.1:")
# Returns a message for each label of a figure that is outside that figure or overlaps another label.
LIST_LAYOUT_FAULTS = """() => {
    const faults = [];
    const { scrollWidth, clientWidth } = document.documentElement;
    if (scrollWidth > clientWidth) faults.push(`the page is ${scrollWidth} px wide, over ${clientWidth} px`);
    const overlap = (a, b, start, end) => Math.min(a[end], b[end]) - Math.max(a[start], b[start]);
    for (const svg of document.querySelectorAll("svg:not(svg svg)")) {
        const bounds = svg.getBoundingClientRect();
        const labels = [...svg.querySelectorAll("text")]
            .map((text) => ({ text: text.textContent, box: text.getBoundingClientRect(), matrix: text.getCTM() }))
            .filter(({ box }) => box.width > 0);
        // The bounding box of a slanted label is much larger than its text.
        const isUpright = ({ matrix }) => Math.abs(matrix.a * matrix.b) < 1e-6;
        for (const [index, label] of labels.entries()) {
            const { text, box } = label;
            const isClipped = overlap(box, bounds, "left", "right") < box.width - 3
                || overlap(box, bounds, "top", "bottom") < box.height - 3;
            if (isClipped) faults.push(`"${text}" is clipped`);
            for (const other of isUpright(label) ? labels.slice(0, index).filter(isUpright) : []) {
                const width = overlap(box, other.box, "left", "right");
                const height = overlap(box, other.box, "top", "bottom");
                if (Math.min(width, height) > 4) faults.push(`"${text}" overlaps "${other.text}"`);
            }
        }
    }
    return faults;
}"""

expect.set_options(timeout=TIMEOUT_MILLISECONDS)


def find_executable(*names):
    paths = [path for path in map(shutil.which, names) if path]
    assert paths, f"PATH has no executable called {' or '.join(names)}"
    return paths[0]


def launch_chromium(playwright):
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    return playwright.chromium.launch(
        executable_path=find_executable("chromium"), args=flags, downloads_path=DOWNLOAD_DIRECTORY
    )


def launch_firefox(playwright):
    """This channel drives an unmodified Firefox, through WebDriver BiDi."""
    return playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=find_executable("firefox-esr", "firefox"),
        downloads_path=DOWNLOAD_DIRECTORY,
        firefox_user_prefs={"network.dns.disabled": True},
    )


BROWSER_LAUNCHERS = {"chromium": launch_chromium, "firefox": launch_firefox}


@contextmanager
def open_browser_page(browser_name):
    """Yields a page, and asserts that it raised no error and requested only local URLs."""
    errors = []

    def record_external_request(request):
        if not request.url.startswith(LOCAL_URL_PREFIXES):
            errors.append(request.url)

    with sync_playwright() as playwright:
        browser = BROWSER_LAUNCHERS[browser_name](playwright)
        page = browser.new_page(viewport=LAPTOP_VIEWPORT)
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.on("pageerror", lambda error: errors.append(error.stack or error.message))
        page.on("request", record_external_request)
        try:
            yield page
        finally:
            browser.close()
            assert not errors, (browser_name, errors)


def run_in_browsers(*checks):
    """Calls each of `checks` with a page, in each browser that $CORRAL_BROWSERS lists, or in all."""
    for browser_name in os.environ.get("CORRAL_BROWSERS", ",".join(BROWSER_LAUNCHERS)).split(","):
        with open_browser_page(browser_name) as page:
            for check in checks:
                print(f"{check.__name__} in {browser_name}", flush=True)
                check(page)


def get_browser_name(page):
    return page.context.browser.browser_type.name


def open_report(page, run_directory):
    page.goto(Path(run_directory, "report.html").resolve().as_uri())


def download_svg(page, file_stem):
    """Clicks on a figure's button, and returns the root element of the saved file."""
    # Playwright reports no download event in Firefox, so this waits for the file.
    previous_paths = set(DOWNLOAD_DIRECTORY.glob("*"))
    page.locator(f'[data-saves="{file_stem}"]').first.click()
    contents = []

    def read_complete_file():
        with suppress(FileNotFoundError):
            for path in set(DOWNLOAD_DIRECTORY.glob("*")) - previous_paths:
                if path.suffix not in PARTIAL_DOWNLOAD_SUFFIXES and path.stat().st_size > 0:
                    contents.append(path.read_bytes())
        return contents

    wait_until(f"{file_stem}.svg is saved", read_complete_file)
    return ElementTree.fromstring(contents[0])


def save_screenshot(page, name):
    """Saves the page in the directory $CORRAL_SCREENSHOTS, if that is set."""
    if directory := os.environ.get("CORRAL_SCREENSHOTS"):
        page.screenshot(path=Path(directory, f"{name}-{get_browser_name(page)}.png"), full_page=True)


def assert_layout_fits(page, screenshot_name):
    """Asserts that nothing overflows and no labels overlap, at the widths of a phone and a laptop."""
    for viewport in (PHONE_VIEWPORT, LAPTOP_VIEWPORT):
        page.set_viewport_size(viewport)
        # Figures redraw within a frame of their container's resize event.
        for _ in range(3):
            page.evaluate("() => new Promise(requestAnimationFrame)")
        save_screenshot(page, f"{screenshot_name}-{viewport['width']}")
        faults = page.evaluate(LIST_LAYOUT_FAULTS)
        assert not faults, (screenshot_name, viewport, faults)
