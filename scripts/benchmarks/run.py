"""The time and memory that `corral run` adds to a user's program."""

import os
import time

from .harness import AGENTS_ONLY_FLAGS, Harness, print_header, print_row, read_peak_megabytes

TASK_COUNT = 5000


def measure_overhead(harness: Harness) -> None:
    print_header("What", "Measured")
    measure_task_rate(harness)
    measure_partition_memory(harness)
    measure_streaming_memory(harness)


def measure_task_rate(harness: Harness) -> None:
    def run_on_agents() -> None:
        coordinator = harness.spawn(
            f"corral run --count {TASK_COUNT} {AGENTS_ONLY_FLAGS} --out out -- /bin/true"
        )
        harness.spawn_agent()
        harness.spawn_agent()
        harness.wait_for_success(coordinator)

    harness.get_path("tasks").write_text("x\n" * TASK_COUNT)
    xargs_seconds, agent_seconds, local_seconds = harness.time_medians(
        "xargs -a tasks -P2 -n1 /bin/true",
        run_on_agents,
        f"corral run --count {TASK_COUNT} --local 2 --out out -- /bin/true",
    )
    print_row(
        f"{TASK_COUNT:,} tasks of `/bin/true`, `xargs -P2 -n1`",
        f"{TASK_COUNT / xargs_seconds:,.0f} per second",
    )
    for title, seconds in (("on two one-thread agents", agent_seconds), ("with `--local 2`", local_seconds)):
        print_row(
            f"The same {title}",
            f"{TASK_COUNT / seconds:,.0f} per second, {xargs_seconds / seconds:.2f} of `xargs`",
        )


def measure_partition_memory(harness: Harness) -> None:
    harness.clean_up()
    harness.get_path("lines").write_text("x\n" * 1_000_000)
    coordinator = harness.spawn("corral run --input lines --lines --part-records 1 --out out -- true")
    time.sleep(10)
    print_row(
        "Coordinator of a million one-line partitions, after 10 s",
        f"{read_peak_megabytes(coordinator):.0f} MB",
    )


def measure_streaming_memory(harness: Harness) -> None:
    with open(harness.get_path("large"), "wb") as file:
        file.writelines(os.urandom(1_000_000) for _ in range(2000))
    for partition_count in (1, 50):
        harness.clean_up()
        start_time = time.perf_counter()
        input_flags = f"--input large --record-bytes 1000 --parts {partition_count}"
        coordinator = harness.spawn(f"corral run {input_flags} {AGENTS_ONLY_FLAGS} --out out -- cat")
        agent = harness.spawn_agent("--no-direct-read")
        coordinator_megabytes, agent_megabytes = harness.measure_peak_megabytes(coordinator, agent)
        seconds = time.perf_counter() - start_time
        harness.run_command("cmp large out/result")
        print_row(
            f"2 GB streamed through `cat`, `--parts {partition_count}`",
            f"coordinator {coordinator_megabytes:.0f} MB, agent {agent_megabytes:.0f} MB, {seconds:.1f} s",
        )
