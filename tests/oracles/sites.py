"""Checks copies and placement between network namespaces, with traffic counted by the kernel. Needs root.

The coordinator is at `home`, which has a link to the stores `a`, `b` and `c`. `a` also has one to `b`.
"""

import hashlib
import json
import subprocess
import sys
import zlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from common import REPOSITORY, count_transferred_bytes, spawn_corral, wait_for_file, wait_for_journal

sys.path.insert(0, str(REPOSITORY / "scripts"))
from benchmarks.namespaces import SiteNetwork

STORE_FLAGS = "--store a.store.json --store b.store.json --store c.store.json"
DEFAULT_BLOCK_BYTES = 32768
JOB_TIMEOUT_SECONDS = 120
rng = np.random.default_rng(0)


def split_into_stripes(data, stripe_count, blocks_per_unit, block_bytes):
    """Assigns units of `blocks_per_unit` blocks to the stripes in round-robin order."""
    stripes = [bytearray() for _ in range(stripe_count)]
    unit_bytes = blocks_per_unit * block_bytes
    for unit_index, offset in enumerate(range(0, len(data), unit_bytes)):
        stripes[unit_index % stripe_count] += data[offset : offset + unit_bytes]
    return stripes


def compute_hashes(stripes):
    return [hashlib.sha256(stripe).digest() for stripe in stripes]


def assert_striped(manifest_path, data, stripe_count, blocks_per_unit, block_bytes=DEFAULT_BLOCK_BYTES):
    stripes = [Path(f"{manifest_path}.{index}").read_bytes() for index in range(stripe_count)]
    expected_stripes = split_into_stripes(data, stripe_count, blocks_per_unit, block_bytes)
    assert compute_hashes(stripes) == compute_hashes(expected_stripes), manifest_path
    entries = json.loads(Path(manifest_path).read_text())["stripes"]
    assert [entry["crc32"] for entry in entries] == [zlib.crc32(stripe) for stripe in stripes]


def kill_process(process):
    process.kill()
    process.wait()


def spawn_at_site(site, arguments):
    process = spawn_corral(arguments, *network.get_command_prefix(site).split())
    cleanup.callback(kill_process, process)
    return process


def run_at_home(arguments):
    """Runs a job, and returns the bytes that crossed the coordinator's links."""
    initial_bytes = network.count_link_bytes("home")
    assert spawn_at_site("home", f"{arguments} {STORE_FLAGS}").wait(JOB_TIMEOUT_SECONDS) == 0, arguments
    return network.count_link_bytes("home") - initial_bytes


def start_stores():
    for first, second in (("home", "a"), ("home", "b"), ("home", "c"), ("a", "b")):
        network.add_link(first, second)
    for site in ("a", "b", "c"):
        Path(site).mkdir()
        spawn_at_site(
            site, f"store {site} --site {site} --listen {network.addresses[site]} --writable --local 1"
        )
        wait_for_file(f"{site}.store.json")


def check_restriping_at_boundary_lengths():
    for first_block_bytes, second_block_bytes in ((32768, 32768), (4096, 1000)):
        for length in (0, 1, first_block_bytes - 1, first_block_bytes, first_block_bytes + 1, 1_234_567):
            data = rng.bytes(length)
            name = f"{first_block_bytes}-{length}"
            Path(name).write_bytes(data)
            run_at_home(f"copy {name} a:{name} --stripes 4 --unit 2 --block {first_block_bytes}")
            assert_striped(f"a/{name}", data, 4, 2, first_block_bytes)
            run_at_home(f"copy a:{name} b:{name} --stripes 3 --unit 5 --block {second_block_bytes}")
            assert_striped(f"b/{name}", data, 3, 5, second_block_bytes)


def check_copy_between_linked_stores_bypasses_coordinator(data):
    Path("a/large").write_bytes(data)
    assert run_at_home("copy a:large b:large --stripes 4 --unit 2") < len(data) / 100
    assert_striped("b/large", data, 4, 2)


def check_copy_between_unlinked_stores_is_relayed(data):
    assert run_at_home("copy b:large c:relayed --out out") > 2 * len(data)
    assert "relays" in Path("out/run.json").read_text()
    assert Path("c/relayed").read_bytes() == data


def check_copy_survives_killed_agent(data):
    job = f"copy b:large killed --stripes 3 --unit 5 --local 0 --listen {network.addresses['home']} --out run"
    coordinator = spawn_at_site("home", f"{job} {STORE_FLAGS}")
    wait_for_file("run/access.json")
    killed_agent = spawn_at_site("a", "agent --access run/access.json --threads 1 --reach b")
    wait_for_journal("run", 100)
    killed_agent.kill()
    assert not Path("killed").exists()
    spawn_at_site("b", "agent --access run/access.json --threads 1 --site b")
    assert coordinator.wait(JOB_TIMEOUT_SECONDS) == 0
    assert_striped("killed", data, 3, 5)


def check_placement_reduces_traffic():
    np.save("a/in.npy", rng.normal(0, 30, (500_000, 60)).astype("i2"))
    job = "correlate a:in.npy --window 20000 --decimate 10"
    placed_bytes = run_at_home(f"{job} --out placed")
    unplaced_bytes = run_at_home(f"{job} --out unplaced --no-placement")
    assert placed_bytes <= unplaced_bytes / 2, (placed_bytes, unplaced_bytes)
    subprocess.check_call(["diff", "-r", "-x", "run.json", "-x", ".corral", "placed", "unplaced"])
    recorded_bytes = count_transferred_bytes("unplaced")
    assert 0.9 * unplaced_bytes < recorded_bytes < unplaced_bytes, (recorded_bytes, unplaced_bytes)


with SiteNetwork("home", "a", "b", "c") as network, ExitStack() as cleanup:
    start_stores()
    check_restriping_at_boundary_lengths()
    large_data = rng.bytes(60_000_000)
    check_copy_between_linked_stores_bypasses_coordinator(large_data)
    check_copy_between_unlinked_stores_is_relayed(large_data)
    check_copy_survives_killed_agent(large_data)
    check_placement_reduces_traffic()
