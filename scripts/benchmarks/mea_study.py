"""A study of raw multi-electrode array recordings, from the samples to tested networks."""

import os
import shutil
from pathlib import Path

import numpy as np

from .harness import Harness, format_comparison, print_header, print_row
from .measures import compile_sttc_peer

CHANNEL_COUNT = 60
SAMPLE_RATE = 25_000
SURROGATE_COUNT = 200
DT_MILLISECONDS = (10, 25)
# The environment can shorten the benchmark, for profiling.
DURATION_SECONDS = int(os.environ.get("CORRAL_MEA_SECONDS", "600"))
RECORDING_COUNT = int(os.environ.get("CORRAL_MEA_RECORDINGS", "3"))

# Each electrode fires at about 5 Hz: 3 Hz of background, and 12 spikes in a network burst every 6 s.
BACKGROUND_HZ = 3
BURST_INTERVAL_SECONDS = 6
SPIKES_PER_BURST = 12
BURST_DEVIATION_SECONDS = 0.1
# These first electrodes share a third of their background spikes, to within a millisecond.
ASSEMBLY_SIZE = 18
# In ADC units.
NOISE_AMPLITUDE = 30
FIELD_AMPLITUDE = 200
SPIKE_WAVEFORM = -250 * np.hanning(15)


def generate_trains(rng: np.random.Generator) -> list[np.ndarray]:
    """Returns each electrode's spike times in seconds."""
    burst_times = rng.uniform(0, DURATION_SECONDS, DURATION_SECONDS // BURST_INTERVAL_SECONDS)
    assembly_times = rng.uniform(0, DURATION_SECONDS, DURATION_SECONDS * BACKGROUND_HZ // 3)
    trains = []
    for channel in range(CHANNEL_COUNT):
        background = rng.uniform(0, DURATION_SECONDS, DURATION_SECONDS * BACKGROUND_HZ)
        if channel < ASSEMBLY_SIZE:
            background[: len(assembly_times)] = rng.normal(assembly_times, 0.001)
        bursts = rng.normal(np.repeat(burst_times, SPIKES_PER_BURST), BURST_DEVIATION_SECONDS)
        trains.append(np.concatenate([background, bursts]))
    return trains


def write_recording(path: Path) -> None:
    """Writes noise, a 2 Hz field potential and spikes. Each second's noise is an excerpt of one block."""
    rng = np.random.default_rng(0)
    sample_count = DURATION_SECONDS * SAMPLE_RATE
    samples = np.lib.format.open_memmap(path, "w+", "i2", (sample_count, CHANNEL_COUNT))
    noise = rng.normal(0, NOISE_AMPLITUDE, (5 * SAMPLE_RATE, CHANNEL_COUNT)).astype("i2")
    field = (FIELD_AMPLITUDE * np.sin(4 * np.pi * np.arange(SAMPLE_RATE) / SAMPLE_RATE)).astype("i2")
    for start in range(0, sample_count, SAMPLE_RATE):
        offset = rng.integers(len(noise) - SAMPLE_RATE)
        samples[start : start + SAMPLE_RATE] = noise[offset : offset + SAMPLE_RATE] + field[:, None]
    for channel, train in enumerate(generate_trains(rng)):
        starts = (train * SAMPLE_RATE).astype(int)
        starts = starts[(starts >= 0) & (starts < sample_count - len(SPIKE_WAVEFORM))]
        samples[starts[:, None] + np.arange(len(SPIKE_WAVEFORM)), channel] += SPIKE_WAVEFORM.astype("i2")


def prepare_study(harness: Harness) -> list[str]:
    """Writes `study.csv`, whose recordings are hard links to one cached file, and returns their names."""
    path = harness.data_directory / f"{CHANNEL_COUNT}x{DURATION_SECONDS * SAMPLE_RATE}-culture.npy"
    if not path.exists():
        write_recording(harness.get_path("generated.npy"))
        harness.get_path("generated.npy").rename(path)
    with open(path, "rb") as file, open(os.devnull, "wb") as sink:
        shutil.copyfileobj(file, sink)
    names = [f"culture{index}.npy" for index in range(RECORDING_COUNT)]
    for name in names:
        harness.get_path(name).hardlink_to(path)
    harness.get_path("study.csv").write_text("path,genotype\n" + "".join(f"{name},WT\n" for name in names))
    return names


def check_agreement(harness: Harness) -> None:
    """The peer filters in float32, so a few of its spikes may differ from corral's."""
    for milliseconds in DT_MILLISECONDS:
        matrix = np.fromfile(harness.get_path(f"peer-{milliseconds}ms.raw"), "f4").reshape(CHANNEL_COUNT, -1)
        actual = np.load(harness.get_path(f"out/culture0/dt-{milliseconds}ms/correlations.npy"))[0]
        np.testing.assert_allclose(actual, matrix[np.triu_indices(CHANNEL_COUNT, 1)], atol=2e-3)


def compare_with_scipy(harness: Harness) -> None:
    """The peer analyses one recording after another, so it is timed once, on one, without its start-up."""
    names = prepare_study(harness)
    compile_sttc_peer(harness)
    start_up_seconds = harness.time_once(f"peer-mea {SURROGATE_COUNT}")
    peer_seconds = harness.time_once(f"peer-mea {SURROGATE_COUNT} {names[0]}") - start_up_seconds
    dt_values = ",".join(f"{milliseconds}ms" for milliseconds in DT_MILLISECONDS)
    command = (
        f"corral correlate --manifest study.csv --rate {SAMPLE_RATE} --spike-threshold 5"
        f" --dt {dt_values} --surrogates {SURROGATE_COUNT} --out out"
    )
    [corral_seconds] = harness.time_medians(command)
    check_agreement(harness)
    harness.clean_up()
    [megabytes] = harness.measure_peak_megabytes(harness.spawn(command))
    print_header("Study", "corral, for each recording", "SciPy and C", "Ratio", "corral's memory")
    print_row(
        f"{len(names)} x {CHANNEL_COUNT} channels x {DURATION_SECONDS} s",
        *format_comparison(corral_seconds / len(names), peer_seconds),
        f"{megabytes:.0f} MB",
    )
