"""Checks of the live page. They need root, to give an agent a host name that contains markup."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from browser import assert_layout_fits, get_browser_name
from playwright.sync_api import expect
from report_page import list_texts, read_table

from common import AGENTS_ONLY_FLAGS, MARKUP, spawn_corral, wait_for_file, wait_until

HOST_NAME = "<img src=x>"
SET_HOST_NAME_AND_EXEC = (
    "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
)
# Partition 7 fails, and partition 19 runs until the run is cancelled.
FAILING_SCRIPT = f"case $CORRAL_INDEX in 7) echo '{MARKUP}' >&2; exit 3 ;; 19) sleep 300 ;; esac"
FIXED_SCRIPT = "case $CORRAL_INDEX in 19) sleep 300 ;; esac"
# Makes every request fail while `isOffline` is set.
SIMULATE_OFFLINE = """() => {
    const sendRequest = fetch;
    window.isOffline = true;
    window.fetch = (...args) => (isOffline ? Promise.reject(new TypeError("offline")) : sendRequest(...args));
}"""


@contextmanager
def manage_process(arguments, *command_prefix):
    process = spawn_corral(arguments, *command_prefix)
    try:
        yield process
    finally:
        process.terminate()


@contextmanager
def watch_run(page, name, arguments):
    """Starts a run with `--web`, opens its page, and yields its process and its directory."""
    directory = Path(f"{name}-{get_browser_name(page)}")
    command, flags = arguments.split(" ", 1)
    with manage_process(f"{command} --web --out {directory} {flags}") as process:
        wait_for_file(directory / "live.html")
        page.goto((directory / "live.html").resolve().as_uri())
        expect(page.locator("#state")).to_have_text("running")
        yield process, directory
        page.goto("about:blank")


def write_script(commands):
    Path("task").write_text(f"#!/bin/sh\n{commands}\n")
    Path("task").chmod(0o755)


def check_rerun_runs_the_fixed_script(page):
    write_script(FAILING_SCRIPT)
    with watch_run(page, "tasks", f"run --count 20 {AGENTS_ONLY_FLAGS} -- ./task") as (run, directory):
        expect(page.locator("#map .waiting")).to_have_count(20)
        assert page.inner_text("#name") == directory.name
        agent_command = f"agent --access {directory}/access.json --threads 2"
        prefix = ["unshare", "--uts", sys.executable, "-c", SET_HOST_NAME_AND_EXEC, HOST_NAME]
        with (
            manage_process(agent_command, *prefix) as first,
            manage_process(agent_command, *prefix) as second,
        ):
            expect(page.locator("#failures")).to_contain_text(MARKUP)
            expect(page.locator("#map .done")).to_have_count(18)
            expect(page.locator("#agents tbody tr", has_text=HOST_NAME)).to_have_count(2)
            process_ids = page.locator("#agents td:nth-child(2)").all_text_contents()
            assert sorted(map(int, process_ids)) == sorted([first.pid, second.pid]), process_ids
            assert read_table(page, "#agents")[HOST_NAME][1] == "connected"
            assert page.locator("img").count() == 0
            assert_layout_fits(page, "live")

            write_script(FIXED_SCRIPT)
            page.click("#rerun-failed")
            expect(page.locator("#reply")).to_contain_text("Rerunning 1 partition. The changed program")
            expect(page.locator("#map .done")).to_have_count(19)
            page.fill("#partitions", "20")
            page.click("#rerun")
            expect(page.locator("#reply")).to_contain_text("there is no partition 20")
            page.once("dialog", lambda dialog: dialog.accept())
            page.click("#cancel")
            expect(page.locator("#state")).to_have_text("cancelled")
            assert page.inner_text("#headline").startswith("19 of 20 partitions done")
            assert run.wait() == 1


def check_page_that_was_offline_shows_the_final_state(page):
    with watch_run(page, "offline", f"run --count 2 {AGENTS_ONLY_FLAGS} -- true") as (run, directory):
        page.evaluate(SIMULATE_OFFLINE)
        expect(page.locator("#state")).to_have_text("not responding")
        with manage_process(f"agent --access {directory}/access.json --threads 1"):
            manifest = directory / "run.json"
            wait_until("the run is done", lambda: json.loads(manifest.read_text())["state"] == "done")
        page.evaluate("() => { isOffline = false; }")
        expect(page.locator("#state")).to_have_text("done")
        expect(page.locator("#connection")).to_be_hidden()
        expect(page.locator("#map .done")).to_have_count(2)
        assert run.wait() == 0


def check_network_follows_growing_file_without_timers(page):
    samples = np.random.default_rng(0).integers(-999, 999, (400, 10), "i2")
    Path("growing.raw").write_bytes(samples[:300].tobytes())
    flags = "--dtype int16 --channels 10 --window 100 --density 0.2 --follow-timeout 300s"
    with watch_run(page, "followed", f"correlate growing.raw --follow {flags}"):
        expect(page.locator("#network")).to_contain_text("Window 4: 200 to 300 samples")
        expect(page.locator("#network")).to_contain_text("9 edges")
        assert_layout_fits(page, "live-network")
        ticks = list_texts(page, "network", ".color-bar .tick")
        # A background tab may run no timer for a minute.
        page.evaluate("() => { window.setTimeout = window.setInterval = () => 0; }")
        with open("growing.raw", "ab") as file:
            file.write(samples[300:].tobytes())
        expect(page.locator("#network")).to_contain_text("Window 6:")
        assert list_texts(page, "network", ".color-bar .tick") == ticks


CHECKS = [
    check_rerun_runs_the_fixed_script,
    check_page_that_was_offline_shows_the_final_state,
    check_network_follows_growing_file_without_timers,
]
