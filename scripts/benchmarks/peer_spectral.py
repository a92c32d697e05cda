"""Peers of the spectral measures: `peer_spectral.py mne|blas MEASURE PATH LOW_HZ HIGH_HZ`.

The recording is one window of consecutive epochs. The band's mean for each pair is written to out.npy.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
SAMPLE_RATE = 500
EPOCH_SAMPLES = 1000
CORE_COUNT = len(os.sched_getaffinity(0))


def compute_with_mne(epochs: Array, measure: str, low_hz: float, high_hz: float) -> Array:
    from mne_connectivity import spectral_connectivity_epochs

    result = spectral_connectivity_epochs(
        epochs.transpose(0, 2, 1).astype("f8", order="C"),
        method={"coherence": "coh"}.get(measure, measure),
        mode="fourier",
        sfreq=SAMPLE_RATE,
        fmin=low_hz,
        fmax=high_hz,
        faverage=True,
        verbose="error",
    )
    return np.asarray(result.get_data("dense")[..., 0].T)


def compute_with_blas(epochs: Array, low_hz: float, high_hz: float) -> Array:
    """Returns the coherence, from float32 FFTs on every core and one matrix product for each bin."""
    from scipy import fft

    frequencies = fft.rfftfreq(EPOCH_SAMPLES, 1 / SAMPLE_RATE)
    bins = np.flatnonzero((frequencies >= low_hz) & (frequencies <= high_hz))
    taper = np.hanning(EPOCH_SAMPLES).astype("f4")[:, None]
    spectra = np.empty((len(bins), len(epochs), epochs.shape[2]), "c8")

    def transform_epoch(index: int) -> None:
        samples = epochs[index] - epochs[index].mean(axis=0)
        samples *= taper
        spectra[:, index] = fft.rfft(samples, axis=0)[bins]

    with ThreadPoolExecutor(CORE_COUNT) as executor:
        list(executor.map(transform_epoch, range(len(epochs))))
    spectra /= np.linalg.norm(spectra, axis=1, keepdims=True)
    return np.asarray(abs(spectra.conj().transpose(0, 2, 1) @ spectra).mean(axis=0))


def main() -> None:
    peer, measure, path, low_text, high_text = sys.argv[1:]
    samples = np.asarray(np.load(path, mmap_mode="r"))
    epochs = samples.reshape(-1, EPOCH_SAMPLES, samples.shape[1])
    if peer == "mne":
        matrix = compute_with_mne(epochs, measure, float(low_text), float(high_text))
    else:
        matrix = compute_with_blas(epochs, float(low_text), float(high_text))
    np.save("out.npy", matrix[np.triu_indices(len(matrix), 1)])


if __name__ == "__main__":
    main()
