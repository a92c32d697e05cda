"""Checks of the report of `corral states`, on recordings whose states are known."""

import json
from pathlib import Path

import numpy as np
from browser import assert_layout_fits, download_svg, open_report
from report_page import (
    assert_shown,
    fit_axis,
    list_drawn_pairs,
    read_matrix_cell,
    read_network,
    read_table,
    read_tooltip,
)

from common import run_corral, unpack_triangle

# The state of each second. In state 0 the first three channels are correlated, and in state 1 the next three.
SEQUENCES = {"day1": [0, 0, 0, 1, 1, 0, 0, 0], "day2": [1, 1, 1, 1, 0, 0, 0, 0]}
CHANNEL_COUNT = 7
RATE_HZ = 200


def create_runs():
    rng = np.random.default_rng(0)
    for name, sequence in SEQUENCES.items():
        samples = rng.normal(size=(len(sequence), RATE_HZ, CHANNEL_COUNT))
        for second, state in enumerate(sequence):
            samples[second, :, 3 * state : 3 * state + 3] += 2 * rng.normal(size=(RATE_HZ, 1))
        # The last channel is constant in the first window, which gives a finding.
        samples[0, :, -1] = 0
        np.save(f"{name}.npy", samples.reshape(-1, CHANNEL_COUNT))
    run_corral(f"correlate day1.npy day2.npy --rate {RATE_HZ} --window 1s --step 1s --out days")
    run_corral("states days --states 2-3 --out states")
    run_corral("report days")
    run_corral("report states")


def check_ribbon_and_tables_show_the_known_states(page):
    open_report(page, "states")
    to_time = fit_axis(page, "states", "x")
    for row, (name, time, state, span) in enumerate(
        [("day1", 3.5, "1", "3 to 5"), ("day2", 7.5, "0", "4 to 8")]
    ):
        (x,) = (to_time - time).roots()
        assert read_tooltip(page, "states", x, 46 + 40 * row) == (name, {"State": state, "Time (s)": span})
    assert not [element for element in download_svg(page, "states").iter() if element.get("cursor")]
    assert read_table(page, "#state-table") == {"State 0": ["0.625", "3.5"], "State 1": ["0.375", "3"]}
    # State 0 is left once in 8 transitions, and state 1 twice in 6.
    assert read_table(page, "#transitions") == {"State 0": ["0.875", "0.125"], "State 1": ["0.333", "0.667"]}
    page.get_by_label("Variant").select_option(label="states-3")
    assert page.locator("#centroids .figure").count() == 3
    assert "of 2 recordings were clustered into 3 states by k-means" in page.inner_text("#methods p")
    assert "from 100 restarts" in page.inner_text("#methods p")
    assert_layout_fits(page, "states")


def check_centroids_are_the_stored_ones(page):
    open_report(page, "states")
    centroid = unpack_triangle(np.load("states/states-2/centroids.npy")[1])
    _, rows = read_matrix_cell(page, "state-1", CHANNEL_COUNT, 3, 5)
    assert_shown(rows["r"], centroid[3, 5])
    page.get_by_label("Show", exact=True).select_option(label="networks")
    assert list_drawn_pairs(*read_network(page, "state-1-network")) == {(3, 4), (3, 5), (4, 5)}
    assert_layout_fits(page, "states-networks")


def check_study_without_networks_shows_findings_and_windows(page):
    open_report(page, "days")
    (finding,) = json.loads(Path("days/day2/run.json").read_text())["findings"]
    assert read_table(page, "#recordings")["day2"] == [finding["message"]]
    page.click("#recordings button:text('day2')")
    assert page.inner_text("#recording-findings") == finding["message"]
    page.locator("#slider").fill("5")
    assert list_drawn_pairs(*read_network(page, "day2")) == {(0, 1), (0, 2), (1, 2)}
    assert_layout_fits(page, "study-without-networks")


CHECKS = [
    check_ribbon_and_tables_show_the_known_states,
    check_centroids_are_the_stored_ones,
    check_study_without_networks_shows_findings_and_windows,
]
