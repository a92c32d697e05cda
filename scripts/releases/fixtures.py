"""Makes the run directories of `tests/released` with a released executable.

    PYTHONPATH=scripts python3 -m releases.fixtures EXECUTABLE tests/released/FORMAT_VERSION

Each job is stored twice: finished, and interrupted with some partitions missing. The fixtures name
their own directory as `/data`, and their inputs were last modified at INPUT_MODIFIED_UNIX.
"""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import inputs

INPUT_MODIFIED_UNIX = 1_799_083_200
CORRELATE = "correlate inputs/study/a.npy --rate 1000"
JOBS = {
    "correlate": f"{CORRELATE} --window 200 --threshold 0.3",
    "spikes": f"{CORRELATE} --spike-threshold 4 --surrogates 80 --fdr 0.3",
    "tiled": "correlate inputs/wide.npy --tile 16 --density 0.1",
    "study": "correlate inputs/study --rate 1000 --spike-threshold 4 --window 400 --threshold 0.3",
    "networks": "networks inputs/matrices --density 0.5",
    "fmri": "fmri inputs/bold.nii --smooth 4 --clusters 2",
    "stack": "stack inputs/shots --velocity 2000",
    "migrate": "migrate inputs/shots --velocity inputs/model.npy --spacing 10 --pre-stack --bands 2",
    "run": "run --input inputs/spikes.csv --lines --parts 3 -- wc -l",
}
# A finished run of these cannot be reopened with its partitions, so their agent is evicted instead.
EVICTED_JOBS = ["study", "tiled"]
COPY = "copy inputs/study/a.npy {0}/striped --stripes 3 --block 1000 --out {0}/copy"


def build_command(executable: Path, job: str, *options: str) -> list[str]:
    """Returns the command line of `job`, with `options` before its own arguments."""
    command, *arguments = shlex.split(job)
    return [str(executable), command, "--listen", "127.0.0.1:0", *options, *arguments]


def wait_for_content(path: Path) -> None:
    """Polls without sleeping until `path` is not empty, since a partition takes under a millisecond."""
    deadline = time.monotonic() + 10
    while not (path.exists() and path.stat().st_size):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{path} is still empty after 10 s")


def interrupt_run(executable: Path, job: str, directory: Path, has_agent: bool = False) -> None:
    """Runs `job` with no worker thread, and interrupts it. An agent is killed after its first commit."""
    with subprocess.Popen(build_command(executable, job, "--local", "0")) as coordinator:
        wait_for_content(directory / "access.json")
        if has_agent:
            agent_command = [
                "nice",
                "-n19",
                str(executable),
                "agent",
                "--access",
                str(directory / "access.json"),
            ]
            with subprocess.Popen([*agent_command, "--threads", "1"]) as agent:
                wait_for_content(directory / ".corral/journal")
                agent.kill()
        time.sleep(0.5)
        coordinator.send_signal(signal.SIGINT)
    state = json.loads((directory / "run.json").read_text())["state"]
    if state != "interrupted":
        raise RuntimeError(f"the run in {directory} is {state}, not interrupted; run this script again")


def write_inputs(executable: Path) -> None:
    """Writes `inputs/` in the working directory."""
    directory = Path("inputs")
    (directory / "study").mkdir(parents=True)
    inputs.write_recording(directory / "study/a.npy", 0, 800, 4)
    inputs.write_recording(directory / "study/b.npy", 1, 400, 4)
    inputs.write_recording(directory / "wide.npy", 2, 70, 64)
    inputs.write_bold(directory / "bold.nii", 0, 6, 30)
    inputs.write_survey(directory, 2, 11, 40)
    inputs.write_spike_table(directory / "spikes.csv", 20)
    matrices_job = f"{CORRELATE} --window 200"
    subprocess.run(build_command(executable, matrices_job, "--out", "inputs/matrices"), check=True)
    for path in directory.rglob("*"):
        os.utime(path, (INPUT_MODIFIED_UNIX, INPUT_MODIFIED_UNIX))


def write_runs(executable: Path) -> None:
    """Writes `finished/` and `interrupted/` in the working directory."""
    for name, job in JOBS.items():
        subprocess.run(build_command(executable, job, "--out", f"finished/{name}"), check=True)
        directory = Path("interrupted", name)
        if name in EVICTED_JOBS:
            interrupt_run(executable, f"{job} --out {directory}", directory, has_agent=True)
        else:
            subprocess.run(build_command(executable, job, "--out", str(directory)), check=True)
            partition_count = json.loads((directory / "run.json").read_text())["partitions"]["total"]
            interrupt_run(executable, f"rerun {directory} {partition_count - 1}", directory)
    subprocess.run(build_command(executable, COPY.format("finished")), check=True)
    interrupt_run(executable, COPY.format("interrupted"), Path("interrupted/copy"))


def remove_host_details(root: Path, executable: Path) -> None:
    """Deletes keys and tokens, and replaces this machine's name and paths in text files."""
    for path in root.rglob("*"):
        if path.name in ["secrets.json", "access.json", "lock"]:
            path.unlink()
        elif path.suffix in [".json", ".csv"] and path.name != "spikes.csv":
            text = path.read_text().replace(str(root), "/data").replace(str(executable), "corral")
            text = text.replace(f'"{socket.gethostname()}"', '"workstation"')
            path.write_text(text)


def main() -> None:
    executable, destination = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        write_inputs(executable)
        write_runs(executable)
        remove_host_details(Path.cwd(), executable)
        shutil.copytree(Path.cwd(), destination, dirs_exist_ok=True)


if __name__ == "__main__":
    main()
