"""Compares `corral stack` and `corral migrate` with segyio, NumPy, exact travel times and Devito.

The checks run in order: later ones use the files and runs of earlier ones.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import segyio
from browser import assert_layout_fits, open_browser_page, open_report
from scipy.interpolate import RegularGridInterpolator
from scipy.signal import hilbert
from segyio import TraceField

from common import (
    AGENTS_ONLY_FLAGS,
    REPOSITORY,
    SHARED_RECORDINGS,
    assert_rejected,
    count_transferred_bytes,
    run_corral,
    serve_store,
    spawn_corral,
    wait_for_file,
    wait_for_journal,
)

sys.path[:0] = [str(REPOSITORY / "scripts"), str(REPOSITORY / "examples")]
from benchmarks.synthetic_seismic import (
    IBM_FLOAT_FORMAT,
    IEEE_FLOAT_FORMAT,
    SAMPLE_INTERVAL_SECONDS,
    compute_spectra,
    correct_moveout,
    evaluate_ricker,
    list_grid_nodes,
    migrate_post_stack,
    read_segy,
    write_segy,
)

# The sample times in seconds, and the x and z of the 2-D grid in metres.
TIMES = np.arange(512) * SAMPLE_INTERVAL_SECONDS
X = np.arange(256) * 10.0
Z = np.arange(150) * 10.0
# A point diffractor at image cell (80, 128).
DIFFRACTOR_X = 1280
DIFFRACTOR_Z = 800
rng = np.random.default_rng(0)


def assert_near(actual, expected, tolerance=1e-5):
    """`tolerance` is relative to the largest magnitude in `expected`."""
    assert actual.shape == expected.shape, (actual.shape, expected.shape)
    max_error = abs(actual - expected).max()
    max_magnitude = abs(expected).max()
    assert max_error <= tolerance * max_magnitude, (max_error, max_magnitude)


def compute_gradient_velocity(x, z):
    return 2000 + 0.3 * x + 0.4 * z


def compute_travel_time(surface_x, x, z, model="gradient"):
    """Returns the exact one-way time from (surface_x, 0) to (x, z) in the model "constant" or "gradient"."""
    distance = np.hypot(surface_x - x, z)
    if model == "constant":
        return distance / 2000
    gradient_magnitude = 0.5
    velocity_product = compute_gradient_velocity(surface_x, 0) * compute_gradient_velocity(x, z)
    return np.arccosh(1 + gradient_magnitude**2 * distance**2 / (2 * velocity_product)) / gradient_magnitude


def compute_diffractor_time(surface_x, model="gradient"):
    return compute_travel_time(surface_x, DIFFRACTOR_X, DIFFRACTOR_Z, model)


def synthesise_traces(arrival_times):
    """Returns one trace per arrival time, with a Ricker wavelet at that time."""
    return evaluate_ricker(TIMES - arrival_times[:, None])


def run_migrate(arguments, model="gradient", output_directory="out"):
    """Returns the image. The grid spacing is 10 m unless `arguments` sets it."""
    spacing_flag = "" if "--spacing" in arguments else "--spacing 10"
    run_corral(f"migrate {arguments} --velocity {model}.npy --out {output_directory} --force {spacing_flag}")
    return np.load(f"{output_directory}/image.npy")


def run_stack(arguments):
    """Returns the stack, and leaves the run in `stack`."""
    run_corral(f"stack {arguments} --out stack --force")
    return np.load("stack/stack.npy")


def compute_envelope(image):
    return abs(hilbert(image, axis=0))


def find_peak_depths(image):
    """Returns the row of the envelope's maximum in each column."""
    return compute_envelope(image).argmax(axis=0)


def measure_peak_error(image, expected_cell=(80, 128)):
    """Returns the distance in cells, along the worst axis, from the envelope's maximum to `expected_cell`."""
    peak_cell = np.unravel_index(compute_envelope(image).argmax(), image.shape)
    return abs(np.subtract(peak_cell, expected_cell)).max()


