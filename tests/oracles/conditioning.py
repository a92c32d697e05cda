"""Writes recordings with offsets, drift and line noise, and SciPy's correlations for each case.

RECORDING-CASE.npy has one row per window, then one for the whole recording. The flags of each
preprocessing case are printed as JSON, for the Rust test that runs corral and compares.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import signal

SAMPLE_RATE = 5000
SAMPLE_COUNT = 150_000
CHANNEL_COUNT = 21
CONSTANT_CHANNEL = 5
WINDOW = 3001
STEP = 1700


class Preprocessing(NamedTuple):
    filter_sections: np.ndarray | None = None
    decimation: int = 1
    compute_reference: Callable | None = None


def design_butterworth(order, cutoffs, filter_type):
    return signal.butter(order, cutoffs, filter_type, fs=SAMPLE_RATE, output="sos")


def design_notches(frequency, harmonic_count):
    harmonics = range(1, harmonic_count + 1)
    return np.vstack(
        [np.hstack(signal.iirnotch(frequency * harmonic, 30, SAMPLE_RATE)) for harmonic in harmonics]
    )


CASES = {
    "--band 300-2000": Preprocessing(design_butterworth(3, [300, 2000], "bandpass")),
    "--band 1-100 --filter-order 5": Preprocessing(design_butterworth(5, [1, 100], "bandpass")),
    "--highpass 0.5 --filter-order 4": Preprocessing(design_butterworth(4, 0.5, "highpass")),
    "--highpass 200 --reference median": Preprocessing(
        design_butterworth(3, 200, "highpass"), compute_reference=np.median
    ),
    "--lowpass 40 --decimate 7": Preprocessing(design_butterworth(3, 40, "lowpass"), decimation=7),
    "--lowpass 900 --filter-order 1 --reference median": Preprocessing(
        design_butterworth(1, 900, "lowpass"), compute_reference=np.median
    ),
    "--decimate 4": Preprocessing(design_butterworth(8, 500, "lowpass"), decimation=4),
    "--notch 50": Preprocessing(design_notches(50, 5)),
    "--notch 50 --harmonics 2 --band 10-300 --reference average": Preprocessing(
        np.vstack([design_butterworth(3, [10, 300], "bandpass"), design_notches(50, 2)]),
        compute_reference=np.mean,
    ),
    "--reference average": Preprocessing(compute_reference=np.mean),
    "--reference median": Preprocessing(compute_reference=np.median),
}


def generate_samples():
    rng = np.random.default_rng(0)
    times = np.arange(SAMPLE_COUNT)[:, None] / SAMPLE_RATE
    noise = rng.normal(0, 20, (SAMPLE_COUNT, CHANNEL_COUNT))
    common_signal = rng.normal(0, 30, times.shape) * rng.uniform(-1, 1, CHANNEL_COUNT)
    offsets = rng.uniform(-8000, 8000, CHANNEL_COUNT)
    drift = 3 * rng.normal(size=noise.shape).cumsum(axis=0)
    line_noise = 400 * np.sin(2 * np.pi * 50 * times + rng.uniform(0, 1, CHANNEL_COUNT))
    samples = (noise + common_signal) + (offsets + drift) + line_noise
    samples[:, CONSTANT_CHANNEL] = 1234
    return samples


def compute_expected_correlations(recording, preprocessing):
    samples = recording.astype("f8")
    if preprocessing.filter_sections is not None:
        samples = signal.sosfiltfilt(preprocessing.filter_sections, samples, axis=0)
    if preprocessing.compute_reference:
        is_valid = np.arange(CHANNEL_COUNT) != CONSTANT_CHANNEL
        samples = samples - preprocessing.compute_reference(samples[:, is_valid], axis=1, keepdims=True)
    samples[:, CONSTANT_CHANNEL] = np.nan

    is_kept = np.arange(SAMPLE_COUNT) % preprocessing.decimation == 0
    spans = [slice(start, start + WINDOW) for start in range(0, SAMPLE_COUNT - WINDOW + 1, STEP)]
    spans.append(slice(None))
    pairs = np.triu_indices(CHANNEL_COUNT, 1)
    return [np.corrcoef(samples[span][is_kept[span]], rowvar=False)[pairs] for span in spans]


def main():
    samples = generate_samples()
    recordings = {"integers": (samples + 32768).astype("u2"), "floats": (samples * 1e-7).astype("f4")}
    for name, recording in recordings.items():
        np.save(f"{name}.npy", recording)
        for case_index, preprocessing in enumerate(CASES.values()):
            np.save(f"{name}-{case_index}.npy", compute_expected_correlations(recording, preprocessing))
    print(json.dumps(list(CASES)))


main()
