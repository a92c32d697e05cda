"""Helpers for the oracle scripts. Each script runs in a scratch directory, with the executable in $CORRAL."""

import json
import os
import shlex
import shutil
import subprocess
import time
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import numpy as np

REPOSITORY = Path(__file__).parents[2]
SHARED_RECORDINGS = REPOSITORY / "../shared/recordings"
AGENTS_ONLY_FLAGS = "--local 0 --listen 127.0.0.1"
# Text that pages and exports must escape.
MARKUP = '<img src=x onerror="document.title=1"></script>&'
TIMEOUT_SECONDS = 100


def spawn_corral(arguments, *command_prefix):
    return subprocess.Popen([*command_prefix, os.environ["CORRAL"], *shlex.split(arguments)])


def run_corral(arguments):
    status = spawn_corral(arguments).wait()
    assert status == 0, f"`corral {arguments}` exited with status {status}"


def wait_until(description, condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {TIMEOUT_SECONDS} s waiting until {description}")
        time.sleep(0.005)


def wait_for_file(path):
    wait_until(f"{path} exists", Path(path).exists)


def wait_for_journal(run_directory, byte_count):
    """Waits until the run has committed enough partitions for its journal to exceed `byte_count`."""
    journal = Path(run_directory, ".corral/journal")
    wait_until(f"{journal} exceeds {byte_count} bytes", lambda: journal.stat().st_size > byte_count)


def assert_rejected(arguments, expected_message):
    """Asserts that the job fails with `expected_message` on stderr, and writes no result file."""
    command = [os.environ["CORRAL"], *shlex.split(arguments), "--out", "bad", "--force"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode in (1, 2), result
    assert expected_message in result.stderr, (expected_message, result)
    assert {path.name for path in Path().glob("bad/*")} <= {".corral", "run.json", "access.json"}


@contextmanager
def serve_store(site, flags, root_directory=None):
    """Runs a store, and yields the `--store` flag with which a job can use it."""
    process = spawn_corral(f"store {root_directory or site} --site {site} --listen 127.0.0.1 {flags}")
    try:
        wait_for_file(f"{site}.store.json")
        yield f"--store {site}.store.json"
    finally:
        process.kill()


def count_transferred_bytes(run_directory):
    """Returns the bytes that a run moved between sites, according to its run.json."""
    manifest = json.loads(Path(run_directory, "run.json").read_text())
    return sum(link["bytes"] for link in manifest["links"])


def correlate_locally_and_streamed(arguments):
    """Runs a job locally and on a streaming agent, and asserts identical arrays.

    Returns the correlations, and leaves all results in `out`.
    """
    run_corral(f"correlate {arguments} --force --out local")
    shutil.rmtree("out", ignore_errors=True)
    coordinator = spawn_corral(f"correlate {arguments} --out out {AGENTS_ONLY_FLAGS}")
    wait_until(
        "the coordinator writes out/access.json or exits",
        lambda: Path("out/access.json").exists() or coordinator.poll() is not None,
    )
    run_corral("agent --access out/access.json --no-direct-read --wait 5s")
    assert coordinator.wait() == 0, arguments
    for path in Path("local").glob("*.npy"):
        assert path.read_bytes() == Path("out", path.name).read_bytes(), (arguments, path)
    return np.load("out/correlations.npy")


def pack_triangle(matrix):
    """Returns the upper triangle, in the order of a row of correlations.npy."""
    return matrix[np.triu_indices(len(matrix), 1)]


def unpack_triangle(triangle, diagonal=0):
    """Returns the symmetric matrix whose upper triangle is `triangle`."""
    channel_count = int((1 + (1 + 8 * len(triangle)) ** 0.5) / 2)
    matrix = np.full((channel_count, channel_count), diagonal, triangle.dtype)
    rows, columns = np.triu_indices(channel_count, 1)
    matrix[rows, columns] = triangle
    matrix[columns, rows] = triangle
    return matrix


def mix_word(state, word):
    """Returns one step of SplitMix64 from the XOR of `state` and `word`."""
    bits = ((state ^ word) + 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def compute_surrogate_seeds(seed, window_start, surrogate_index, channel_count):
    """Returns each channel's random bits, from the formula in the documentation."""
    return [
        reduce(mix_word, [seed, window_start, surrogate_index, channel], 0)
        for channel in range(channel_count)
    ]


def assert_close(actual, expected, context="", tolerance=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=tolerance / 10, atol=tolerance, err_msg=context)


def write_labelled_csv(path, labels, sample_count=600):
    """Writes channels that have a common signal. The last one is constant for the first 200 samples."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(sample_count, len(labels)))
    common_signal = rng.normal(size=(sample_count, 1))
    samples = noise + common_signal * np.arange(len(labels)) / 3
    samples[:200, -1] = 0
    header = ",".join('"' + label.replace('"', '""') + '"' for label in labels)
    np.savetxt(path, samples, "%.4f", ",", header=header, comments="", encoding="utf-8")
