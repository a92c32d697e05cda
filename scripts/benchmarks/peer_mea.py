"""Detects spikes with SciPy and tests their STTC in C: `peer_mea.py SURROGATE_COUNT PATH...`.

Each core filters and searches one channel at a time, and the noise is measured in the same 20 spans as in
corral. `./peer_sttc` must exist. The last recording's spikes and matrices stay in the working directory.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy import signal

Array = npt.NDArray[Any]
SAMPLE_RATE = 25_000
DT_MILLISECONDS = (10, 25)
THRESHOLD_DEVIATIONS = 5
NOISE_SPAN_COUNT = 20
NOISE_SPAN_SAMPLES = SAMPLE_RATE // 2
# A block of this many frames stays in the cache while it is transposed.
TRANSPOSE_FRAMES = 2048
SECTIONS = signal.butter(3, [300, 3000], "bandpass", fs=SAMPLE_RATE, output="sos").astype("f4")


def read_channels(path: str, executor: ThreadPoolExecutor) -> Array:
    """Returns the samples with shape (channels, samples)."""
    frames = np.load(path, mmap_mode="r")
    channels = np.empty(frames.shape[::-1], frames.dtype)

    def transpose_block(start: int) -> None:
        channels[:, start : start + TRANSPOSE_FRAMES] = frames[start : start + TRANSPOSE_FRAMES].T

    list(executor.map(transpose_block, range(0, len(frames), TRANSPOSE_FRAMES)))
    return channels


def detect_spikes(series: Array) -> Array:
    """Returns the sample indices of one channel's spikes. The signal is negated, so they are peaks."""
    negated = signal.sosfiltfilt(SECTIONS, np.negative(series, dtype="f4"))
    candidate_count = len(negated) // NOISE_SPAN_SAMPLES
    candidates = negated[: candidate_count * NOISE_SPAN_SAMPLES].reshape(candidate_count, -1)
    spans = candidates[(2 * np.arange(NOISE_SPAN_COUNT) + 1) * candidate_count // (2 * NOISE_SPAN_COUNT)]
    medians = np.median(spans, axis=1, keepdims=True)
    noise = np.median(np.median(abs(spans - medians), axis=1)) / 0.6745
    height = np.median(medians) + THRESHOLD_DEVIATIONS * noise
    return np.asarray(signal.find_peaks(negated, height, distance=SAMPLE_RATE // 1000)[0])


def analyse_recording(path: str, surrogate_count: str, executor: ThreadPoolExecutor) -> None:
    channels = read_channels(path, executor)
    trains = executor.map(detect_spikes, channels)
    rows = (f"{channel},{sample}\n" for channel, train in enumerate(trains) for sample in train.tolist())
    Path("peer-spikes.csv").write_text("channel,sample\n" + "".join(rows))
    for milliseconds in DT_MILLISECONDS:
        arguments = [*map(str, channels.shape), str(SAMPLE_RATE * milliseconds // 1000), surrogate_count]
        with open("peer-spikes.csv") as spikes, open(f"peer-{milliseconds}ms.raw", "wb") as matrix:
            subprocess.run(["./peer_sttc", *arguments], stdin=spikes, stdout=matrix, check=True)


def main() -> None:
    surrogate_count, *paths = sys.argv[1:]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as executor:
        for path in paths:
            analyse_recording(path, surrogate_count, executor)


main()
