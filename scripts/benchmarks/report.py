"""The time that a large report takes to open, and its frame rate while the slider moves."""

import shutil
import statistics

import numpy as np
from playwright.sync_api import Page, ViewportSize, sync_playwright

from .harness import Harness, print_header, print_row

GRID_SIDE = 64
VIEWPORT = ViewportSize(width=1280, height=800)
# Returns the seconds from the start of the navigation until the page has been painted.
MEASURE_OPENING = """async () => {
    await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return performance.now() / 1000;
}"""
# Moves the slider to another window in each frame, and returns the frames per second.
MEASURE_SCRUBBING = """async () => {
    const frameCount = 60;
    const slider = document.getElementById("slider");
    const startTime = performance.now();
    for (let frame = 0; frame < frameCount; frame++) {
        slider.value = Math.round((frame / frameCount) * slider.max);
        slider.dispatchEvent(new Event("input"));
        await new Promise(requestAnimationFrame);
    }
    return frameCount / ((performance.now() - startTime) / 1000);
}"""


def write_wide_recording(harness: Harness) -> str:
    """Writes independent channels on a grid, and returns the flags for 200 windows of 8,387 edges.

    Those edges join random channels, so they are long, which is the slowest case to draw.
    """
    samples = np.random.default_rng(0).integers(-99, 99, (6400, GRID_SIDE**2), "i2")
    np.save(harness.get_path("in.npy"), samples)
    rows = [f"{index},{index % GRID_SIDE},{index // GRID_SIDE}\n" for index in range(GRID_SIDE**2)]
    harness.get_path("grid.csv").write_text("label,x,y\n" + "".join(rows))
    return "--layout grid.csv --window 32 --step 32 --density 0.001"


def write_long_recording(harness: Harness) -> str:
    """Writes 60 independent channels, and returns the flags for 100,000 windows."""
    np.save(harness.get_path("in.npy"), np.random.default_rng(0).integers(-99, 99, (400_028, 60), "i2"))
    return "--rate 100 --window 32 --step 4 --threshold 0.2"


def measure_page(harness: Harness, page: Page) -> list[str]:
    """Returns the table cells for the median opening time and frame rate."""
    opening_seconds = []
    frame_rates = []
    for _ in range(harness.repeat_count):
        page.goto(harness.get_path("run/report.html").as_uri())
        opening_seconds.append(page.evaluate(MEASURE_OPENING))
        frame_rates.append(page.evaluate(MEASURE_SCRUBBING))
        page.goto("about:blank")
    return [f"{statistics.median(opening_seconds):.2f} s", f"{statistics.median(frame_rates):.0f} frames/s"]


def measure_pages(harness: Harness) -> None:
    print_header("Run", "`corral report`", "Size", "Browser", "Opens in", "Scrubs at")
    with sync_playwright() as playwright:
        browsers = {
            "Chromium": playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            ),
            "Firefox": playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=shutil.which("firefox-esr") or shutil.which("firefox"),
                firefox_user_prefs={"network.dns.disabled": True},
            ),
        }
        # A new window takes seconds of CPU time, which must not count as the report's.
        pages = {name: browser.new_page(viewport=VIEWPORT) for name, browser in browsers.items()}
        for title, write_recording in (
            ("4,096 channels", write_wide_recording),
            ("100,000 windows", write_long_recording),
        ):
            flags = write_recording(harness)
            harness.run_command(f"corral correlate in.npy {flags} --no-matrices --out run --force")
            [seconds] = harness.time_medians("corral report run")
            size = f"{harness.get_path('run/report.html').stat().st_size / 1e6:.1f} MB"
            for name, page in pages.items():
                print_row(title, f"{seconds:.2f} s", size, name, *measure_page(harness, page))
