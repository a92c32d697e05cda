"""The spectral measures against mne-connectivity, on a mixture of sources with an offset and drift."""

import h5py
import numpy as np
from mne_connectivity import envelope_correlation, spectral_connectivity_epochs
from scipy import io, signal

from common import assert_close, pack_triangle, run_corral

RATE = 250
CHANNEL_COUNT = 11
SAMPLE_COUNT = 10_000
WINDOW = 6000
STEP = 3900
BANDS = {"theta": (4, 8), "gamma": (60, 125)}
METHODS = {
    "coherence": "coh",
    "imaginary-coherence": "imcoh",
    "plv": "plv",
    "pli": "pli",
    "wpli": "wpli",
    "debiased-wpli": "wpli2_debiased",
}


def create_recording():
    """Returns samples in volts. Most of each channel is shared with the others at zero lag."""
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(SAMPLE_COUNT, CHANNEL_COUNT)).cumsum(axis=0)
    sources[3:, 1] += sources[:-3, 0]
    mixing = 0.9 ** abs(np.subtract.outer(range(CHANNEL_COUNT), range(CHANNEL_COUNT)))
    return 1e-6 * (sources @ mixing + 1e4)


def check_measures_of_spectra(samples, epoch_length, bandwidth):
    flags = f"--epoch {epoch_length}" + (f" --multitaper {bandwidth}" if bandwidth else "")
    bands = ",".join(f"{name}={low}-{high}" for name, (low, high) in BANDS.items())
    window = samples[STEP:][: WINDOW // epoch_length * epoch_length]
    results = spectral_connectivity_epochs(
        window.reshape(-1, epoch_length, CHANNEL_COUNT).transpose(0, 2, 1),
        method=list(METHODS.values()),
        sfreq=RATE,
        mode="multitaper" if bandwidth else "fourier",
        mt_bandwidth=bandwidth,
        fmin=4,
        verbose="error",
    )
    for measure, result in zip(METHODS, results, strict=True):
        run_corral(
            f"correlate in.npy --rate {RATE} --window {WINDOW} --step {STEP} --measure {measure} "
            f"--frequencies {bands} {flags} --keep-spectra --out {measure} --force"
        )
        frequencies = np.array(result.freqs)
        # mne-connectivity fills the lower triangle.
        spectra = pack_triangle(result.get_data("dense").transpose(1, 0, 2)).T
        for name, (low, high) in BANDS.items():
            context = f"{measure} {flags} in {name}"
            is_in_band = (frequencies >= low) & (frequencies <= high)
            assert_close(np.loadtxt(f"{measure}/{name}/frequencies.csv", skiprows=1), frequencies[is_in_band])
            assert_close(np.load(f"{measure}/{name}/spectra.npy")[1], spectra[is_in_band], context)
            actual = np.load(f"{measure}/{name}/correlations.npy")[1]
            assert_close(actual, spectra[is_in_band].mean(axis=0), context)


def check_exports():
    """Entry [i, j] is the stored pair in Python and in MATLAB, which reverses the axes."""
    for measure, mirror_sign, diagonal in (("imaginary-coherence", -1, 0), ("plv", 1, 1), ("pli", 1, 0)):
        run = f"{measure}/theta"
        run_corral(f"export {run} --to hdf5 --out {measure}.h5")
        run_corral(f"export {run} --to mat --out {measure}.mat")
        with h5py.File(f"{measure}.h5") as file:
            matlab = io.loadmat(f"{measure}.mat")
            assert_close(file["frequency_hz"], np.loadtxt(f"{run}/frequencies.csv", skiprows=1))
            for name in ("correlations", "spectra"):
                expected = np.load(f"{run}/{name}.npy").T
                for matrices in (file[name][:].T.swapaxes(0, 1), matlab[name]):
                    assert_close(pack_triangle(matrices), expected, name, 0)
                    assert_close(pack_triangle(matrices.swapaxes(0, 1)), mirror_sign * expected, name, 0)
                    assert (matrices.diagonal() == diagonal).all()


def check_orthogonal_envelope(samples):
    # SciPy's transform joins the recording's ends, so the signal fades in and out.
    faded = np.diff(samples, axis=0) * signal.windows.tukey(SAMPLE_COUNT - 1, 0.4)[:, None]
    np.save("faded.npy", faded)
    sections = signal.butter(3, (8, 13), "bandpass", fs=RATE, output="sos")
    analytic = signal.hilbert(signal.sosfiltfilt(sections, faded, axis=0), axis=0)
    for flags, epoch_count in (("--band 8-13", 1), ("--frequencies 8-13 --epoch 2s", 4)):
        run_corral(
            f"correlate faded.npy --rate {RATE} --window 2000 --step 2000 --measure orthogonal-envelope "
            f"{flags} --out out --force"
        )
        for window in (1, 2, 3):
            epochs = analytic[2000 * window :][:2000].reshape(epoch_count, -1, CHANNEL_COUNT)
            matrices = envelope_correlation(epochs.transpose(0, 2, 1), verbose="error").get_data("dense")
            expected = pack_triangle(matrices[..., 0].mean(axis=0))
            assert_close(np.load("out/correlations.npy")[window], expected, flags, 1e-5)


recording = create_recording()
np.save("in.npy", recording)
check_measures_of_spectra(recording, 500, None)
check_measures_of_spectra(recording, 337, 3.3)
check_measures_of_spectra(recording, 1000, 2)
check_exports()
check_orthogonal_envelope(recording)
