"""Very many channels, studies, live input, and the accuracy of the time estimate of `--dry-run`."""

import os
import re
import shlex
import subprocess
import time

import numpy as np

from .harness import (
    PROGRAM_ALIASES,
    WINDOW_FLAGS,
    Harness,
    print_header,
    print_row,
    read_peak_megabytes,
    wait_until,
)

LIVE_CHANNEL_COUNT = 1000
LIVE_SAMPLE_RATE = 25_000
LIVE_STEP_SAMPLES = 10_000
# The number of steps that are written in real time, and of the writes in each step.
REAL_TIME_STEP_COUNT = 50
WRITES_PER_STEP = 20


def measure_tiled_jobs(harness: Harness) -> None:
    print_header("Job", "corral", "NumPy", "Ratio", "corral's memory")
    rng = np.random.default_rng(0)
    # 500 groups of 200 correlated voxels.
    voxels = rng.normal(1000, 30, (300, 100_000)) + 20 * rng.normal(size=(300, 500)).repeat(200, axis=1)
    np.save(harness.get_path("int16.npy"), voxels.astype("i2"))
    np.save(harness.get_path("float32.npy"), voxels.astype("f4"))
    # 20 groups whose voxels are in random order, so that every tile has edges.
    group_signals = rng.normal(size=(300, 20))[:, rng.integers(0, 20, 60_000)]
    scattered_voxels = rng.normal(1000, 30, (300, 60_000)) + 20 * group_signals
    np.save(harness.get_path("scattered.npy"), scattered_voxels.astype("f4"))
    np.save(harness.get_path("regions.npy"), rng.normal(size=(1200, 400)).astype("f4"))
    path_4096 = harness.prepare_recording(4096, 200_000, "mea")
    path_26400 = harness.prepare_recording(26_400, 40_000, "mea")
    edge_flags = "--time-axis 0 --threshold 0.4 --no-matrices --metrics none"
    for title, peer_command, arguments in (
        ("4,096 x 200,000 `mea`", f"peers tuned {path_4096} out.npy", f"{path_4096} {WINDOW_FLAGS}"),
        ("26,400 x 40,000 `mea`", f"peer-general blocked {path_26400}", f"{path_26400} {WINDOW_FLAGS}"),
        ("100,000 x 300 int16, thresholded", "peer-general voxels int16.npy", f"int16.npy {edge_flags}"),
        (
            "100,000 x 300 float32, thresholded",
            "peer-general voxels float32.npy",
            f"float32.npy {edge_flags}",
        ),
        (
            "60,000 x 300 float32, thresholded, with edges in every tile",
            "peer-general voxels scattered.npy",
            f"scattered.npy {edge_flags}",
        ),
        (
            "400 x 1,200 float32, window 60, step 1",
            "peer-general regions regions.npy",
            "regions.npy --window 60 --step 1",
        ),
    ):
        peer_seconds = harness.time_once(peer_command)
        harness.clean_up()
        start_time = time.perf_counter()
        [megabytes] = harness.measure_peak_megabytes(harness.spawn(f"corral correlate {arguments} --out out"))
        corral_seconds = time.perf_counter() - start_time
        print_row(
            title,
            f"{corral_seconds:.2f} s",
            f"{peer_seconds:.2f} s",
            f"{peer_seconds / corral_seconds:.2f}x",
            f"{megabytes:.0f} MB",
        )


def measure_tile_memory(harness: Harness) -> None:
    """Measures the whole process's peak memory on one thread, with the default block size."""
    print_header("10,000 x 10,000 `mea`, thresholded", "Time", "Peak memory")
    path = harness.prepare_recording(10_000, 10_000, "mea")
    common_flags = "--time-axis 0 --rate 25000 --threshold 0.4 --no-matrices --local 1 --out out"
    for flags in (
        "--measure spearman",
        "--measure envelope",
        "--max-lag 50",
        "--surrogates 1 --fdr 0.5",
        "--notch 50 --reference median",
        "--spike-threshold 4",
    ):
        harness.clean_up()
        start_time = time.perf_counter()
        [megabytes] = harness.measure_peak_megabytes(
            harness.spawn(f"corral correlate {path} {flags} {common_flags}")
        )
        print_row(f"`{flags}`", f"{time.perf_counter() - start_time:.0f} s", f"{megabytes:.0f} MB")


def measure_study(harness: Harness) -> None:
    print_header("1,000 files of 60 x 50,000", "The same samples in one file", "Ratio")
    samples = harness.load_recording(60, 50_000, "mea")
    harness.get_path("files").mkdir()
    with open(harness.get_path("one.raw"), "wb") as single_file:
        for index in range(1000):
            np.save(harness.get_path(f"files/{index}.npy"), samples)
            samples.tofile(single_file)
    study_seconds, single_file_seconds = harness.time_medians(
        f"corral correlate files {WINDOW_FLAGS} --out out",
        f"corral correlate one.raw --dtype int16 --channels 60 {WINDOW_FLAGS} --out out",
    )
    print_row(
        f"{study_seconds:.2f} s",
        f"{single_file_seconds:.2f} s",
        f"{study_seconds / single_file_seconds:.2f}x",
    )


