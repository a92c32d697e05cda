"""The serial fraction of each job on 16 cores, estimated on a machine with as few as two.

The job runs with 16 threads, all on one core. From another core, this script samples how many of
its threads are runnable. The kernel shares the core equally among them, so CPU time that was used
while k threads were runnable would take 1/k as long with a core for each. Time in which none was
runnable, such as a sync, would take just as long. The sum is the projected time on 16 cores, and
the serial fraction is the one for which Amdahl's law gives that time (the Karp-Flatt metric).

The projection includes serial phases, barriers between stages and uneven partitions. It omits the
limits of memory bandwidth, and the work that 16 threads repeat, such as the overlap of windows.
The wait for a short lock is overstated if its holder is preempted, and otherwise missed.
Linux writes to a file under such a lock, so the last column gives the time to write the largest
result, as a fraction of the time on one core. The speed-up cannot exceed its reciprocal.
"""

import ctypes
import os
import statistics
import time
from typing import NamedTuple

import numpy as np

from .harness import WINDOW_FLAGS, Harness, print_header, print_row
from .synthetic_fmri import generate_clustered_series, save_image
from .synthetic_seismic import IBM_FLOAT_FORMAT, list_grid_nodes, write_segy

THREAD_COUNT = 16
SAMPLE_INTERVAL_SECONDS = 0.0005
WRITE_BYTES = 512 << 10


class Projection(NamedTuple):
    one_core_seconds: float
    projected_seconds: float

    def compute_serial_fraction(self) -> float:
        return (THREAD_COUNT * self.projected_seconds / self.one_core_seconds - 1) / (THREAD_COUNT - 1)


def count_runnable_threads(process_id: int) -> int:
    count = 0
    for thread_id in os.listdir(f"/proc/{process_id}/task"):
        try:
            with open(f"/proc/{process_id}/task/{thread_id}/stat", "rb", buffering=0) as file:
                count += b") R " in file.read(128)
        except (FileNotFoundError, ProcessLookupError):
            continue
    return count


def project_run(harness: Harness, arguments: str, core: int) -> Projection:
    """Runs `corral arguments` on `core`."""
    harness.clean_up()
    prefix = f"env RAYON_NUM_THREADS={THREAD_COUNT} taskset -c {core}"
    process = harness.spawn(f"{prefix} corral {arguments} --local {THREAD_COUNT}")
    cpu_clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(cpu_clock))
    one_core_seconds = 0.0
    projected_seconds = 0.0
    previous_cpu_time = 0.0
    previous_wall_time = time.perf_counter()
    while process.poll() is None:
        runnable_count = count_runnable_threads(process.pid)
        cpu_time = time.clock_gettime(cpu_clock.value)
        wall_time = time.perf_counter()
        seconds = cpu_time - previous_cpu_time if runnable_count else wall_time - previous_wall_time
        one_core_seconds += seconds
        projected_seconds += seconds / min(max(runnable_count, 1), THREAD_COUNT)
        previous_cpu_time = cpu_time
        previous_wall_time = wall_time
        time.sleep(SAMPLE_INTERVAL_SECONDS)
    harness.wait_for_success(process)
    return Projection(one_core_seconds, projected_seconds)


def time_largest_write(harness: Harness) -> float:
    """Returns the CPU seconds to write as many bytes as the largest file in `out` has."""
    size_bytes = max(path.stat().st_size for path in harness.get_path("out").rglob("*"))
    harness.clean_up()
    chunk = memoryview(bytes(WRITE_BYTES))
    with open(harness.get_path("out.npy"), "wb", buffering=0) as file:
        start_time = time.process_time()
        file.writelines(chunk[: size_bytes - offset] for offset in range(0, size_bytes, WRITE_BYTES))
        return time.process_time() - start_time


def write_inputs(harness: Harness) -> None:
    """Writes the inputs of `fmri`, `stack`, `migrate` and the study to the scratch directory."""
    rng = np.random.default_rng(0)
    series, _ = generate_clustered_series()
    save_image(harness.get_path("scan.nii"), series)
    save_image(harness.get_path("scan.nii.gz"), series)

    harness.get_path("shots").mkdir()
    traces = rng.normal(size=(500, 1500))
    receivers = 10 * np.arange(500)
    for shot in range(200):
        path = harness.get_path(f"shots/{shot:03}.sgy")
        write_segy(path, traces, 20 * shot, receivers, shot, format_code=IBM_FLOAT_FORMAT)

    np.save(harness.get_path("model.npy"), rng.uniform(2000, 2500, (500, 1936)).astype("f4"))
    nodes = list_grid_nodes((1936,), 10.0)
    write_segy(harness.get_path("in.sgy"), rng.normal(size=(len(nodes), 1000)), nodes, nodes)

    harness.get_path("study").mkdir()
    samples = harness.load_recording(60, 50_000, "mea")
    for index in range(300):
        np.save(harness.get_path(f"study/{index}.npy"), samples)


def list_jobs(harness: Harness) -> dict[str, str]:
    """Returns the arguments of each job, by title."""
    write_inputs(harness)
    recording = harness.prepare_recording(1000, 1_290_000, "mea")
    wide_recording = harness.prepare_recording(4096, 200_000, "mea")
    correlate = f"correlate {recording} {WINDOW_FLAGS} --out out"
    return {
        "`correlate`, 1000 x 1,290,000": correlate,
        "The same, as one window": f"correlate {recording} --out out",
        "The same, `--density 0.1`": f"{correlate} --density 0.1",
        "The same, `--threshold 0.3`": f"{correlate} --threshold 0.3",
        "`correlate`, 4,096 x 200,000, tiled": f"correlate {wide_recording} {WINDOW_FLAGS} --out out",
        "A study of 300 files of 60 x 50,000": f"correlate study {WINDOW_FLAGS} --out out",
        "`fmri`, 64 x 64 x 36 x 300": "fmri scan.nii --out out",
        "The same, from `.nii.gz`": "fmri scan.nii.gz --out out",
        "`stack` by midpoint, 624 MB": "stack shots --by midpoint --velocity 2000 --out out",
        "`migrate`, 500 x 1,936": "migrate in.sgy --velocity model.npy --spacing 10 --post-stack --out out",
        "`copy`, 2.6 GB": f"copy {recording} out/copy",
    }


def estimate_serial_fractions(harness: Harness) -> None:
    print_header("Job", "One core", "16 cores, projected", "Serial fraction", "Writing the largest result")
    jobs = list_jobs(harness)
    cores = os.sched_getaffinity(0)
    job_core = min(cores)
    os.sched_setaffinity(0, cores - {job_core})
    try:
        for title, arguments in jobs.items():
            projections = [project_run(harness, arguments, job_core) for _ in range(harness.repeat_count)]
            median = Projection(*map(statistics.median, zip(*projections, strict=True)))
            print_row(
                title,
                f"{median.one_core_seconds:.2f} s",
                f"{median.projected_seconds:.2f} s",
                f"{median.compute_serial_fraction():.1%}",
                f"{time_largest_write(harness) / median.one_core_seconds:.1%}",
            )
    finally:
        os.sched_setaffinity(0, cores)
