"""Checks of the report's network, matrix and metrics, against the run's files."""

import re
import signal
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from browser import LAPTOP_VIEWPORT, PHONE_VIEWPORT, assert_layout_fits, download_svg, open_report
from playwright.sync_api import expect
from report_page import (
    SVG,
    assert_shown,
    click_figure,
    find_pixel,
    fit_axis,
    list_drawn_pairs,
    list_texts,
    locate_figure,
    move_pointer,
    read_lines,
    read_matrix_cell,
    read_network,
    read_table,
    read_tooltip,
)

from common import MARKUP, run_corral, spawn_corral, unpack_triangle, wait_until, write_labelled_csv

EEG_NAMES = ["Fp1", "Fp2", "F7", "F3", "Fz", "F4", "F8", "T3", "C3", "Cz"]
EEG_LABELS = [f"EEG {name}-REF" for name in EEG_NAMES]
BURST_WINDOWS = [1001, 3002, 5003]
DENSE_CHANNEL_COUNT = 400


def create_report(arguments, directory, report_flags=""):
    run_corral(f"correlate {arguments} --out {directory}")
    run_corral(f"report {directory} {report_flags}")


def write_layout(path, positions):
    rows = [f"{channel},{x},{y}\n" for channel, (x, y) in enumerate(positions)]
    Path(path).write_text("label,x,y\n" + "".join(rows))


def create_cancelled_run(rng):
    """Follows a file whose channel 2 dies after two of its five windows, and cancels the run."""
    samples = rng.integers(-99, 99, (500, 4), "i2")
    samples[200:, 2] = 0
    samples.tofile("growing.raw")
    process = spawn_corral(
        "correlate growing.raw --follow --follow-timeout 10min --dtype int16 --channels 4 "
        "--window 100 --step 100 --out cancelled"
    )
    windows = Path("cancelled/windows.csv")
    wait_until("5 windows are written", lambda: windows.exists() and windows.read_text().count("\n") == 6)
    process.send_signal(signal.SIGINT)
    process.wait()
    run_corral("report cancelled")