def compare_tiny_study_with_earlier_executable(harness: Harness) -> None:
    """The time is mostly the cost of each recording. `CORRAL_BASELINE` is the earlier executable."""
    print_header("300 files of 16 x 2,000", "corral", "Baseline", "Ratio of times")
    baseline = shlex.quote(os.environ.get("CORRAL_BASELINE", "corral"))
    harness.get_path("files").mkdir()
    for index, samples in enumerate(np.split(harness.load_recording(16, 600_000, "mea"), 300)):
        np.save(harness.get_path(f"files/{index}.npy"), samples)
    for title, flags in (("Matrices", ""), ("With networks", "--density 0.1")):
        arguments = f"correlate files --window 500 {flags} --out out"
        baseline_seconds, corral_seconds = harness.time_medians(
            f"{baseline} {arguments}", f"corral {arguments}"
        )
        ratio = corral_seconds / baseline_seconds
        print_row(title, f"{corral_seconds:.3f} s", f"{baseline_seconds:.3f} s", f"{ratio:.2f}")


def measure_live_input(harness: Harness) -> None:
    """Writes to corral's stdin in real time to measure latency, then at full speed to measure memory."""
    print_header("1000 channels at 25 kHz, on one thread", "Measured")
    recording = harness.load_recording(LIVE_CHANNEL_COUNT, 250_000, "mea")
    steps = recording.reshape(-1, LIVE_STEP_SAMPLES, LIVE_CHANNEL_COUNT)
    step_seconds = LIVE_STEP_SAMPLES / LIVE_SAMPLE_RATE
    flags = (
        f"--dtype int16 --channels {LIVE_CHANNEL_COUNT} {WINDOW_FLAGS} --density 0.01 --no-matrices --local 1"
    )
    process = subprocess.Popen(
        [*PROGRAM_ALIASES["corral"], "correlate", "-", "--follow", *flags.split(), "--out", "out"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=harness.scratch_directory,
    )
    harness.processes.append(process)
    assert process.stdin
    table_path = harness.get_path("out/windows.csv")

    def wait_for_windows(window_count: int) -> None:
        if window_count >= 1:
            wait_until(
                f"windows.csv lists {window_count} windows",
                lambda: table_path.exists() and table_path.read_bytes().count(b"\n") > window_count,
            )

    latencies = []
    peak_megabytes = []
    step_count = REAL_TIME_STEP_COUNT + 500 * harness.repeat_count
    for step_index in range(step_count):
        is_real_time = step_index < REAL_TIME_STEP_COUNT
        for frames in np.split(steps[step_index % len(steps)], WRITES_PER_STEP):
            if is_real_time:
                time.sleep(step_seconds / WRITES_PER_STEP)
            process.stdin.write(frames.data)
        process.stdin.flush()
        # A window is two steps, so `step_index` windows are complete. At full speed, allow a lag of four.
        if is_real_time:
            start_time = time.perf_counter()
            wait_for_windows(step_index)
            latencies.append(time.perf_counter() - start_time)
        else:
            wait_for_windows(step_index - 4)
        peak_megabytes.append(read_peak_megabytes(process))
    process.stdin.close()
    harness.wait_for_success(process)
    print_row(
        "From a window's last sample to its row, median and maximum",
        f"{np.median(latencies[1:]) * 1000:.0f} ms, {max(latencies) * 1000:.0f} ms",
    )
    print_row(
        f"Peak memory after 20 s of data, and after {step_count * step_seconds / 60:.0f} min",
        f"{peak_megabytes[REAL_TIME_STEP_COUNT - 1]:.0f} MB, {peak_megabytes[-1]:.0f} MB",
    )


def measure_estimate_error(harness: Harness) -> None:
    print_header("Job", "Estimated", "Measured", "Error")
    for channel_count, sample_count, flags in (
        (60, 8_735_000, WINDOW_FLAGS),
        (60, 8_735_000, ""),
        (60, 2_560_000, f"{WINDOW_FLAGS} --max-lag 50"),
        (384, 1_800_000, f"{WINDOW_FLAGS} --rate 25000 --band 300-3000"),
        (384, 512_000, "--window 1000 --step 200"),
        (1000, 1_290_000, f"{WINDOW_FLAGS} --density 0.1"),
        (4096, 200_000, WINDOW_FLAGS),
    ):
        path = harness.prepare_recording(channel_count, sample_count, "mea")
        command = f"corral correlate {path} {flags} --out out"
        harness.clean_up()
        harness.run_command(f"{command} --dry-run")
        estimated_seconds = float(re.findall(r"expected here: ([\d.]+) s", harness.read_log())[-1])
        [measured_seconds] = harness.time_medians(command)
        description = flags.replace(WINDOW_FLAGS, "").strip() if flags else "as one window"
        print_row(
            f"{channel_count} x {sample_count:,} {description}",
            f"{estimated_seconds:.2f} s",
            f"{measured_seconds:.2f} s",
            f"{estimated_seconds / measured_seconds - 1:+.0%}",
        )