def measure_focused_energy(image):
    """Returns the fraction of the image's energy that is within 5 rows and 10 columns of the diffractor."""
    return (image[75:86, 118:139] ** 2).sum() / (image**2).sum()


def check_sample_formats_and_coordinate_scalars():
    integer_traces = rng.integers(-100, 100, (6, 40))
    receiver_x = np.array([0, 100, 200, 300, 400, 500])
    for format_code, scalar, endian in (
        (1, -100, "big"),
        (2, 10, "big"),
        (3, 0, "little"),
        (5, -10, "little"),
        (6, 1, "little"),
        (8, 1, "big"),
        (9, 1, "big"),
        (10, 1, "little"),
        (11, 1, "big"),
        (12, 1, "little"),
        (16, 1, "big"),
    ):
        divisor = 7 if format_code in (IBM_FLOAT_FORMAT, IEEE_FLOAT_FORMAT) else 1
        is_unsigned = format_code >= 10
        traces = integer_traces / divisor + (100 if is_unsigned else 0)
        write_segy(
            "in.sgy",
            traces,
            -70,
            receiver_x,
            format_code=format_code,
            coordinate_scalar=scalar,
            endian=endian,
        )
        with segyio.open("in.sgy", ignore_geometry=True, endian=endian) as file:
            expected = file.trace.raw[:]
        assert np.array_equal(run_stack("in.sgy --by receiver").T, expected)
        written_traces, sources, receivers = read_segy("stack/stack.sgy")
        assert np.array_equal(written_traces, expected)
        assert np.allclose(receivers[:, 0], receiver_x)
        assert sources[0, 0] == -70


def check_revision_2_sample_count_and_time_scalar():
    traces = rng.normal(size=(3, 70_000)).astype("f4")
    write_segy("long.sgy", traces, -70, X[:3])
    with segyio.open("long.sgy", "r+", ignore_geometry=True) as file:
        for header in file.header:
            header.update({TraceField.DelayRecordingTime: 125, TraceField.ScalarTraceHeader: -10})
    assert np.array_equal(run_stack("long.sgy --by receiver").T, traces)
    with segyio.open("stack/stack.sgy", ignore_geometry=True) as file:
        assert np.array_equal(file.trace.raw[:], traces)
        assert file.samples[0] == 12.5


def check_info_of_real_files():
    for entry in json.loads((SHARED_RECORDINGS / "expected.json").read_text()):
        if entry["format"] != "segy":
            continue
        path = SHARED_RECORDINGS / entry["path"]
        info = json.loads(subprocess.check_output([os.environ["CORRAL"], "info", "--json", path]))
        assert info["shots"] == entry["field_records"]
        assert info["traces"] == entry["channels"]
        _, sources, receivers = read_segy(path)
        for name, positions in (("sources", sources), ("receivers", receivers)):
            expected_ranges = np.array([positions.min(axis=0), positions.max(axis=0)]).T
            assert np.allclose([info[name]["x"], info[name]["y"]], expected_ranges)


