"""The CPU time of streaming input to an agent, against another build of corral."""

import os
import resource
import shlex
import statistics
from typing import NamedTuple

import numpy as np

from .harness import AGENTS_ONLY_FLAGS, WINDOW_FLAGS, Harness, Process, print_header, print_row

# (channel count, sample count, signal)
CASES = [
    (60, 8_735_000, "mea"),
    (384, 1_800_000, "mea"),
    (384, 1_800_000, "uniform"),
    (384, 1_800_000, "float"),
]
LINK_BYTES_PER_SECOND = 10e9 / 8


class Cost(NamedTuple):
    coordinator_seconds: float
    agent_seconds: float
    sent_bytes: float


def measure_cpu_seconds(harness: Harness, process: Process) -> float:
    """Waits for `process` to succeed, and returns its user and system time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    harness.wait_for_success(process)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def stream_once(harness: Harness, executable: str, path: str) -> Cost:
    harness.clean_up()
    coordinator = harness.spawn(f"{executable} correlate {path} {WINDOW_FLAGS} {AGENTS_ONLY_FLAGS} --out out")
    harness.wait_for_file("out/access.json")
    agent = harness.spawn(f"{executable} agent --access out/access.json --threads 1 --no-direct-read")
    coordinator_seconds = measure_cpu_seconds(harness, coordinator)
    agent_seconds = measure_cpu_seconds(harness, agent)
    return Cost(coordinator_seconds, agent_seconds, harness.read_manifest()["bytes_sent"])


def compare_on_input(harness: Harness, title: str, path: str) -> None:
    baseline = shlex.quote(os.environ.get("CORRAL_BASELINE", "corral"))
    input_bytes = harness.get_path(path).stat().st_size
    costs = []
    baseline_costs = []
    for _ in range(harness.repeat_count):
        baseline_costs.append(stream_once(harness, baseline, shlex.quote(path)))
        costs.append(stream_once(harness, "corral", shlex.quote(path)))
    cost = Cost(*map(statistics.median, zip(*costs, strict=True)))
    baseline_cost = Cost(*map(statistics.median, zip(*baseline_costs, strict=True)))
    print_row(
        title,
        f"{input_bytes / cost.coordinator_seconds / 1e6:.0f} MB/s",
        f"{input_bytes / baseline_cost.coordinator_seconds / 1e6:.0f} MB/s",
        f"{baseline_cost.coordinator_seconds / cost.coordinator_seconds:.2f}x",
        f"{cost.sent_bytes / input_bytes:.1%}, {baseline_cost.sent_bytes / input_bytes:.1%}",
        f"{LINK_BYTES_PER_SECOND * cost.coordinator_seconds / cost.sent_bytes:.1f}",
        f"{baseline_cost.agent_seconds / cost.agent_seconds:.2f}x",
    )


def compare_with_earlier_executable(harness: Harness) -> None:
    """Rates are input bytes per CPU-second of the coordinator, which also stores the results. The
    agent's time includes the correlation. `CORRAL_BASELINE` is the path of the earlier executable."""
    print_header(
        "Input", "corral", "Baseline", "Ratio", "Bytes sent by each", "Cores for 10 Gbit/s", "Agent's ratio"
    )
    for channel_count, sample_count, signal in CASES:
        path = harness.prepare_recording_file(channel_count, sample_count, signal)
        compare_on_input(harness, f"{channel_count} x {sample_count:,} `{signal}`", str(path))

    samples = harness.load_recording(129, 1_000_000, "mea")
    np.save(harness.get_path("float64.npy"), samples + np.random.default_rng(0).random(samples.shape))
    compare_on_input(harness, "129 x 1,000,000 `mea` plus noise, float64", "float64.npy")
    np.save(harness.get_path("float64.npy"), samples * np.pi)
    compare_on_input(harness, "129 x 1,000,000 `mea` times π, float64", "float64.npy")
