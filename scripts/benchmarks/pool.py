"""Runs whose agents fail, are very numerous, or are behind a slow link."""

import contextlib
import os
import resource
import signal
import statistics
import time
from enum import Enum
from functools import partial
from pathlib import Path

from .harness import AGENTS_ONLY_FLAGS, WINDOW_FLAGS, Harness, print_header, print_row, read_peak_megabytes
from .namespaces import LINK_BYTES_PER_SECOND, SiteNetwork

# Time from the start of a run to its fault.
FAULT_DELAY_SECONDS = 2.25


class Fault(Enum):
    """The value is the title of the table row."""

    NONE = "none"
    KILL_AGENT = "`kill -9` an agent"
    STOP_AGENT = "SIGSTOP an agent and its children"
    SLOW_AGENT = "one agent ten times slower, 46 tasks"
    RESTART_COORDINATOR = "`kill -9` the coordinator, rerun 1 s later"


def list_process_tree(pid: int) -> list[int]:
    """Returns `pid`, which is a process that this script started, and its descendants."""
    child_pids: list[str] = []
    with contextlib.suppress(OSError):
        for thread_directory in Path(f"/proc/{pid}/task").iterdir():
            child_pids += (thread_directory / "children").read_text().split()
    tree = [pid]
    for child_pid in child_pids:
        tree += list_process_tree(int(child_pid))
    return tree


def send_signal(pids: list[int], signal_number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal_number)


def run_with_fault(harness: Harness, fault: Fault, repeated_task_counts: list[int]) -> None:
    """Runs sleeping tasks on three agents, and appends how many ran twice to `repeated_task_counts`."""
    task_count = 46 if fault is Fault.SLOW_AGENT else 40
    # Each task that completes appends one byte to this file.
    completions_path = harness.get_path("completions")
    completions_path.write_text("")
    start_time = time.perf_counter()
    program = f"sh -c 'sleep $TASK_SECONDS; echo >> \"$0\"' '{completions_path}'"
    command = f"corral run --count {task_count} {AGENTS_ONLY_FLAGS} --out out -- {program}"
    coordinator = harness.spawn(command)
    task_seconds = [5 if fault is Fault.SLOW_AGENT else 0.5, 0.5, 0.5]
    agents = [harness.spawn_agent(command_prefix=f"env TASK_SECONDS={seconds}") for seconds in task_seconds]

    time.sleep(FAULT_DELAY_SECONDS - (time.perf_counter() - start_time))
    stopped_pids = []
    if fault is Fault.KILL_AGENT:
        agents[0].kill()
    elif fault is Fault.STOP_AGENT:
        stopped_pids = list_process_tree(agents[0].pid)
        send_signal(stopped_pids, signal.SIGSTOP)
    elif fault is Fault.RESTART_COORDINATOR:
        coordinator.kill()
        time.sleep(1)
        coordinator = harness.spawn(command)

    harness.wait_for_success(coordinator)
    repeated_task_counts.append(len(completions_path.read_text()) - task_count)
    send_signal(stopped_pids, signal.SIGCONT)


def measure_fault_recovery(harness: Harness) -> None:
    print_header("Fault", "Time", "Finished tasks repeated")
    for fault in Fault:
        repeated_task_counts: list[int] = []
        [seconds] = harness.time_medians(partial(run_with_fault, harness, fault, repeated_task_counts))
        print_row(fault.value, f"{seconds:.2f} s", max(repeated_task_counts))


def measure_coordinator_load(harness: Harness) -> None:
    """Measures a coordinator of a million empty partitions (see coordinator_load.rs)."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    print_header(
        "Agents",
        "Partitions",
        "Commits per second",
        "Coordinator's memory",
        "`corral status`, median and maximum",
    )
    for agent_count in (2, 1000):
        harness.clean_up()
        coordinator = harness.spawn(f"coordinator-load coordinator out 1000000 {agent_count}")
        harness.wait_for_file("out/access.json")
        # The agents simulate other machines, so they run at idle priority.
        harness.spawn(f"chrt --idle 0 coordinator-load agents out/access.json {agent_count}")
        harness.wait_for_file("out/.all-joined")
        start_time = time.perf_counter()
        status_milliseconds = []
        peak_megabytes = 0.0
        while coordinator.poll() is None and time.perf_counter() < start_time + 300:
            request_time = time.perf_counter()
            harness.run_command("corral status out")
            status_milliseconds.append(1000 * (time.perf_counter() - request_time))
            peak_megabytes = max(peak_megabytes, read_peak_megabytes(coordinator))
            time.sleep(0.1)
        commit_rate = harness.read_manifest()["partitions"]["done"] / (time.perf_counter() - start_time)
        print_row(
            f"{agent_count:,}",
            "1,000,000",
            f"{commit_rate:,.0f}",
            f"{peak_megabytes:.0f} MB",
            f"{statistics.median(status_milliseconds):.0f} ms, {max(status_milliseconds):.0f} ms",
        )


def measure_rate_limited_link(harness: Harness) -> None:
    """Runs the coordinator and an agent in two network namespaces, with 200 Mbit/s in each direction."""
    with SiteNetwork("local", "remote") as network:
        network.add_link("local", "remote")

        def run_job(path: str, flags: str, with_agent: bool) -> None:
            address = network.addresses["local"]
            command = f"corral correlate {path} {WINDOW_FLAGS} --listen {address} {flags} --out out"
            coordinator = harness.spawn(f"{network.get_command_prefix('local')} {command}")
            if with_agent:
                harness.spawn_agent("--no-direct-read", network.get_command_prefix("remote"))
            harness.wait_for_success(coordinator)

        print_header("What", "Measured")
        path = harness.prepare_recording(60, 8_735_000, "mea")
        seconds = harness.time_once(partial(run_job, path, "--local 0", with_agent=True))
        lost_session_count = harness.read_log().count("lost the coordinator")
        recording_bytes = 2 * 60 * 8_735_000
        ratio = recording_bytes / seconds / LINK_BYTES_PER_SECOND
        print_row(
            "60 x 8,735,000 `mea` to one agent",
            f"{ratio:.2f}x the link rate, {lost_session_count} sessions lost",
        )

        path = harness.prepare_recording(1000, 1_290_000, "mea")
        local_seconds, combined_seconds = harness.time_medians(
            partial(run_job, path, "", with_agent=False), partial(run_job, path, "", with_agent=True)
        )
        print_row("1000 x 1,290,000 `mea`, local", f"{local_seconds:.2f} s")
        print_row("The same, with that agent on the same cores", f"{combined_seconds:.2f} s")
