"""The spectral measures, against mne-connectivity and against float32 FFTs with batched BLAS."""

import numpy as np

from .harness import Harness, format_comparison, print_header, print_row
from .peer_spectral import EPOCH_SAMPLES, SAMPLE_RATE

EPOCH_COUNT = 150
# The peer, the measure, and the band in Hz.
COMPARISONS = [
    ("mne", "coherence", 8, 13),
    ("mne", "wpli", 8, 13),
    ("blas", "coherence", 8, 13),
    ("blas", "coherence", 3, 45),
]
PEER_NAMES = {"mne": "mne-connectivity", "blas": "FFT and BLAS"}
WIDE_CHANNEL_COUNT = 4096
WIDE_EPOCH_COUNT = 15


def write_recording(harness: Harness, channel_count: int, epoch_count: int) -> None:
    """Writes float32 noise to in.npy. Each channel contains a delayed copy of its neighbour."""
    samples = np.random.default_rng(0).standard_normal((epoch_count * EPOCH_SAMPLES, channel_count), "f4")
    samples[5:, 1:] += samples[:-5, :-1].copy()
    np.save(harness.get_path("in.npy"), samples)


def format_command(flags: str) -> str:
    return f"corral correlate in.npy --rate {SAMPLE_RATE} --epoch {EPOCH_SAMPLES} {flags} --out out"


def compare_with_peers(harness: Harness) -> None:
    print_header("Channels", "Measure", "Band", "Peer", "corral", "Peer's time", "Ratio")
    for channel_count in (64, 256):
        write_recording(harness, channel_count, EPOCH_COUNT)
        for peer, measure, low_hz, high_hz in COMPARISONS:
            [peer_seconds] = harness.time_medians(f"peer-spectral {peer} {measure} in.npy {low_hz} {high_hz}")
            expected = np.load(harness.get_path("out.npy"))
            command = format_command(f"--measure {measure} --frequencies {low_hz}-{high_hz}")
            [corral_seconds] = harness.time_medians(command)
            actual = np.load(harness.get_path("out/correlations.npy"))[0]
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)
            band = f"{low_hz} to {high_hz} Hz"
            cells = format_comparison(corral_seconds, peer_seconds)
            print_row(channel_count, measure, band, PEER_NAMES[peer], *cells)
    measure_wide_recording(harness)


def measure_wide_recording(harness: Harness) -> None:
    print()
    print_header(f"{WIDE_CHANNEL_COUNT:,} channels on one thread", "Peak memory")
    write_recording(harness, WIDE_CHANNEL_COUNT, WIDE_EPOCH_COUNT)
    for flags in ("--measure wpli --density 0.01", "--measure coherence --keep-spectra"):
        harness.clean_up()
        process = harness.spawn(format_command(f"{flags} --frequencies 8-13 --local 1"))
        [megabytes] = harness.measure_peak_megabytes(process)
        print_row(f"`{flags}`", f"{megabytes:.0f} MB")