def check_stacks_match_numpy():
    sources = rng.uniform(0, 300, (40, 2)).round().repeat(30, axis=0)
    receivers = rng.uniform(0, 300, (1200, 2)).round()
    traces = rng.normal(size=(1200, 200)).astype("f4").astype("f8")
    is_live = rng.random(1200) > 0.1
    # Trace identification code 2 marks a dead trace.
    write_segy(
        "area.sgy",
        traces,
        sources,
        receivers,
        np.arange(40).repeat(30),
        trace_id_codes=np.where(is_live, 1, 2),
    )
    velocity = np.interp(TIMES[:200], [0.1, 0.6], [1511, 2603])
    corrected, is_unmuted = correct_moveout(traces, np.hypot(*(sources - receivers).T), velocity)
    # A midpoint stack is a mean of the unmuted samples. A receiver stack is a sum, so its weights are zero.
    for flags, positions, values, weights in (
        ("--velocity 0.1:1511,0.6:2603", (sources + receivers) / 2, corrected, is_unmuted),
        ("--by receiver", receivers, traces, np.zeros_like(traces)),
    ):
        columns, rows = np.floor((positions - (20, 0)) / (25, 50) + 0.5).astype(int).T
        is_kept = is_live & (columns >= 0) & (columns < 9) & (rows < 5)
        bins = (rows[is_kept], columns[is_kept])
        sums = np.zeros((5, 9, 200))
        weight_sums = np.zeros((5, 9, 200))
        expected_fold = np.zeros((5, 9))
        np.add.at(sums, bins, values[is_kept])
        np.add.at(weight_sums, bins, weights[is_kept])
        np.add.at(expected_fold, bins, 1)

        actual = run_stack(f"area.sgy {flags} --spacing 25,50 --x-range 20,220 --y-range 0,200")
        assert_near(actual, (sums / np.maximum(weight_sums, 1)).transpose(2, 0, 1))
        assert np.array_equal(np.load("stack/fold.npy"), expected_fold)
        dead_count = (~is_live).sum()
        outside_count = (is_live & ~is_kept).sum()
        assert f"{dead_count} dead and {outside_count} off" in Path("stack/run.json").read_text()


def check_virtual_segy_matches_numpy():
    receiver_x = np.sort(rng.uniform(0, 200, 30)).round(1)
    traces = rng.normal(size=(30, 256)).astype("f4")
    wavelet = evaluate_ricker(TIMES[:40] - 0.08)
    Path("survey").mkdir()
    write_segy("survey/a.sgy", traces, 50, receiver_x)
    Path("wavelet.txt").write_text("amplitude\r\n" + "\r\n".join(map(str, wavelet)))
    settings = [
        'survey = "survey"',
        "x = [20, 180]",
        "spacing = 20",
        "interval = 0.008",
        "band = [3, 6, 40, 55]",
        "gain = 1.5",
        "ghost-depth = 9",
        'wavelet = "wavelet.txt"',
    ]
    Path("virtual.toml").write_text("\n".join(settings))

    frequencies = np.fft.rfftfreq(512, SAMPLE_INTERVAL_SECONDS)
    band_pass = np.interp(frequencies, [3, 6, 40, 55], [0, 1, 1, 0])
    anti_alias = np.interp(frequencies, [50, 62.5], [1, 0])
    ghost_spectrum = 1 - np.exp(-4j * np.pi * frequencies * 9 / 1500)
    wavelet_spectrum = np.fft.rfft(wavelet, 512)
    response = band_pass * anti_alias
    for spectrum in (ghost_spectrum, wavelet_spectrum / abs(wavelet_spectrum).max()):
        # Regularised deconvolution.
        response = response * spectrum.conj() / (abs(spectrum) ** 2 + 0.01)
    node_x = np.arange(20, 181, 20)
    is_in_range = (receiver_x >= 20) & (receiver_x <= 180)
    weights = np.maximum(1 - abs(node_x[:, None] - receiver_x) / 20, 0) * is_in_range
    regridded = weights @ traces / weights.sum(axis=1)[:, None]
    filtered = np.fft.irfft(np.fft.rfft(regridded, 512) * response)
    output_times = TIMES[:256:2]
    expected = filtered[:, :256:2] * output_times**1.5

    run_corral("copy virtual.toml written.sgy")
    written_traces, _, _ = read_segy("written.sgy")
    assert_near(written_traces, expected)
    assert np.array_equal(run_stack("virtual.toml --by receiver"), run_stack("written.sgy --by receiver"))
    run_corral("correlate virtual.toml --out virtual-run")
    run_corral("correlate written.sgy --out written-run")
    assert np.array_equal(np.load("virtual-run/correlations.npy"), np.load("written-run/correlations.npy"))
    assert_near(run_stack("written.sgy --by receiver --gain 1").T, expected * output_times)