def create_runs():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(2000, 10)) + rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 10))
    np.savetxt("eeg.csv", samples, "%.4f", ",", header=",".join(EEG_LABELS), comments="")
    eeg_flags = "eeg.csv --rate 100 --window 2s"
    create_report(f"{eeg_flags} --band 8-13 --reference average --threshold 0.3 --sign both", "eeg")
    Path("ranges.csv").write_text("start_s,end_s\n14,19\n1,5\n7,11\n")
    create_report(f"{eeg_flags} --ranges ranges.csv --threshold 0.3", "ranges", "--threshold 0.4")

    np.save("probe.npy", rng.normal(size=(200, 96)))
    write_layout("probe.csv", [(32 * (channel % 2), 20 * (channel // 2)) for channel in range(96)])
    create_report("probe.npy --layout probe.csv --density 0.02 --metrics clustering,rich_club", "probe")

    # Apart from the bursts, the channels are orthogonal cosines, whose r is 0.
    cosines = np.cos(np.pi * np.outer(np.arange(16) + 0.5, np.arange(1, 13)) / 16)
    samples = np.tile(cosines, (6000, 1, 1))
    samples[BURST_WINDOWS] += 9 * rng.normal(size=(3, 16, 1))
    np.save("bursts.npy", samples.reshape(-1, 12).astype("f4"))
    create_report("bursts.npy --window 16 --step 16 --threshold 0.5 --metrics none", "bursts")

    # A third of the channels have only weak edges, with each other.
    samples = rng.normal(size=(700, DENSE_CHANNEL_COUNT))
    samples[:, :139] += 3 * rng.normal(size=(700, 1))
    np.save("dense.npy", (100 * samples).astype("i2"))
    create_report("dense.npy --window 300 --step 1 --density 0.14 --metrics none --no-matrices", "dense")

    write_labelled_csv("markup.csv", ["a", "b", "c", "d", MARKUP])
    create_report("markup.csv --window 100 --threshold 0.3 --no-matrices", "markup")
    create_cancelled_run(rng)


def load_matrix(directory, window):
    return unpack_triangle(np.load(f"{directory}/correlations.npy")[window])


def list_pairs(is_edge):
    return set(zip(*np.nonzero(np.triu(is_edge, 1)), strict=True))


def check_pointing_shows_names_and_values(page):
    open_report(page, "eeg")
    page.locator("#slider").fill("5")
    matrix = load_matrix("eeg", 5)
    assert list_texts(page, "network", ".title") == ["Window 5: 5 to 7 s"]
    assert list_texts(page, "network", ".labels text") == EEG_NAMES
    nodes, curves = read_network(page)
    assert list_drawn_pairs(nodes, curves) == list_pairs(abs(matrix) > 0.3)

    title, rows = read_tooltip(page, "network", *nodes[3])
    assert title == EEG_LABELS[3]
    assert_shown(rows["Mean r"], matrix[3].sum() / 9)
    assert_shown(rows["Degree"], (abs(matrix[3]) > 0.3).sum())

    # The shortest edge is the furthest from all others.
    curve = min(curves, key=lambda points: np.linalg.norm(points[0] - points[2]))
    [(source, target)] = list_drawn_pairs(nodes, [curve])
    title, rows = read_tooltip(page, "network", *np.dot([0.25, 0.5, 0.25], curve))
    assert title == f"{EEG_LABELS[source]} \N{EN DASH} {EEG_LABELS[target]}"
    assert_shown(rows["r"], matrix[source, target])

    title, rows = read_matrix_cell(page, "matrix", 10, 7, 2)
    assert title == f"{EEG_LABELS[7]} \N{EN DASH} {EEG_LABELS[2]}"
    assert_shown(rows["r"], matrix[7, 2])
    page.select_option("#matrix select", "mean")
    _, rows = read_matrix_cell(page, "matrix", 10, 7, 2)
    assert_shown(rows["r"], unpack_triangle(np.load("eeg/correlations.npy").mean(0))[7, 2])

    clustering = pd.read_csv("eeg/metrics.csv")["clustering"]
    assert_shown(list_texts(page, "clustering", ".readout")[0], clustering[5])
    click_figure(page, "clustering", *find_pixel(page, "clustering", 10, clustering[9]))
    assert page.inner_text("#window") == "Window 9: 9 to 11 s"
    assert_shown(list_texts(page, "clustering", ".readout")[0], clustering[9])


def check_selection_threshold_and_zoom(page):
    open_report(page, "eeg")
    page.locator("#slider").fill("5")
    magnitudes = abs(load_matrix("eeg", 5))
    for threshold in (0.62, 0.1):
        page.press("#threshold", "ControlOrMeta+a")
        page.keyboard.type(str(threshold))
        expected = list_pairs(magnitudes > threshold)
        assert list_texts(page, "network", ".subtitle") == [f"{len(expected)} edges · |r| > {threshold}"]
        assert "still for edges where |r| > 0.3" in page.inner_text("#metrics .notice")
    nodes, curves = read_network(page)
    assert list_drawn_pairs(nodes, curves) == expected
    page.click("#reset-threshold")

    click_figure(page, "network", *nodes[3])
    expected = {pair for pair in list_pairs(magnitudes > 0.3) if 3 in pair}
    assert list_drawn_pairs(*read_network(page)) == expected
    locate_figure(page, "network").get_by_label("Zoom in").click()
    zoomed_nodes, _ = read_network(page)
    np.testing.assert_allclose(zoomed_nodes - zoomed_nodes[0], 2 * (nodes - nodes[0]), atol=0.4)


def check_figures_are_ready_for_publication(page):
    open_report(page, "eeg")
    root = download_svg(page, "network")
    key = root.find(f".//{SVG}g[@class='edge-key']")
    assert {"Edge |r|", "positive", "negative", "0.4", "0.6"} <= set(key.itertext())
    widths = [float(path.get("stroke-width")) for path in key.iter(f"{SVG}path")]
    assert widths == sorted(set(widths))

    root = download_svg(page, "clustering")
    assert list(root.find(f".//{SVG}g[@class='x-axis']").itertext()) == [
        "0",
        "5",
        "10",
        "15",
        "20",
        "Time (s)",
    ]
    assert not re.search("cursor|transient|rect", ElementTree.tostring(root, "unicode"))
    assert locate_figure(page, "clustering").locator(".cursor").is_visible()

    methods = page.inner_text("#methods p")
    for phrase in (
        "10 channels, sampled at 100 Hz",
        "band-pass filtered from 8 to 13 Hz (Butterworth, order 3)",
        "common average",
        "Pearson's correlation coefficient, in 19 windows of 2 s with a step of 1 s",
        "pairs with |r| > 0.3",
    ):
        assert phrase in methods, (phrase, methods)


def check_slider_is_visible_and_nothing_overlaps(page):
    open_report(page, "eeg")
    for viewport in (PHONE_VIEWPORT, LAPTOP_VIEWPORT):
        page.set_viewport_size(viewport)
        for scroll_position in (1000, 0):
            page.evaluate(f"scrollTo(0, {scroll_position})")
            box = page.locator("#slider").bounding_box()
            assert 0 <= box["y"] <= viewport["height"] - box["height"], (viewport, box)
    assert_layout_fits(page, "report-eeg")
    page.locator("#slider").fill("0")
    page.click("#play")
    page.wait_for_function("() => document.getElementById('slider').value > 0")


def check_requested_rule_and_gaps(page):
    open_report(page, "ranges")
    edge_counts = (np.load("ranges/correlations.npy") > 0.4).sum(1)
    text = " ".join(page.locator("#summary li, #network text, #methods p").all_text_contents())
    assert re.findall(r"r > ([\d.]*\d)", text) == ["0.4"] * 3
    averages = re.findall(r"(\d+) edges a window", text)
    assert averages == [str(int(edge_counts.mean() + 0.5))]
    lines = read_lines(page, "edges")
    assert [line[:, 0].round().tolist() for line in lines] == [[15, 16, 17, 18], [2, 3, 4], [8, 9, 10]]
    np.testing.assert_allclose(np.concatenate(lines)[:, 1], edge_counts, atol=0.2)


def check_probe_with_one_window(page):
    open_report(page, "probe")
    assert list_texts(page, "network", ".y-axis text")[-1] == "Depth"
    labels = set(list_texts(page, "network", ".labels text"))
    assert len(labels) >= 24
    assert labels <= {f"{channel}, {channel + 1}" for channel in range(0, 96, 2)}
    nodes, curves = read_network(page)
    np.testing.assert_allclose(fit_axis(page, "network", "y")(nodes[:, 1]), np.arange(96) // 2 * 20, atol=2)
    # An edge along a column bends by more than a pixel, and further the longer it is.
    vertical = curves[curves[:, 0, 0] == curves[:, 2, 0]]
    bends = (vertical[:, 1, 0] - vertical[:, 0, 0]) / 2
    assert bends.min() > 2
    assert np.corrcoef(bends, abs(vertical[:, 2, 1] - vertical[:, 0, 1]))[0, 1] > 0.99

    table = read_table(page, "#metrics")
    for name, expected in pd.read_csv("probe/metrics.csv").iloc[0, 2:].items():
        assert_shown(table[name.capitalize()][0], expected)
    assert page.locator("#slider, #metrics .readout").count() == 0
    assert list_texts(page, "rich_club", ".title") == ["Rich-club coefficient"]
    assert_layout_fits(page, "report-probe")


def check_brief_bursts_are_peaks(page):
    open_report(page, "bursts")
    [line] = read_lines(page, "edges")
    peaks = line[line[:, 1] > 1]
    np.testing.assert_allclose(peaks[:, 0] / 16, BURST_WINDOWS, atol=15)
    np.testing.assert_allclose(peaks[:, 1], 66, atol=1)

    start, end = (find_pixel(page, "edges", 16 * window, 30) for window in (2800, 3300))
    move_pointer(page, "edges", *start)
    page.mouse.down()
    move_pointer(page, "edges", *end)
    page.mouse.up()
    [line] = read_lines(page, "density")
    np.testing.assert_allclose(line[[0, -1], 0] / 16, [2800, 3300], atol=25)
    click_figure(page, "edges", *find_pixel(page, "edges", 16 * 3002.5, 65))
    assert list_texts(page, "network", ".scene > text") == [
        "Window 3,002: 48,032 to 48,048 samples",
        "66 edges · r > 0.5",
    ]


def check_dense_run_says_what_is_left_out(page):
    assert 15e6 < Path("dense/report.html").stat().st_size < 20e6
    open_report(page, "dense")
    assert "of the 401 windows" in page.inner_text("#notes")
    page.locator("#slider").press("End")
    assert page.inner_text("#window").startswith("Window 400:")
    edges = np.load("dense/edges.npy", mmap_mode="r")[np.load("dense/edge_offsets.npy")[-2] :]
    expect(page.locator("#network .subtitle")).to_contain_text(f"5,000 of {len(edges):,} edges drawn")
    drawn_pairs = list_drawn_pairs(*read_network(page))
    assert len(drawn_pairs) == 5000
    assert {node for pair in drawn_pairs for node in pair} == {*edges["i"], *edges["j"]}


def check_labels_stay_text(page):
    open_report(page, "markup")
    assert page.title() == "markup.csv"
    assert read_table(page, "#channels")[MARKUP][:2] == ["3", "3"]
    assert list(read_table(page, "#windows")) == ["0", "1", "2"]
    nodes, _ = read_network(page)
    assert read_tooltip(page, "network", *nodes[4])[0] == MARKUP
    assert page.locator("img").count() == 0
    assert_layout_fits(page, "report-markup")


def check_cancelled_run_flags_its_dead_channel(page):
    open_report(page, "cancelled")
    assert re.search("unfinished: .* first 5 windows", page.inner_text("#findings"))
    assert {label: cells[0] for label, cells in read_table(page, "#channels").items()} == {"2": "3"}


CHECKS = [
    check_pointing_shows_names_and_values,
    check_selection_threshold_and_zoom,
    check_figures_are_ready_for_publication,
    check_slider_is_visible_and_nothing_overlaps,
    check_requested_rule_and_gaps,
    check_probe_with_one_window,
    check_brief_bursts_are_peaks,
    check_dense_run_says_what_is_left_out,
    check_labels_stay_text,
    check_cancelled_run_flags_its_dead_channel,
]
