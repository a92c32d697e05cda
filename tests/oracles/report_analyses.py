"""Checks of the report's panels for spikes, variants, spectra, conditions and waves, against the runs' files."""

import base64
import io
from pathlib import Path

import numpy as np
import pandas as pd
from browser import assert_layout_fits, download_svg, open_report
from PIL import Image
from report_exploration import create_report, load_matrix, write_layout
from report_page import (
    SVG,
    assert_shown,
    click_figure,
    fit_axis,
    list_texts,
    locate_figure,
    parse_path,
    read_lines,
    read_matrix_cell,
    read_network,
    read_table,
    read_tooltip,
)

from common import run_corral

GRID_POSITIONS = [(100 * (channel % 4), 100 * (channel // 4)) for channel in range(16)]
BURST_SECONDS = [1, 2.5]


def create_spike_runs(rng):
    """Channel k fires k + 2 times on its own, and 12 times in each burst."""
    rate = 10_000
    samples = rng.normal(size=(4 * rate, 16))
    for channel in range(16):
        bursts = np.add.outer(BURST_SECONDS, np.arange(12) * 0.008 + channel * 0.0003)
        frames = (rate * np.append(bursts, np.linspace(0.1, 3.8, channel + 2) + channel * 0.011)).astype(int)
        for offset, height in enumerate([10, 30, 10]):
            samples[frames + offset, channel] -= height
    np.save("culture.npy", (20 * samples).astype("i2"))
    flags = "--layout grid.csv --threshold 0.5 --metrics cheap --dt 2ms,10ms"
    create_report(f"culture.npy --rate {rate} --spike-threshold 7 {flags}", "culture")
    Path("listed.csv").write_text("unit,time_s\na,1\nb,2\na,3\nb,3.5\n")
    create_report("listed.csv --measure sttc --duration 4s", "listed")
    Path("listed.csv").write_text("unit,time_s\na,1\nb,2\n")
    run_corral("correlate listed.csv --measure sttc --duration 4s --out edited")
    Path("listed.csv").write_text("unit,time_s\na,1\nb,2\na,3\n")
    run_corral("report edited")


def create_binned_run():
    """130 channels fire at 100 Hz for 31 of 62 s. Those are too many spikes to list, and rows to keep."""
    rows = [f"{channel},{step / 100}\n" for step in range(3100) for channel in range(130)]
    Path("many.csv").write_text("unit,time_s\n" + "".join(rows))
    create_report("many.csv --measure binned --duration 62s --density 0.01 --metrics none", "many")


def create_wave_run(rng):
    """Each column of the grid follows its left neighbour by 2 ms."""
    source = rng.normal(size=3006)
    samples = np.column_stack([source[6 - x // 50 :][:3000] for x, _ in GRID_POSITIONS])
    np.save("wave.npy", samples + 0.3 * rng.normal(size=samples.shape))
    flags = "--rate 1000 --layout grid.csv --pitch 1 --window 1s --max-lag 10ms --threshold 0.5"
    create_report(f"wave.npy {flags}", "wave")


def create_eeg_runs(rng):
    """Channel 1 follows channel 0 by an eighth of a cycle at 10 Hz, in the trials of `task`."""
    samples = rng.normal(size=(8000, 4))
    phases = 2 * np.pi * 10 * np.arange(8000) / 100
    is_task = np.arange(8000) // 500 % 2 == 1
    samples[:, :2] += 2 * is_task[:, None] * np.cos(phases[:, None] - [0.0, np.pi / 4])
    np.save("task.npy", samples)
    bands = "--frequencies theta=4-7,alpha=8-13 --epoch 1s --window 20s --keep-spectra"
    create_report(f"task.npy --rate 100 --measure imaginary-coherence {bands}", "bands")
    rows = [f"{5 * trial}\t0\t{('rest', 'task')[trial % 2]}\n" for trial in range(1, 15)]
    Path("events.tsv").write_text("onset\tduration\ttrial_type\n" + "".join(rows))
    events = "--events events.tsv --event-span=-1s,2s --window 1s --step 1s"
    create_report(f"task.npy --rate 100 {events} --threshold 0.3", "trials")


def create_runs():
    rng = np.random.default_rng(0)
    write_layout("grid.csv", GRID_POSITIONS)
    create_spike_runs(rng)
    create_binned_run()
    create_wave_run(rng)
    create_eeg_runs(rng)


def read_raster(page):
    """Returns the opacity of each pixel of the saved raster, and the time of each column."""
    element = next(download_svg(page, "raster").iter(f"{SVG}image"))
    _, data = element.get("{http://www.w3.org/1999/xlink}href").split(",")
    opacities = np.asarray(Image.open(io.BytesIO(base64.b64decode(data))))[..., -1]
    fractions = (np.arange(opacities.shape[1]) + 0.5) / opacities.shape[1]
    pixels = float(element.get("x")) + float(element.get("width")) * fractions
    return opacities, fit_axis(page, "raster", "x")(pixels)


def list_raster_spikes(page, row, row_count):
    """Returns the times of the marks in one row of the saved raster."""
    opacities, times = read_raster(page)
    return times[opacities[int((row + 0.5) * len(opacities) / row_count)] > 0]


def check_raster_rates_and_waveforms(page):
    open_report(page, "culture")
    spikes = pd.read_csv("culture/dt-2ms/spikes.csv")
    np.testing.assert_allclose(
        list_raster_spikes(page, 5, 16), spikes["time_s"][spikes["channel"] == 5], atol=0.004
    )

    bursts = pd.read_csv("culture/dt-2ms/bursts.csv")
    bars = page.get_attribute("#activity .bursts", "d").split("M")[1:]
    lefts = np.array([float(bar.split(",")[0]) for bar in bars])
    np.testing.assert_allclose(fit_axis(page, "raster", "x")(lefts), BURST_SECONDS, atol=0.03)
    _, rows = read_tooltip(page, "raster", lefts[1] + 5, 100)
    assert_shown(rows["Spikes"], bursts["spike_count"][1])
    [line] = read_lines(page, "pooled-rate")
    np.testing.assert_allclose(line[:, 1].mean(), len(spikes) / 4, rtol=0.15)

    nodes, _ = read_network(page, "rate-map")
    _, rows = read_tooltip(page, "rate-map", *nodes[5])
    assert_shown(rows["Firing rate (Hz)"], (spikes["channel"] == 5).sum() / 4)
    click_figure(page, "rate-map", *nodes[5])
    assert list_texts(page, "waveforms", ".legend text") == ["5"]
    waveform = pd.read_csv("culture/dt-2ms/spike_waveforms.csv").query("channel == 5")
    [line] = read_lines(page, "waveforms", -1)
    np.testing.assert_allclose(line[:, 0], 1000 * waveform["time_s"], atol=0.01)
    np.testing.assert_allclose(line[:, 1], waveform["mean"], atol=0.01 * np.ptp(waveform["mean"]))
    assert read_table(page, "#activity")["Burst count"] == ["2"]
    assert "ISI_N criterion" in page.inner_text("#methods")
    assert_layout_fits(page, "report-spikes")


def check_variants_are_compared(page):
    open_report(page, "culture")
    directories = ["culture/dt-2ms", "culture/dt-10ms"]
    for directory, text in zip(directories, read_table(page, "#variants")["Edges"], strict=True):
        assert_shown(text, pd.read_csv(f"{directory}/metrics.csv")["edges"][0])
    expected = load_matrix("culture/dt-10ms", 0)[2, 9]
    assert_shown(read_matrix_cell(page, "variant-1", 16, 2, 9)[1]["STTC"], expected)
    page.click("#variant-tabs >> text=dt-10ms")
    assert_shown(read_matrix_cell(page, "matrix", 16, 2, 9)[1]["STTC"], expected)
    assert "Δt = 10 ms" in page.inner_text("#methods")


def check_listed_spikes_are_read_again(page):
    open_report(page, "listed")
    np.testing.assert_allclose(list_raster_spikes(page, 1, 2), [2, 3.5], atol=0.004)
    open_report(page, "edited")
    assert "no longer holds the spikes" in page.inner_text("#activity")


def check_binned_raster_shows_equal_rates_as_equal_rows(page):
    open_report(page, "many")
    assert list_texts(page, "raster", ".title")[0].startswith("Spikes, in bins of")
    opacities, times = read_raster(page)
    assert (opacities == opacities[0]).all()
    np.testing.assert_allclose(times[opacities[0] > 0][[0, -1]], [0, 31], atol=0.1)
    [line] = read_lines(page, "pooled-rate")
    np.testing.assert_allclose(line[line[:, 0] < 30, 1].mean(), 130 * 100, rtol=0.01)


def check_wave_moves_right(page):
    open_report(page, "wave")
    # Each arrow is a line from its tail to its tip, and then a subpath for its head.
    arrows = parse_path(page.get_attribute("#network .arrows", "d"))[::2]
    assert len(arrows) == 16
    assert all(tip[0] > tail[0] for tail, tip in arrows)
    nodes, curves = read_network(page)
    [curve] = [points for points in curves if (points[[0, 2]] == nodes[[0, 3]]).all()]
    _, rows = read_tooltip(page, "network", *np.dot([0.25, 0.5, 0.25], curve))
    assert rows["0 leads by"] == "6 ms"

    # 100 µm in 2 ms.
    assert "in 5 of 5 windows. The median speed is 50,000 µm/s" in page.inner_text("#waves")
    assert_shown(list_texts(page, "speed", ".readout")[0], 50_000)
    assert_shown(list_texts(page, "direction_deg", ".readout")[0], 0)
    center_x = locate_figure(page, "directions").bounding_box()["width"] / 2
    assert read_tooltip(page, "directions", center_x + 90, 158) == ("-7.5° to 7.5°", {"Windows": "5"})
    distances = pd.read_csv("wave/distance.csv").dropna(subset="mean_distance")
    [line] = read_lines(page, "distance")
    np.testing.assert_allclose(line, distances[["mean_distance", "mean_r"]], rtol=0.01)
    assert "Distance (µm)" in list_texts(page, "distance")
    assert_layout_fits(page, "report-wave")


def check_bands_and_spectra(page):
    open_report(page, "bands")
    page.click("#variant-tabs >> text=alpha")
    spectra = [np.load(f"bands/{band}/spectra.npy") for band in ("theta", "alpha")]
    for line, spectrum, low_hz in zip(read_lines(page, "spectrum"), spectra, (4, 8), strict=True):
        np.testing.assert_allclose(line[:, 0], low_hz + np.arange(spectrum.shape[1]), atol=0.05)
        np.testing.assert_allclose(line[:, 1], abs(spectrum).mean((0, 2)), atol=0.002)

    # The matrix is antisymmetric, and the pair (0, 1) is the first.
    assert list_texts(page, "spectrum-matrix", ".title") == ["At 10 Hz"]
    pair_spectrum = spectra[1][:, :, 0].mean(0)
    for row, column, sign in ((0, 1, 1), (1, 0, -1)):
        _, rows = read_matrix_cell(page, "spectrum-matrix", 4, row, column)
        assert_shown(rows["imaginary coherence"], sign * pair_spectrum[2])
    page.mouse.down()
    page.mouse.up()
    np.testing.assert_allclose(read_lines(page, "spectrum", 1)[1][:, 1], -pair_spectrum, atol=0.01)
    assert "epochs of 1 s, with a Hann taper" in page.inner_text("#methods")
    assert "from 8 to 13 Hz" in page.inner_text("#methods")
    assert_layout_fits(page, "report-bands")


def check_conditions_are_side_by_side(page):
    open_report(page, "trials")
    windows = pd.read_csv("trials/windows.csv").assign(r=np.load("trials/correlations.npy")[:, 0])
    windows["edges"] = pd.read_csv("trials/metrics.csv")["edges"]
    means = windows.groupby(["condition", "event_time_s"])[["r", "edges"]].mean()
    page.locator("#event-time").fill("2")
    for index, condition in enumerate(["rest", "task"]):
        assert list_texts(page, f"condition-{index}", ".title") == [condition]
        _, rows = read_matrix_cell(page, f"condition-{index}", 4, 0, 1)
        assert_shown(rows["r in 7 trials, at 1 s"], means["r"][condition, 1])
        [line] = read_lines(page, "conditions-edges", index)
        np.testing.assert_allclose(line[:, 1], means["edges"][condition], atol=0.01)
    _, rows = read_matrix_cell(page, "condition-difference", 4, 0, 1)
    assert_shown(rows["Difference, at 1 s"], means["r"]["task", 1] - means["r"]["rest", 1])
    assert len(read_lines(page, "edges")) == 14
    assert "2 conditions were extracted from -1 s to 2 s" in page.inner_text("#methods")
    assert_layout_fits(page, "report-conditions")


CHECKS = [
    check_raster_rates_and_waveforms,
    check_variants_are_compared,
    check_listed_spikes_are_read_again,
    check_binned_raster_shows_equal_rates_as_equal_rows,
    check_wave_moves_right,
    check_bands_and_spectra,
    check_conditions_are_side_by_side,
]
