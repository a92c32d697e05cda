"""Shared by all suites: input recordings, child processes, timing and table output.

A peer is another program that computes the same result as corral, and is timed for comparison.
"""

import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import numpy.typing as npt

REPOSITORY = Path(__file__).resolve().parents[2]
RELEASE_DIRECTORY = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")).resolve() / "release"
# `Harness.spawn` replaces these words wherever they occur in a command line.
PROGRAM_ALIASES = {
    "corral": [str(RELEASE_DIRECTORY / "corral")],
    "coordinator-load": [str(RELEASE_DIRECTORY / "examples/coordinator_load")],
    "python": [sys.executable],
    "peers": [sys.executable, str(REPOSITORY.parent / "shared/bench/peers.py")],
    "peer-general": [sys.executable, str(REPOSITORY / "scripts/benchmarks/peer_general.py")],
    "peer-measures": [sys.executable, str(REPOSITORY / "scripts/benchmarks/peer_measures.py")],
    "peer-spectral": [sys.executable, str(REPOSITORY / "scripts/benchmarks/peer_spectral.py")],
    "peer-bctpy": [sys.executable, str(REPOSITORY / "scripts/benchmarks/peer_bctpy.py")],
    "peer-mea": [sys.executable, str(REPOSITORY / "scripts/benchmarks/peer_mea.py")],
    "peer-cleaning": [sys.executable, "-m", "benchmarks.peer_cleaning"],
    "peer-states": [sys.executable, str(REPOSITORY / "scripts/benchmarks/peer_states.py")],
    "peer-fmri": [sys.executable, "-m", "benchmarks.peer_fmri"],
    "peer-seismic": [sys.executable, "-m", "benchmarks.peer_seismic"],
}
AGENTS_ONLY_FLAGS = "--local 0 --listen 127.0.0.1"
WINDOW_FLAGS = "--window 20000 --step 10000"
TIMEOUT_SECONDS = 900

Process = subprocess.Popen[bytes]
# What can be timed: a command line or a function.
Workload = str | Callable[[], None]


class Harness:
    """Runs and times processes in a scratch directory, and kills them on exit. Jobs write to `out`."""

    def __init__(self, data_directory: Path, scratch_directory: Path, repeat_count: int) -> None:
        self.data_directory = data_directory
        self.scratch_directory = scratch_directory
        self.repeat_count = repeat_count
        self.processes: list[Process] = []
        self.core_count = len(os.sched_getaffinity(0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clean_up()

    def get_path(self, name: str) -> Path:
        """Returns the path of `name` in the scratch directory."""
        return self.scratch_directory / name

    def clean_up(self) -> None:
        """Kills the remaining processes, deletes `out` and `out.npy`, and flushes pending disk writes."""
        while self.processes:
            process = self.processes.pop()
            process.kill()
            process.wait()
        shutil.rmtree(self.get_path("out"), ignore_errors=True)
        self.get_path("out.npy").unlink(missing_ok=True)
        os.sync()

    def spawn(self, command_line: str) -> Process:
        """Starts a process whose stdout and stderr are appended to the log."""
        arguments = []
        for word in shlex.split(command_line):
            arguments += PROGRAM_ALIASES.get(word, [word])
        with open(self.get_path("log"), "ab") as log:
            process = subprocess.Popen(arguments, cwd=self.scratch_directory, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def spawn_agent(self, flags: str = "", command_prefix: str = "") -> Process:
        """Starts a one-thread agent for the run in `out`, once that run accepts agents."""
        self.wait_for_file("out/access.json")
        return self.spawn(f"{command_prefix} corral agent --access out/access.json --threads 1 {flags}")

    def wait_for_success(self, process: Process) -> None:
        status = process.wait()
        if status != 0:
            sys.exit(f"{process.args!r} exited with status {status}:\n{self.read_log()[-2000:]}")

    def run_command(self, command_line: str) -> None:
        self.wait_for_success(self.spawn(command_line))

    def wait_for_file(self, name: str) -> None:
        wait_until(f"{name} exists", self.get_path(name).exists)

    def read_log(self) -> str:
        return self.get_path("log").read_text()

    def read_manifest(self) -> Any:
        return json.loads(self.get_path("out/run.json").read_text())

    def prepare_recording_file(self, channel_count: int, sample_count: int, signal: str) -> Path:
        """Generates a recording with `peers.py make` unless it exists, and reads it into the page cache."""
        path = self.data_directory / f"{channel_count}x{sample_count}-{signal}.npy"
        if not path.exists():
            shape_flags = f"--channels {channel_count} --samples {sample_count}"
            self.run_command(f"peers make generated.npy {shape_flags} --signal {signal}")
            self.get_path("generated.npy").rename(path)
        with open(path, "rb", buffering=0) as file:
            while file.read(1 << 24):
                pass
        return path

    def prepare_recording(self, channel_count: int, sample_count: int, signal: str) -> str:
        """Like `prepare_recording_file`, but returns the path quoted for a command line."""
        return shlex.quote(str(self.prepare_recording_file(channel_count, sample_count, signal)))

    def load_recording(self, channel_count: int, sample_count: int, signal: str) -> npt.NDArray[Any]:
        """Like `prepare_recording_file`, but returns the samples."""
        return np.asarray(np.load(self.prepare_recording_file(channel_count, sample_count, signal)))

    def time_once(self, workload: Workload) -> float:
        """Returns the wall time of `workload` in seconds."""
        self.clean_up()
        start_time = time.perf_counter()
        if isinstance(workload, str):
            self.run_command(workload)
        else:
            workload()
        return time.perf_counter() - start_time

    def time_medians(self, *workloads: Workload) -> list[float]:
        """Returns each workload's median seconds. They alternate, and `out` is left by the last one."""
        timings: list[list[float]] = [[] for _ in workloads]
        for _ in range(self.repeat_count):
            for workload, seconds in zip(workloads, timings, strict=True):
                seconds.append(self.time_once(workload))
        return [statistics.median(seconds) for seconds in timings]

    def succeeds_within(self, command_line: str, timeout_seconds: float) -> bool:
        self.clean_up()
        try:
            return self.spawn(command_line).wait(timeout_seconds) == 0
        except subprocess.TimeoutExpired:
            return False

    def measure_peak_megabytes(self, *processes: Process) -> list[float]:
        """Waits for the processes to succeed, and returns each one's peak resident memory."""
        peaks = [0.0] * len(processes)
        while any(process.poll() is None for process in processes):
            for index, process in enumerate(processes):
                peaks[index] = max(peaks[index], read_peak_megabytes(process))
            time.sleep(0.01)
        for process in processes:
            self.wait_for_success(process)
        return peaks


def read_peak_megabytes(process: Process) -> float:
    """Returns the peak resident memory of `process` so far, or 0 if it has exited.

    `getrusage` would include the memory of this script, from which the process was forked.
    """
    try:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    except OSError:
        return 0
    for line in lines:
        if line.startswith("VmHWM"):
            kibibytes = int(line.split()[1])
            return kibibytes * 1024 / 1e6
    return 0


def wait_until(description: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"timed out after {TIMEOUT_SECONDS} s waiting until {description}")
        time.sleep(0.001)


def print_header(*columns: str) -> None:
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def format_comparison(corral_seconds: float, peer_seconds: float) -> list[str]:
    """Returns three table cells: corral's time, the peer's time and corral's speedup."""
    return [f"{corral_seconds:.2f} s", f"{peer_seconds:.2f} s", f"{peer_seconds / corral_seconds:.1f}x"]
