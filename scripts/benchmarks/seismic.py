"""`corral stack` and `corral migrate` compared with segyio and NumPy."""

import numpy as np

from .harness import Harness, format_comparison, print_header, print_row
from .synthetic_seismic import IBM_FLOAT_FORMAT, compute_spectra, list_grid_nodes, write_segy


def measure_stacking(harness: Harness) -> None:
    print_header("200 shots of 500 x 1,500 IBM floats, 624 MB", "corral", "segyio and NumPy", "Ratio")
    harness.get_path("shots").mkdir()
    traces = np.random.default_rng(0).normal(size=(500, 1500))
    receivers = 10 * np.arange(500)
    for shot in range(200):
        path = harness.get_path(f"shots/{shot:03}.sgy")
        write_segy(path, traces, 20 * shot, receivers, shot, format_code=IBM_FLOAT_FORMAT)
    for gather_kind, flags in (("receiver", ""), ("midpoint", "--velocity 2000")):
        peer_seconds, corral_seconds = harness.time_medians(
            f"peer-seismic stack shots {gather_kind}",
            f"corral stack shots --by {gather_kind} {flags} --out out",
        )
        print_row(f"By {gather_kind}", *format_comparison(corral_seconds, peer_seconds))


def measure_migration(harness: Harness) -> None:
    print_header(
        "Post-stack image", "corral", "NumPy", "Ratio", "Core time per cell, frequency and depth step"
    )
    rng = np.random.default_rng(0)
    for image_shape, sample_count in (((150, 256), 512), ((500, 1936), 1000), ((50, 96, 96), 256)):
        np.save(harness.get_path("model.npy"), rng.uniform(2000, 2500, image_shape).astype("f4"))
        nodes = list_grid_nodes(image_shape[1:], 10.0)
        write_segy(harness.get_path("in.sgy"), rng.normal(size=(len(nodes), sample_count)), nodes, nodes)
        peer_seconds, corral_seconds = harness.time_medians(
            "peer-seismic migrate in.sgy model.npy",
            "corral migrate in.sgy --velocity model.npy --spacing 10 --post-stack --out out",
        )
        _, frequencies = compute_spectra(np.zeros(sample_count), 3, 40)
        thread_count = harness.read_manifest()["agents"][0]["threads"]
        updates_per_thread = np.prod(image_shape) * len(frequencies) / thread_count
        print_row(
            f"{' x '.join(map(str, image_shape))}, from {sample_count} samples",
            f"{corral_seconds:.3f} s",
            f"{peer_seconds:.2f} s",
            f"{peer_seconds / corral_seconds:.1f}x",
            f"{corral_seconds / updates_per_thread * 1e9:.1f} ns",
        )
