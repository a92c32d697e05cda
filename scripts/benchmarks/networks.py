"""Graph metrics compared with igraph and bctpy, and the time that the default metrics add to a run."""

import numpy as np

from .correlate import SHAPES
from .harness import WINDOW_FLAGS, Harness, format_comparison, print_header, print_row

NODE_COUNT = 1000
METRICS = "clustering,global_efficiency,betweenness,modularity"
COMMAND = "corral networks stored --density 0.1 --local 1 --out out"


def store_matrices(
    harness: Harness, window_count: int, is_spatial: bool, node_count: int = NODE_COUNT
) -> None:
    """Writes a correlate run to `stored`.

    Its channels are independent, or, if `is_spatial`, have a correlation that decays with distance.
    """
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(400 * window_count, node_count))
    if is_spatial:
        positions = rng.random((node_count, 2))
        distances = np.linalg.norm(positions[:, None] - positions, axis=2)
        samples = 3 * samples + samples @ np.exp(-distances / 0.04)
    np.save(harness.get_path("in.npy"), samples.astype("f4"))
    harness.run_command("corral correlate in.npy --time-axis 0 --window 400 --step 400 --out stored --force")


def compare_metrics_with_igraph(harness: Harness) -> None:
    print_header("Graphs", "What", "corral, per window", "igraph", "Ratio")
    window_count = 10
    for title, is_spatial in (("random", False), ("spatial", True)):
        store_matrices(harness, window_count, is_spatial)
        for peer_name, flags in (("metrics", ""), ("weighted", "--weighted")):
            peer_seconds, corral_seconds = harness.time_medians(
                f"peer-general {peer_name} stored", f"{COMMAND} --metrics {METRICS} {flags}"
            )
            print_row(
                title,
                peer_name,
                f"{corral_seconds / window_count * 1000:.0f} ms",
                f"{peer_seconds / window_count * 1000:.0f} ms",
                f"{peer_seconds / corral_seconds:.1f}x",
            )


def compare_motifs_with_igraph(harness: Harness) -> None:
    print_header("corral", "igraph", "Ratio")
    store_matrices(harness, 1, is_spatial=False)
    # igraph takes minutes, so it is timed once.
    peer_seconds = harness.time_once("peer-general motifs stored")
    [corral_seconds] = harness.time_medians(f"{COMMAND} --metrics none --motifs 4 --random-graphs 0")
    print_row(
        f"{corral_seconds * 1000:.0f} ms", f"{peer_seconds:.1f} s", f"{peer_seconds / corral_seconds:.0f}x"
    )


def compare_metrics_with_bctpy(harness: Harness) -> None:
    """Times whole processes on spatial graphs. bctpy is slow, so it is timed once."""
    print_header("Metrics", "Nodes", "Windows", "corral", "bctpy", "Ratio")
    for peer_name, flags, node_count, window_count in (
        ("roles", "--metrics participation,within_module_z", NODE_COUNT, 10),
        ("rich-club", "--metrics rich_club", NODE_COUNT, 10),
        ("signed", "--metrics modularity --sign both", NODE_COUNT, 10),
        ("small-world", "--metrics small_worldness --random-graphs 10", 250, 1),
    ):
        store_matrices(harness, window_count, is_spatial=True, node_count=node_count)
        for weight_flag in ("", " --weighted"):
            peer_seconds = harness.time_once(f"peer-bctpy {peer_name} stored{weight_flag}")
            [corral_seconds] = harness.time_medians(f"{COMMAND} {flags}{weight_flag}")
            comparison = format_comparison(corral_seconds, peer_seconds)
            print_row(f"`{flags}{weight_flag}`", node_count, window_count, *comparison)


def measure_overhead(harness: Harness) -> None:
    network_flags = ["--density 0.1", "--threshold 0.3", "--threshold 0.3 --metrics none"]
    print_header("Input", "No network", *(f"`{flags}`" for flags in network_flags))
    for channel_count, sample_count in SHAPES:
        path = harness.prepare_recording(channel_count, sample_count, "mea")
        baseline_command = f"corral correlate {path} {WINDOW_FLAGS} --out out"
        network_commands = [f"{baseline_command} {flags}" for flags in network_flags]
        baseline_seconds, *network_seconds = harness.time_medians(baseline_command, *network_commands)
        overheads = [f"{seconds / baseline_seconds - 1:+.0%}" for seconds in network_seconds]
        print_row(f"{channel_count} x {sample_count:,} `mea`", f"{baseline_seconds:.3f} s", *overheads)
