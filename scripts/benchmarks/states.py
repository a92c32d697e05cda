"""`corral states` compared with scikit-learn's `KMeans`, in time and in inertia."""

import numpy as np

from .harness import Harness, format_comparison, print_header, print_row

WINDOW_SAMPLES = 60
STEP_SAMPLES = 30
SIMULATED_STATE_COUNT = 5
SOURCES_PER_STATE = 4
VISIT_SAMPLES = 200
# The channels, the windows, and for each comparison the first and last state count and scikit-learn's restarts.
COMPARISONS = {
    (64, 20_000): [(5, 5, 10), (8, 8, 10), (8, 8, 1)],
    (100, 1_000): [(2, 10, 10)],
}


def correlate_simulation(harness: Harness, channel_count: int, window_count: int) -> None:
    """Writes the run `matrices`. In each state, the channels mix a few common sources with other weights."""
    rng = np.random.default_rng(0)
    sample_count = (window_count - 1) * STEP_SAMPLES + WINDOW_SAMPLES
    visits = rng.integers(SIMULATED_STATE_COUNT, size=sample_count // VISIT_SAMPLES + 1)
    states = np.repeat(visits, VISIT_SAMPLES)[:sample_count]
    samples = rng.standard_normal((sample_count, channel_count), "f4")
    sources = rng.standard_normal((sample_count, SOURCES_PER_STATE), "f4")
    for state in range(SIMULATED_STATE_COUNT):
        weights = 0.4 * rng.standard_normal((SOURCES_PER_STATE, channel_count), "f4")
        samples[states == state] += sources[states == state] @ weights
    np.save(harness.get_path("in.npy"), samples)
    flags = f"--window {WINDOW_SAMPLES} --step {STEP_SAMPLES}"
    harness.run_command(f"corral correlate in.npy {flags} --force --out matrices")


def compare_with_scikit_learn(harness: Harness) -> None:
    print_header(
        "Windows x pairs", "States", "`n_init`", "corral", "scikit-learn", "Ratio", "Inertia", "Memory"
    )
    for (channel_count, window_count), comparisons in COMPARISONS.items():
        correlate_simulation(harness, channel_count, window_count)
        size = f"{window_count:,} x {channel_count * (channel_count - 1) // 2:,}"
        for first_count, last_count, restart_count in comparisons:
            [peer_seconds] = harness.time_medians(
                f"peer-states matrices {first_count} {last_count} {restart_count}"
            )
            peer_inertias = np.load(harness.get_path("out.npy"))
            is_range = first_count < last_count
            counts = f"{first_count}-{last_count}" if is_range else first_count
            command = f"corral states matrices --states {counts} --out out"
            [corral_seconds] = harness.time_medians(command)
            table = harness.get_path("out/comparison.csv" if is_range else "out/scores.csv")
            inertias = np.genfromtxt(table, delimiter=",", names=True)["inertia"]
            max_excess = np.max(inertias / peer_inertias - 1)
            harness.clean_up()
            [megabytes] = harness.measure_peak_megabytes(harness.spawn(command))
            times = format_comparison(corral_seconds, peer_seconds)
            print_row(size, counts, restart_count, *times, f"{max_excess:+.3%}", f"{megabytes:.0f} MB")
