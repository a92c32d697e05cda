"""Checks of a study's report, against its tables."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
from browser import assert_layout_fits, download_svg, open_report
from playwright.sync_api import expect
from report_page import (
    SVG,
    assert_shown,
    click_figure,
    fit_axis,
    list_drawn_pairs,
    list_texts,
    locate_figure,
    read_network,
    read_table,
    read_tooltip,
)

from common import MARKUP, run_corral, spawn_corral

GENOTYPES = {"A1": "WT", "A2": "WT", "A3": "WT", "B1": "-/-", "B2": "-/-", "C4": MARKUP}
ELECTRODES = ["11", "12", "13", "21", "22", "23"]
METRIC = "density"


def create_runs():
    """Makes a study of one plate, in whose wells more and more electrodes fire together."""
    rng = np.random.default_rng(0)
    rows = []
    for well_index, well in enumerate(GENOTYPES):
        shared_times = rng.uniform(0, 60, 60)
        for electrode_index, electrode in enumerate(ELECTRODES):
            times = [*rng.uniform(0, 60, 40), *(shared_times if electrode_index <= well_index else [])]
            rows += [(f"{well}_{electrode}", time + rng.uniform(0, 0.02)) for time in times]
    # One electrode is too few, so this well fails.
    rows += [("C1_11", time) for time in range(60)]
    pd.DataFrame(rows, columns=["electrode", "time_s"]).sort_values("time_s").to_csv("plate.csv", index=False)
    with open("manifest.csv", "w", newline="") as file:
        wells = [["plate.csv", well, genotype, 7 + 7 * int(well[1])] for well, genotype in GENOTYPES.items()]
        csv.writer(file).writerows(
            [["path", "stream", "genotype", "age"], ["plate.csv", "C1", "WT", 7], *wells]
        )
    flags = "--measure sttc --dt 5ms,25ms --threshold 0.2 --metrics clustering"
    assert spawn_corral(f"correlate --manifest manifest.csv {flags} --out study").wait() == 1

    # A user sorts the table in a spreadsheet, and adds a measurement.
    summary = pd.read_csv("study/summary.csv")
    summary["cell_count"] = 100 + summary.index
    summary[::-1].to_csv("study/summary.csv", index=False)
    run_corral("report study")


def read_summary(dt_seconds):
    summary = pd.read_csv("study/summary.csv")
    summary = summary[summary["dt_s"] == dt_seconds].sort_values("recording")
    return summary.set_index(summary["recording"].str[-2:])


def list_points(page, name):
    circles = locate_figure(page, name).locator(".points circle")
    return np.array(circles.evaluate_all("all => all.map((c) => [c.cx.baseVal.value, c.cy.baseVal.value])"))


def check_points_are_the_rows_of_the_summary(page):
    open_report(page, "study")
    ticks = list_texts(page, METRIC, ".y-axis .tick")
    assert list_texts(page, METRIC, ".levels text")[0] == "-/-"
    for variant, dt_seconds in (("dt-5ms", 0.005), ("dt-25ms", 0.025)):
        page.get_by_label("Variant").select_option(label=variant)
        summary = read_summary(dt_seconds)
        for name in (METRIC, "cell_count"):
            values = fit_axis(page, name, "y")(list_points(page, name)[:, 1])
            np.testing.assert_allclose(
                np.sort(values), np.sort(summary[name]), atol=0.01 * np.ptp(values) + 0.01
            )
        assert list_texts(page, METRIC, ".y-axis .tick") == ticks

    for x, y in list_points(page, METRIC)[::2]:
        name, rows = read_tooltip(page, METRIC, x, y)
        assert_shown(rows["Density"], summary[METRIC][name[-2:]])
    label = locate_figure(page, METRIC).locator(".levels text", has_text="WT")
    name, rows = read_tooltip(page, METRIC, *(float(label.get_attribute(axis)) + 8 for axis in "xy"))
    wild_type = summary[METRIC][summary["genotype"] == "WT"]
    assert (name, rows["Recordings"]) == ("WT", "3")
    assert_shown(rows["Mean"], wild_type.mean())
    assert_shown(rows["SD"], wild_type.std())
    assert_layout_fits(page, "study")

    page.get_by_label("Group by").select_option(label="age")
    page.get_by_label("Colour by").select_option(label="genotype")
    assert list_texts(page, METRIC, ".levels text") == ["14", "21", "28", "35", "age"]
    saved = download_svg(page, METRIC)
    assert len(list(saved.iter(f"{SVG}circle"))) == len(GENOTYPES)
    assert "genotype: WT" in list(saved.itertext())
    assert_layout_fits(page, "study-two-factors")


def check_plate_shows_each_well(page):
    open_report(page, "study")
    page.get_by_label("Show", exact=True).select_option(label="Cell count")
    assert page.locator("[data-well]").count() == 3 * 4
    for well, value in read_summary(0.005)["cell_count"].items():
        assert_shown(page.text_content(f'[data-well="{well}"]'), value)
    assert page.text_content('[data-well="C1"]') == "failed"
    assert page.text_content('[data-well="A4"]') == ""
    ((_, failure),) = read_table(page, "#failures").items()
    assert failure == ["C1", pd.read_csv("study/failures.csv")["error"][0]]


def check_click_opens_the_network_of_a_recording(page):
    open_report(page, "study")
    page.get_by_label("Variant").select_option(label="dt-25ms")
    recordings = read_summary(0.025)["recording"]
    # The last well has the densest network.
    click_figure(page, METRIC, *min(list_points(page, METRIC), key=lambda point: point[1]))
    expect(page.locator("#details")).to_contain_text(f"corral report study/{recordings['C4']}/dt-25ms")
    assert "with Δt = 25 ms" in page.inner_text("#methods p")
    assert read_table(page, "#details")["genotype"] == [MARKUP]
    assert page.locator("img").count() == 0

    page.click('[data-well="B1"]')
    directory = Path("study", recordings["B1"], "dt-25ms")
    is_edge = np.load(directory / "correlations.npy")[0] > 0.2
    expected_pairs = set(map(tuple, np.column_stack(np.triu_indices(len(ELECTRODES), 1))[is_edge]))
    assert len(expected_pairs) == 6
    assert list_drawn_pairs(*read_network(page, f"{recordings['B1']}_dt-25ms")) == expected_pairs


CHECKS = [
    check_points_are_the_rows_of_the_summary,
    check_plate_shows_each_well,
    check_click_opens_the_network_of_a_recording,
]