def check_migration_matches_same_method_in_numpy():
    coarse_velocity = rng.uniform(1800, 3000, (9, 15))
    traces = rng.normal(size=(64, 128)).astype("f4")
    interpolator = RegularGridInterpolator(
        (np.arange(9) * 30.0, np.arange(15) * 50.0 - 20), 1 / coarse_velocity
    )

    def interpolate_slowness(depths):
        return interpolator(np.stack(np.meshgrid(depths, X[:64], indexing="ij"), axis=-1))

    expected_velocity = 1 / interpolate_slowness(Z[:22])
    mid_step_slowness = interpolate_slowness(Z[:22] + 5)
    spectra, frequencies = compute_spectra(traces.astype("f8"), 3, 40)
    expected_image = migrate_post_stack(spectra, frequencies, 2 * mid_step_slowness, 10)

    write_segy("noise.sgy", traces, X[:64], X[:64])
    np.save("coarse.npy", np.asfortranarray(coarse_velocity))
    with h5py.File("coarse.h5", "w") as file:
        file["v"] = coarse_velocity / 1000
    write_segy("coarse.sgy", coarse_velocity.T, 0, np.arange(15))
    grid_flags = "--spacing 10 --model-spacing 50,30 --model-origin -20,0 --x-range 0,630 --depth 210"
    for model in ("coarse.npy", "coarse.h5 --model-unit km/s", "coarse.sgy --stripes 3"):
        run_corral(f"migrate noise.sgy --post-stack {grid_flags} --velocity {model} --out out --force")
        assert_near(np.load("out/velocity.npy"), expected_velocity)
        assert_near(np.load("out/image.npy"), expected_image, tolerance=1e-4)

    # The last run wrote its image as three stripes.
    assert Path("out/image.sgy.2").exists()
    run_corral("copy out/image.sgy image.sgy")
    image_traces, _, _ = read_segy("image.sgy")
    assert np.array_equal(image_traces.T, np.load("out/image.npy"))


def check_diffractor_is_focused():
    for model in ("constant", "gradient"):
        write_segy("in.sgy", synthesise_traces(2 * compute_diffractor_time(X, model)), X, X)
        image = run_migrate("in.sgy --post-stack", model)
        assert measure_peak_error(image) <= 1, (model, measure_peak_error(image))
        assert measure_focused_energy(image) > 0.85, (model, measure_focused_energy(image))


def check_dipping_reflector_needs_lateral_velocity_variation():
    layer_means = np.load("gradient.npy").mean(axis=1, keepdims=True)
    np.save("averaged.npy", layer_means.repeat(len(X), axis=1))
    for slope in np.tan(np.radians([20, 40])):
        # The reflector passes through x = 1000 m, z = 700 m.
        reflector_x = np.arange(max(-500, 1000 - 690 / slope), 2500, 2.0)
        reflector_z = 700 + slope * (reflector_x - 1000)
        one_way_times = compute_travel_time(X[:, None], reflector_x, reflector_z).min(axis=1)
        write_segy("in.sgy", synthesise_traces(2 * one_way_times), X, X)
        expected_rows = 70 + slope * (X / 10 - 100)
        errors = {}
        for model in ("gradient", "averaged"):
            rows = find_peak_depths(run_migrate("in.sgy --post-stack", model))
            errors[model] = abs(rows - expected_rows)[70:121].max()
        assert errors["gradient"] <= 1, errors
        assert errors["averaged"] > 3, errors


