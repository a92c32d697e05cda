"""The fastest NumPy and SciPy versions of the measures that we could write: `peer_measures.py MEASURE PATH`.

Each core computes a range of windows. The result is written to out.npy.
"""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import numpy.typing as npt
from threadpoolctl import threadpool_limits

Array = npt.NDArray[Any]
WINDOW = 20_000
STEP = 10_000
MAX_LAG = 50
FFT_LENGTH = 512
CHANNELS_PER_BLOCK = 32
CORE_COUNT = len(os.sched_getaffinity(0))


def normalise_products(products: Array) -> Array:
    """Scales `products` to a unit diagonal, and returns its upper triangle."""
    scales = products.diagonal() ** -0.5
    is_upper = ~np.tri(len(products), dtype=bool)
    return np.asarray((products * scales * scales[:, None])[is_upper], "f4")


def compute_spearman(samples: Array, window_starts: Array) -> Iterator[Array]:
    """Ranks 16-bit samples with a histogram, which is several times as fast as `scipy.stats.rankdata`."""
    channel_count = samples.shape[1]
    ranks = np.empty((channel_count, WINDOW), "f4")
    for start in window_starts:
        for first_channel in range(0, channel_count, CHANNELS_PER_BLOCK):
            block = samples[
                start : start + WINDOW, first_channel : first_channel + CHANNELS_PER_BLOCK
            ].T.copy()
            for channel, series in enumerate(block, first_channel):
                bins = series.astype(np.intp) - series.min()
                counts = np.bincount(bins)
                # Twice the mid-rank, minus its mean.
                rank_by_bin = (2 * counts.cumsum() - counts - WINDOW).astype("f4")
                rank_by_bin.take(bins, out=ranks[channel], mode="clip")
        yield normalise_products(ranks @ ranks.T)


def compute_partial(samples: Array, window_starts: Array) -> Iterator[Array]:
    """Computes each half window's products once, in float32, and inverts by Cholesky factorisation."""
    from scipy.linalg import lapack

    baseline = samples[:1000].mean(axis=0, dtype="f4")

    def compute_moments(start: int) -> tuple[Array, Array]:
        half = samples[start : start + STEP] - baseline
        return (half.T @ half).astype("f8"), (np.ones(STEP, "f4") @ half).astype("f8")

    first_products, first_sums = compute_moments(window_starts[0])
    for start in window_starts:
        second_products, second_sums = compute_moments(start + STEP)
        sums = first_sums + second_sums
        scatter = first_products + second_products - np.outer(sums, sums / WINDOW)
        cholesky_factor, _ = lapack.dpotrf(scatter.T, overwrite_a=True)
        precision, _ = lapack.dpotri(cholesky_factor, overwrite_c=True)
        yield -normalise_products(precision)
        first_products = second_products
        first_sums = second_sums


def sum_overlaps(values: Array) -> Array:
    """Returns, for each lag from -MAX_LAG to MAX_LAG, the sum of the rows that still overlap at that lag."""
    total = values.sum(axis=0, dtype="f8")
    head_sums = values[:MAX_LAG].cumsum(axis=0)[::-1]
    tail_sums = values[: -MAX_LAG - 1 : -1].cumsum(axis=0)
    return np.vstack([total - head_sums, total, total - tail_sums])


def compute_lagged(samples: Array, window_starts: Array) -> Iterator[Array]:
    """Cross-correlates by overlap-save, with complex64 cross-spectra of the upper triangle only."""
    from scipy import fft

    channel_count = samples.shape[1]
    lags = np.arange(-MAX_LAG, MAX_LAG + 1)
    overlap_lengths = (WINDOW - abs(lags))[:, None]
    hop = FFT_LENGTH - 2 * MAX_LAG
    block_count = -(-WINDOW // hop)
    padded = np.zeros((block_count * hop + 2 * MAX_LAG, channel_count), "f4")
    window = padded[MAX_LAG : MAX_LAG + WINDOW]

    for start in window_starts:
        window[:] = samples[start : start + WINDOW]
        window -= window.mean(axis=0)
        sums = sum_overlaps(window)
        scales = ((sum_overlaps(window * window) - sums**2 / overlap_lengths) ** -0.5).astype("f4")
        scaled_means = (sums * scales / overlap_lengths**0.5).astype("f4")
        # Axes: sample, block, channel.
        blocks = np.lib.stride_tricks.sliding_window_view(padded, FFT_LENGTH, axis=0)[::hop].transpose(
            2, 0, 1
        )
        inner_spectra = fft.rfft(blocks[MAX_LAG:-MAX_LAG], FFT_LENGTH, axis=0).conj()
        full_spectra = fft.rfft(blocks, axis=0)
        peaks = np.zeros((channel_count, channel_count), "f4")
        # Not saved, but computed because corral computes it.
        peak_lags = np.zeros((channel_count, channel_count), "f4")
        for first_channel in range(0, channel_count, CHANNELS_PER_BLOCK):
            rows = slice(first_channel, first_channel + CHANNELS_PER_BLOCK)
            columns = slice(first_channel, None)
            cross_spectra = inner_spectra[:, :, rows].transpose(0, 2, 1) @ full_spectra[:, :, columns]
            correlations = fft.irfft(cross_spectra, axis=0)[: len(lags)]
            del cross_spectra
            correlations *= scales[:, rows, None] * scales[::-1, None, columns]
            correlations -= scaled_means[:, rows, None] * scaled_means[::-1, None, columns]
            peaks[rows, columns] = correlations.max(axis=0)
            peak_lags[rows, columns] = lags[correlations.argmax(axis=0)]
        yield peaks[~np.tri(channel_count, dtype=bool)]


MEASURES: dict[str, Callable[[Array, Array], Iterator[Array]]] = {
    "spearman": compute_spearman,
    "partial": compute_partial,
    "lagged": compute_lagged,
}


def main(measure: str, path: str) -> None:
    samples = np.asarray(np.load(path, mmap_mode="r"))
    starts_per_core = np.array_split(np.arange(0, len(samples) - WINDOW + 1, STEP), CORE_COUNT)
    if measure == "partial":
        # `threadpool_limits` affects SciPy's own BLAS only if that is already loaded.
        import scipy.linalg  # noqa: F401

    def compute_windows(window_starts: Array) -> list[Array]:
        return list(MEASURES[measure](samples, window_starts))

    with threadpool_limits(1), ThreadPoolExecutor(CORE_COUNT) as executor:
        results = list(executor.map(compute_windows, starts_per_core))
        np.save("out.npy", np.vstack(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
