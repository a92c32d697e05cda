"""The jobs in Tables 1 and 4 of the Adapa paper, and the largest of them on Dask."""

import shlex

import numpy as np

from .harness import WINDOW_FLAGS, Harness, print_header, print_row

SAMPLE_COUNTS = (250_000, 500_000, 1_000_000, 2_000_000)


def measure_cell(harness: Harness, path: str, thread_count: int) -> str:
    """Returns a table cell with corral's time and its speedup over `peers.py tuned`."""
    peer_seconds, corral_seconds = harness.time_medians(
        f"peers tuned {path} out.npy --threads {thread_count}",
        f"corral correlate {path} {WINDOW_FLAGS} --local {thread_count} --out out",
    )
    return f"{corral_seconds:.2f} s, {peer_seconds / corral_seconds:.1f}x"


def reproduce_tables(harness: Harness) -> None:
    print_header("Table 1, one core", *(f"{sample_count:,} samples" for sample_count in SAMPLE_COUNTS))
    recording = np.random.default_rng(0).integers(0, 5001, (SAMPLE_COUNTS[-1], 512), np.int16)
    for channel_count in (64, 128, 256, 512):
        cells = []
        for sample_count in SAMPLE_COUNTS:
            np.save(harness.get_path("subset.npy"), recording[:sample_count, :channel_count])
            cells.append(measure_cell(harness, "subset.npy", 1))
        print_row(f"{channel_count} channels", *cells)

    print()
    print_header("Table 4", "1 core", f"{harness.core_count} cores")
    path = harness.prepare_recording(1000, 1_290_000, "uniform")
    print_row(
        "1000 x 1,290,000", measure_cell(harness, path, 1), measure_cell(harness, path, harness.core_count)
    )


def compare_with_dask(harness: Harness) -> None:
    print_header("Input", "corral", "Dask distributed", "Ratio")
    for channel_count, sample_count in ((60, 8_735_000), (1000, 1_290_000)):
        path = harness.prepare_recording_file(channel_count, sample_count, "uniform")
        quoted_path = shlex.quote(str(path))
        corral_seconds, peer_seconds = harness.time_medians(
            f"corral correlate {quoted_path} {WINDOW_FLAGS} --out out", f"peer-general dask {quoted_path}"
        )
        # Verify the peer's first window.
        first_window = np.load(path, mmap_mode="r")[:20_000]
        expected = np.corrcoef(first_window.T)[np.triu_indices(channel_count, 1)]
        np.testing.assert_allclose(
            np.load(harness.get_path("out.npy"), mmap_mode="r")[0], expected, atol=1e-5
        )
        print_row(
            f"{channel_count} x {sample_count:,}",
            f"{corral_seconds:.2f} s",
            f"{peer_seconds:.1f} s",
            f"{peer_seconds / corral_seconds:.1f}x",
        )