def check_pre_stack_image_does_not_depend_on_partitioning():
    for directory, source_x in (("a", 640), ("a", 1280), ("b", 1920)):
        Path(directory).mkdir(exist_ok=True)
        arrival_times = 0.1 + compute_diffractor_time(source_x) + compute_diffractor_time(X)
        write_segy(
            f"{directory}/{source_x}.sgy", synthesise_traces(arrival_times), source_x, X, shot_ids=source_x
        )
    flags = "--pre-stack --delay 0.1"
    baseline = run_migrate(f"a b {flags}", output_directory="baseline")
    assert measure_peak_error(baseline) <= 1
    assert measure_peak_error(run_migrate(f"a b {flags} --illumination")) <= 1
    for band_count in (1, 7, 152):
        assert_near(run_migrate(f"a b {flags} --bands {band_count}"), baseline)
    with serve_store("a", "--local 1 --link-rate 100K") as store_a_flag, serve_store("b", "") as store_b_flag:
        assert_near(run_migrate(f"a: b:1920.sgy {flags} {store_a_flag} {store_b_flag}"), baseline)

    coordinator = spawn_corral(
        f"migrate a b {flags} --velocity gradient.npy --spacing 10 --out killed {AGENTS_ONLY_FLAGS}"
    )
    wait_for_file("killed/access.json")
    killed_agent = spawn_corral("agent --access killed/access.json --threads 1 --no-direct-read")
    wait_for_journal("killed", 200)
    killed_agent.kill()
    run_corral("agent --access killed/access.json")
    assert coordinator.wait() == 0
    assert np.array_equal(np.load("killed/image.npy"), baseline)


def check_devito_shot_images_interface():
    from overthrust import simulate_reflections

    velocity = np.where(Z[:, None] < 800, 2000.0, 2500.0).repeat(len(X), axis=1)
    np.save("layers.npy", velocity)
    write_segy("in.sgy", simulate_reflections(velocity, 10, 128, 512 * SAMPLE_INTERVAL_SECONDS), 1280, X)
    rows = find_peak_depths(run_migrate("in.sgy --pre-stack --delay 0.1", "layers"))
    assert abs(rows[100:157] - 80).max() <= 1


def check_3d_migration_matches_phase_shift():
    nodes = list_grid_nodes((96, 96), 20.0)
    # The diffractor is at x = 960 m, y = 900 m, z = 600 m.
    distances = np.hypot(np.hypot(*(nodes - (960, 900)).T), 600)
    traces = evaluate_ricker(TIMES[:256] - 2 * distances[:, None] / 3000, 10).astype("f4")
    write_segy("in.sgy", traces, nodes, nodes)
    np.save("cube.npy", np.full((50, 96, 96), 3000, "f4", order="F"))
    actual = run_migrate("in.sgy --post-stack --spacing 20 --frequencies 3-25", "cube", "cube")
    spectra, frequencies = compute_spectra(traces.reshape(96, 96, -1), 3, 25)
    expected = migrate_post_stack(spectra, frequencies, np.full((50, 96, 96), 2 / 3000), 20, exact=True)
    assert measure_peak_error(actual, expected_cell=(30, 45, 48)) <= 1
    assert np.corrcoef(actual[10:].ravel(), expected[10:].ravel())[0, 1] > 0.99


def build_line_geometry():
    """Returns the source x and the receiver x of each trace, for 32 shots recorded at every node."""
    return X[::8].repeat(256), np.tile(X, 32)


def check_flat_reflector_after_midpoint_stack():
    sources, receivers = build_line_geometry()
    arrival_times = np.hypot(sources - receivers, 1600) / 2000
    write_segy("line.sgy", synthesise_traces(arrival_times), sources, receivers, shot_ids=sources)
    run_stack("line.sgy --velocity 2000")
    rows = find_peak_depths(run_migrate("stack --post-stack", "constant", "flat"))
    assert abs(rows[50:200] - 80).max() <= 1


def check_receiver_stack_migrates_as_simultaneous_shots():
    sources, receivers = build_line_geometry()
    arrival_times = (
        0.1 + compute_diffractor_time(sources, "constant") + compute_diffractor_time(receivers, "constant")
    )
    write_segy("in.sgy", synthesise_traces(arrival_times), sources, receivers, shot_ids=sources)
    run_stack("in.sgy --by receiver")
    pre_stack_image = run_migrate("stack --pre-stack --delay 0.1", "constant")
    assert measure_peak_error(pre_stack_image) <= 1, measure_peak_error(pre_stack_image)
    assert measure_focused_energy(pre_stack_image) > 0.8, measure_focused_energy(pre_stack_image)
    # Migrated as if it were a zero-offset section, it does not focus.
    post_stack_image = run_migrate("stack --post-stack --delay 0.1", "constant")
    assert measure_focused_energy(post_stack_image) < 0.2, measure_focused_energy(post_stack_image)


