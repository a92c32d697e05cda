"""`correlate` on input shapes that it was not tuned for: as a command, from Python and on agents."""

import shlex
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .harness import AGENTS_ONLY_FLAGS, Harness, print_header, print_row

AVX2_COMMAND_PREFIX = "env CORRAL_ISA=avx2 OPENBLAS_CORETYPE=Haswell"


class Case(NamedTuple):
    channel_count: int
    sample_count: int
    window: int = 20_000
    step: int = 10_000
    # Empty, "AVX2", or a key of `TRANSFORMS`.
    variant: str = ""
    signal: str = "mea"


def add_full_range_channel(samples: Any) -> Any:
    samples[:, 100] = np.random.default_rng(0).integers(-32768, 32768, len(samples))
    return samples


TRANSFORMS: dict[str, Callable[[Any], Any]] = {
    "one full-range channel": add_full_range_channel,
    "channel-major": np.asfortranarray,
    "float64": lambda samples: samples.astype("f8") * np.pi,
}
CASES = [
    Case(3, 50_000_000),
    Case(3, 100_000, 7, 1),
    Case(17, 20_000_000, 10_000_000, 5_000_000),
    Case(17, 20_000, 1000, 1),
    Case(17, 10_000_000, signal="float"),
    Case(129, 3_000_000),
    Case(129, 3_000_000, 500, 250),
    Case(129, 5000, 7, 1),
    Case(129, 1_000_000, variant="float64"),
    Case(2500, 200_000),
    Case(2500, 5000, 500, 250),
    Case(384, 1_800_000, variant="one full-range channel"),
    Case(60, 8_735_000, variant="channel-major"),
    Case(384, 1_800_000, variant="channel-major"),
    Case(384, 1_800_000, variant="AVX2"),
    Case(384, 1_800_000, variant="AVX2", signal="float"),
]


def measure_shapes(harness: Harness) -> None:
    print_header("Input", "Window, step", "Faster peer", "Command", "Python", "Streamed to agents")
    for case in CASES:
        measure_case(harness, case)


def measure_case(harness: Harness, case: Case) -> None:
    path = str(harness.prepare_recording_file(case.channel_count, case.sample_count, case.signal))
    if case.variant in TRANSFORMS:
        np.save(harness.get_path("transformed.npy"), TRANSFORMS[case.variant](np.load(path)))
        path = "transformed.npy"
    quoted_path = shlex.quote(path)
    prefix = AVX2_COMMAND_PREFIX if case.variant == "AVX2" else ""
    flags = f"--window {case.window} --step {case.step}"
    command = f"{prefix} corral correlate {quoted_path} {flags} --out out"
    keywords = f"window={case.window}, step={case.step}"
    script = f"import corral, numpy; corral.correlate(numpy.load({path!r}, 'r'), {keywords})"

    def stream_to_agents() -> None:
        coordinator = harness.spawn(f"{command} {AGENTS_ONLY_FLAGS}")
        for _ in range(harness.core_count):
            harness.spawn_agent("--no-direct-read", prefix)
        harness.wait_for_success(coordinator)

    # Time the peer that is probably faster, and use its time as the timeout of the other.
    peer_commands = {
        name: f"{prefix} peers {name} {quoted_path} out.npy {flags}" for name in ("tuned", "usual")
    }
    faster_peer = "usual" if case.step == 1 else "tuned"
    other_peer = "tuned" if case.step == 1 else "usual"
    timeout_seconds = harness.time_once(peer_commands[faster_peer])
    if harness.succeeds_within(peer_commands[other_peer], timeout_seconds):
        faster_peer = other_peer

    peer_seconds, python_seconds, streamed_seconds, command_seconds = harness.time_medians(
        peer_commands[faster_peer], f'{prefix} python -c "{script}"', stream_to_agents, command
    )
    verified_window_count = 1 if case.window > 1e6 else 2
    harness.run_command(
        f"peers verify {quoted_path} out/correlations.npy {flags} --check {verified_window_count}"
    )

    title = f"{case.channel_count:,} x {case.sample_count:,} `{case.signal}`"
    if case.variant:
        title += f", {case.variant}"
    cells = [
        f"{seconds:.2f} s, {peer_seconds / seconds:.1f}x"
        for seconds in (command_seconds, python_seconds, streamed_seconds)
    ]
    print_row(title, f"{case.window:,}, {case.step:,}", f"`{faster_peer}`, {peer_seconds:.2f} s", *cells)


def time_function(function: Callable[[], object]) -> float:
    """Returns the median seconds of at least five calls that take at least 0.5 s in total."""
    timestamps = [time.perf_counter()]
    while len(timestamps) < 6 or timestamps[-1] - timestamps[0] < 0.5:
        function()
        timestamps.append(time.perf_counter())
    # BLAS threads busy-wait after a call, which would slow the next measurement.
    time.sleep(0.2)
    return float(statistics.median(np.diff(timestamps)))


def measure_python_calls(_: Harness) -> None:
    """Times calls within one process, as in a notebook."""
    import corral

    print_header("Array", "Rows", "`corral.correlate`", "`numpy.corrcoef`", "Ratio")
    rng = np.random.default_rng(0)
    for channel_count, sample_count in (
        (4, 100),
        (60, 20_000),
        (60, 1_000_000),
        (384, 20_000),
        (1000, 20_000),
    ):
        for dtype in ("int16", "float32", "float64"):
            for time_axis, row_kind, shape in (
                (0, "samples", (sample_count, channel_count)),
                (1, "channels", (channel_count, sample_count)),
            ):
                array = rng.normal(0, 100, shape).astype(dtype)
                corral_seconds = time_function(partial(corral.correlate, array, time_axis=time_axis))
                numpy_seconds = time_function(partial(np.corrcoef, array, rowvar=time_axis == 1))
                print_row(
                    f"{channel_count} x {sample_count:,} {dtype}",
                    row_kind,
                    f"{corral_seconds * 1e3:.2f} ms",
                    f"{numpy_seconds * 1e3:.2f} ms",
                    f"{numpy_seconds / corral_seconds:.1f}x",
                )
