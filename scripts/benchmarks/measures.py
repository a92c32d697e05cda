"""The measures other than zero-lag Pearson correlation."""

from pathlib import Path

import numpy as np

from .harness import WINDOW_FLAGS, Harness, format_comparison, print_header, print_row

MEASURE_FLAGS = {"lagged": "--max-lag 50", "spearman": "--measure spearman", "partial": "--measure partial"}
SAMPLE_RATE = 25_000
DURATION_SECONDS = 600
SAMPLE_COUNT = DURATION_SECONDS * SAMPLE_RATE
SPIKES_PER_SECOND = 5
# corral's default --dt of 5 ms.
DT_SAMPLES = SAMPLE_RATE // 200
STTC_FLAGS = f"--measure sttc --rate {SAMPLE_RATE} --duration {DURATION_SECONDS}s"
STTC_COMMAND = f"corral correlate spikes.csv {STTC_FLAGS} --out out"


def compare_with_numpy(harness: Harness) -> None:
    print_header("Measure", "Input", "corral", "NumPy and SciPy", "Ratio")
    for measure, flags in MEASURE_FLAGS.items():
        shapes = [(60, 2_560_000), (1000, 130_000 if measure == "lagged" else 250_000)]
        for channel_count, sample_count in shapes:
            path = harness.prepare_recording(channel_count, sample_count, "mea")
            peer_command = f"peer-measures {measure} {path}"
            corral_command = f"corral correlate {path} {WINDOW_FLAGS} {flags} --out out"
            peer_seconds, corral_seconds = harness.time_medians(peer_command, corral_command)
            # Timing corral deleted the peer's result.
            harness.run_command(peer_command)
            peer_result = np.load(harness.get_path("out.npy"))
            corral_result = np.load(harness.get_path("out/correlations.npy"))
            np.testing.assert_allclose(peer_result, corral_result, atol=5e-3)
            print_row(
                measure,
                f"{channel_count} x {sample_count:,}",
                *format_comparison(corral_seconds, peer_seconds),
            )


def write_random_spikes(path: Path, channel_count: int) -> None:
    rng = np.random.default_rng(0)
    spike_count = channel_count * DURATION_SECONDS * SPIKES_PER_SECOND
    flat_indices = np.unique(rng.integers(0, channel_count * SAMPLE_COUNT, spike_count))
    samples, channels = np.divmod(flat_indices, channel_count)
    rows = (
        f"{channel},{sample}\n" for channel, sample in zip(channels.tolist(), samples.tolist(), strict=True)
    )
    path.write_text("channel,sample\n" + "".join(rows))


def compile_sttc_peer(harness: Harness) -> None:
    source_path = Path(__file__).with_name("peer_sttc.c")
    harness.run_command(f"cc -O3 -march=native -fopenmp '{source_path}' -o peer_sttc")


def compare_sttc_with_peers(harness: Harness) -> None:
    """Compares the spike time tiling coefficient with a C loop and with Elephant."""
    compile_sttc_peer(harness)
    print_header(
        "Channels", "corral", "C, pair by pair", "Ratio", "Elephant, estimated", "Ratio", "200 surrogates"
    )
    for channel_count in (60, 1000):
        write_random_spikes(harness.get_path("spikes.csv"), channel_count)
        c_command = f"sh -c './peer_sttc {channel_count} {SAMPLE_COUNT} {DT_SAMPLES} < spikes.csv > peer.raw'"
        c_seconds, corral_seconds = harness.time_medians(c_command, STTC_COMMAND)
        expected = np.fromfile(harness.get_path("peer.raw"), "f4").reshape(channel_count, channel_count)
        actual = np.load(harness.get_path("out/correlations.npy"))[0]
        np.testing.assert_allclose(actual, expected[np.triu_indices(channel_count, 1)], atol=1e-6)

        harness.run_command("peer-general elephant spikes.csv")
        elephant_seconds = float(harness.get_path("seconds-per-pair").read_text()) * len(actual)
        surrogate_cell = ""
        if channel_count == 60:
            [surrogate_seconds] = harness.time_medians(f"{STTC_COMMAND} --surrogates 200")
            surrogate_cell = f"{surrogate_seconds:.2f} s"
        print_row(
            channel_count,
            f"{corral_seconds:.3f} s",
            f"{c_seconds:.2f} s",
            f"{c_seconds / corral_seconds:.1f}x",
            f"{elephant_seconds:,.0f} s",
            f"{elephant_seconds / corral_seconds:,.0f}x",
            surrogate_cell,
        )