def check_only_sums_and_model_subvolume_are_transferred():
    Path("remote").mkdir()
    shots = rng.normal(size=(40, 256, 512)).astype("f4")
    for shot_id, traces in enumerate(shots):
        write_segy(f"remote/{shot_id}.sgy", traces, 10 * shot_id, X, shot_id)
    survey_bytes = sum(path.stat().st_size for path in Path("remote").glob("*.sgy"))
    np.save("remote/wide.npy", rng.uniform(2000, 3000, (1000, 3000)).astype("f4"))
    with serve_store("remote", "--local 1") as store_flag:
        assert_near(run_stack(f"remote: --by receiver {store_flag}"), shots.sum(axis=0, dtype="f8").T)
        assert count_transferred_bytes("stack") <= 1.1 / 40 * survey_bytes, count_transferred_bytes("stack")

        arguments = "noise.sgy --post-stack --x-range 300,630 --depth 1000"
        local_image = run_migrate(arguments, "remote/wide", "local")
        remote_image = run_migrate(f"{arguments} {store_flag}", "remote:wide")
        assert np.array_equal(local_image, remote_image)
        subvolume_bytes = 4 * 103 * 36
        assert count_transferred_bytes("out") < subvolume_bytes + 3000, count_transferred_bytes("out")


def check_invalid_input_is_rejected():
    valid_bytes = Path("noise.sgy").read_bytes()
    Path("cut.sgy").write_bytes(valid_bytes[:4000])
    Path("code.sgy").write_bytes(valid_bytes[:3225] + b"\x0d" + valid_bytes[3226:])
    write_segy("slow.sgy", np.ones((4, 9)), 0, X[:4], sample_interval=0.008)
    write_segy("blank.sgy", np.ones((4, 9)), 0, np.zeros(4))
    write_segy("nan.sgy", np.full((4, 9), np.nan), 0, X[:4])
    np.save("kilometres.npy", np.full((9, 9), 2.0))
    np.save("zero.npy", 2000 * (1 - np.eye(9)))
    migrate_flags = "--velocity constant.npy --spacing 10 --post-stack"
    for inputs, message in (
        ("cut.sgy", "no traces"),
        ("code.sgy", "format code 13"),
        ("noise.sgy slow.sgy", "mixed"),
        ("blank.sgy", "coordinates"),
        ("nan.sgy", "not finite"),
    ):
        assert_rejected(f"stack {inputs} --by receiver", message)
        assert_rejected(f"migrate {inputs} {migrate_flags}", message)
    for flags, message in (
        ("--x-range 0,3000", "does not cover the image"),
        ("--model-origin 9000,0", "does not cover the traces"),
        ("--velocity kilometres.npy", "km/s"),
        ("--velocity zero.npy", "not a positive"),
        ("--delay 100", "100ms"),
    ):
        assert_rejected(f"migrate noise.sgy {migrate_flags} {flags}", message)
    write_segy("unplaced.sgy", np.ones((4, 9)), 0, X[:4], shot_ids=[1, 1, 2, 2])
    assert_rejected(
        "migrate unplaced.sgy --velocity constant.npy --spacing 10 --pre-stack", "sources are missing"
    )
    assert_rejected("stack noise.sgy --band 200,210,300,310", "above 125 Hz")
    assert_rejected("stack line.sgy", "--velocity")


def check_aliasing_warning():
    for band, expect_warning in (("3-49", False), ("3-52", True)):
        flags = f"--velocity constant.npy --spacing 10 --post-stack --dry-run --frequencies {band}"
        command = [os.environ["CORRAL"], "migrate", "noise.sgy", *flags.split()]
        output = subprocess.check_output(command, stderr=subprocess.STDOUT)
        assert (b"alias" in output) == expect_warning, (band, output)


def check_trace_order_does_not_change_image(traces):
    sources = X[:60:10].repeat(30)
    receivers = np.tile(X[:60:2], 6)
    midpoint_order = np.argsort(sources + receivers, kind="stable")
    for name, order in (("by-shot", slice(None)), ("by-midpoint", midpoint_order)):
        write_segy(f"{name}.sgy", traces[order], sources[order], receivers[order], shot_ids=sources[order])
        run_stack(f"{name}.sgy --by receiver --spacing 20")
        run_migrate("stack --pre-stack", output_directory=name)
    assert_near(np.load("by-midpoint/image.npy"), np.load("by-shot/image.npy"))
    assert_rejected("stack by-midpoint.sgy --velocity 2000", "--spacing")


def check_oblique_line_with_large_coordinates():
    positions = np.stack([32_500_000 + X[:60:2], 0.04 * X[:60:2]], axis=1)
    write_segy("oblique.sgy", np.ones((30, 9)), positions[:1], positions, coordinate_scalar=-10)
    assert (run_stack("oblique.sgy --by receiver --regrid 20") == 1).all()
    _, _, receivers = read_segy("stack/stack.sgy")
    assert np.array_equal(receivers[:, 0], positions[:, 0])


def check_3d_segy_velocity_model(traces):
    nodes = list_grid_nodes((4, 6), 10.0)
    velocities = (2000 + nodes @ (1, 7))[:, None].repeat(5, axis=1)
    write_segy("plane.sgy", traces, nodes, nodes)
    write_segy("model.sgy", velocities, 0, nodes, sample_interval=0.01)
    job = "migrate plane.sgy --velocity model.sgy --post-stack"
    run_corral(f"{job} --spacing 10 --out out --force")
    assert_near(np.load("out/velocity.npy"), velocities.T.reshape(5, 4, 6))
    assert_rejected(f"{job} --spacing 5", "--model-spacing")
    write_segy("model.sgy", velocities[::-1], 0, nodes[::-1])
    assert_rejected(f"{job} --spacing 10", "x rises")


def check_report_sections():
    run_stack("line.sgy --velocity 2000")
    with open_browser_page("chromium") as page:
        for run_directory, section_count in (("stack", 1), ("flat", 3), ("cube", 4)):
            run_corral(f"report {run_directory}")
            open_report(page, run_directory)
            assert page.locator("#sections image").count() == section_count, run_directory
            assert_layout_fits(page, f"seismic-{run_directory}")


def main():
    np.save("gradient.npy", compute_gradient_velocity(X, Z[:, None]))
    np.save("constant.npy", np.full((150, 256), 2000.0))
    check_sample_formats_and_coordinate_scalars()
    check_revision_2_sample_count_and_time_scalar()
    check_info_of_real_files()
    check_stacks_match_numpy()
    check_virtual_segy_matches_numpy()
    check_migration_matches_same_method_in_numpy()
    check_diffractor_is_focused()
    check_dipping_reflector_needs_lateral_velocity_variation()
    check_pre_stack_image_does_not_depend_on_partitioning()
    check_devito_shot_images_interface()
    check_3d_migration_matches_phase_shift()
    check_flat_reflector_after_midpoint_stack()
    check_receiver_stack_migrates_as_simultaneous_shots()
    check_only_sums_and_model_subvolume_are_transferred()
    check_invalid_input_is_rejected()
    check_aliasing_warning()
    noise_traces = rng.normal(size=(180, 64))
    check_trace_order_does_not_change_image(noise_traces)
    check_oblique_line_with_large_coordinates()
    check_3d_segy_velocity_model(noise_traces[:24])
    check_report_sections()


main()
