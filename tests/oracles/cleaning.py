"""Compares cleaning, resampled atlases and seed maps with nilearn, and dF/F with SciPy."""

from pathlib import Path

import h5py
import nibabel
import numpy as np
import pandas as pd
from nilearn.maskers import NiftiLabelsMasker, NiftiMasker, NiftiSpheresMasker
from nilearn.signal import clean
from scipy import ndimage, signal, stats

from common import assert_close, pack_triangle, run_corral

TOLERANCE = 1e-5
REPETITION_SECONDS = 2.0
VOLUME_COUNT = 150
# nilearn 0.14 does not interpolate a censored volume whose mirror image in time is censored too.
CENSORED_VOLUMES = [0, 1, 30, 31, 32, 77, 101, 147]
RETAINED_VOLUMES = np.setdiff1d(np.arange(VOLUME_COUNT), CENSORED_VOLUMES)
MOTION_COLUMNS = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
DEFAULT_COLUMNS = [*MOTION_COLUMNS, "csf", "white_matter"]
SCRUB_FLAGS = "--confounds confounds.tsv --scrub 0.5"
BAND_FLAGS = "--band 0.01-0.1 --filter-order 5"
BAND_OPTIONS = {"high_pass": 0.01, "low_pass": 0.1}
rng = np.random.default_rng(0)


def write_confounds():
    """Writes a table as fMRIPrep does, and returns it with its first row filled as nilearn does."""
    columns = [*DEFAULT_COLUMNS, "global_signal"]
    table = pd.DataFrame(rng.normal(size=(VOLUME_COUNT, len(columns))).cumsum(axis=0), columns=columns)
    table[MOTION_COLUMNS[3:]] *= 1e-4
    table["csf"] += 9000
    table = table.join(table.diff().add_suffix("_derivative1"))
    table["framewise_displacement"] = rng.uniform(0, 0.5, VOLUME_COUNT)
    table.loc[CENSORED_VOLUMES, "framewise_displacement"] = 0.9
    table.to_csv("confounds.tsv", sep="\t", na_rep="n/a", index=False)
    return table.bfill()


def generate_signals(channel_count, confounds):
    sources = np.column_stack([rng.normal(size=(VOLUME_COUNT, 3)), stats.zscore(confounds[DEFAULT_COLUMNS])])
    signals = sources @ rng.normal(size=(sources.shape[1], channel_count))
    signals += rng.normal(size=signals.shape) + 0.05 * np.arange(VOLUME_COUNT)[:, None] + 5000
    signals[CENSORED_VOLUMES] -= 40
    return signals


def clean_signals(signals, **options):
    return clean(signals.copy(), standardize=None, t_r=REPETITION_SECONDS, **options)


def correlate_columns(series):
    return pack_triangle(np.corrcoef(series.T))


def assert_matches(arguments, series, samples, measure=lambda series, _: correlate_columns(series)):
    """Asserts that the run has `series`, whose rows are `samples`, and the `measure` of each window."""
    run_corral(f"correlate {arguments} --keep-series --force --out out")
    assert_close(np.load("out/series.npy"), series, arguments, TOLERANCE * series.std(axis=0).max())
    np.testing.assert_array_equal(np.load("out/series_samples.npy"), samples)
    windows = pd.read_csv("out/windows.csv").itertuples()
    for window, actual in zip(windows, np.load("out/correlations.npy"), strict=True):
        is_inside = (window.start <= samples) & (samples < window.end)
        expected = measure(series[is_inside], samples[is_inside] - window.start)
        assert_close(actual, expected, arguments, TOLERANCE)


def check_each_step(confounds):
    signals = generate_signals(20, confounds)
    np.save("in.npy", signals)
    patterns = "--confound-columns 'trans_*,rot_*,global_signal'"
    selected = confounds.filter(regex="^(trans_|rot_|global_signal$)")
    default = confounds[DEFAULT_COLUMNS]
    for flags, options in (
        ("--detrend", {}),
        ("--confounds confounds.tsv", {"detrend": False, "confounds": default}),
        (f"--detrend {BAND_FLAGS}", BAND_OPTIONS),
        (f"--detrend {SCRUB_FLAGS} {patterns}", {"confounds": selected}),
        (f"--detrend {SCRUB_FLAGS} {patterns} {BAND_FLAGS}", {"confounds": selected, **BAND_OPTIONS}),
        (f"{SCRUB_FLAGS} --confound-columns none", {"detrend": False}),
        (
            f"{SCRUB_FLAGS} --lowpass 0.08",
            {"detrend": False, "confounds": default, "low_pass": 0.08, "butterworth__order": 3},
        ),
    ):
        samples = RETAINED_VOLUMES if "--scrub" in flags else np.arange(VOLUME_COUNT)
        sample_mask = samples.copy() if "--scrub" in flags else None
        series = clean_signals(signals, sample_mask=sample_mask, **options)
        assert_matches(f"in.npy --rate 0.5 {flags} --window 60 --step 6", series, samples)


def check_measures_of_censored_windows(confounds):
    def correlate_tapered(series, offsets):
        covariance = np.cov(series.T, aweights=np.hanning(60)[offsets])
        return pack_triangle(covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance))))

    def correlate_partially(series, _):
        precision = np.linalg.inv(np.corrcoef(series.T))
        return pack_triangle(-precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision))))

    signals = generate_signals(5, confounds)
    np.save("in.npy", signals)
    series = clean_signals(signals, confounds=confounds[DEFAULT_COLUMNS], sample_mask=RETAINED_VOLUMES.copy())
    for flags, measure in (
        ("--taper hann", correlate_tapered),
        ("--measure partial", correlate_partially),
        ("--measure spearman", lambda series, _: correlate_columns(stats.rankdata(series, axis=0))),
        ("--surrogates 50", lambda series, _: correlate_columns(series)),
    ):
        arguments = f"in.npy --detrend {SCRUB_FLAGS} --window 60 --step 30 {flags}"
        assert_matches(arguments, series, RETAINED_VOLUMES, measure)


def check_reference_and_decimation_follow_cleaning():
    # There are two blocks of channels.
    signals = (
        rng.normal(0, 30, (22_000, 50)) + rng.normal(size=50) * np.arange(22_000)[:, None] / 99
    ).round()
    np.save("in.npy", signals.astype("i2"))
    flags = "--rate 100 --detrend --lowpass 5 --decimate 4 --reference average --pick 3,49,20"
    run_corral(f"correlate in.npy {flags} --force --out out")
    series = signal.sosfiltfilt(signal.butter(3, 5, fs=100, output="sos"), signal.detrend(signals.T)).T[::4]
    series -= series.mean(axis=1, keepdims=True)
    assert_close(np.load("out/correlations.npy")[0], correlate_columns(series[:, [3, 49, 20]]), "", TOLERANCE)


def check_dff_of_each_session():
    def compute_dff(traces):
        smoothed = ndimage.gaussian_filter(traces, [10, 0])
        baseline = ndimage.maximum_filter1d(ndimage.minimum_filter1d(smoothed, 300, axis=0), 300, axis=0)
        return (traces - baseline) / baseline

    neuropil = rng.normal(100, 5, (1000, 6)).astype("f4")
    transients = signal.lfilter([200], [1, -0.9], rng.random((1000, 6)) < 0.01, axis=0)
    traces = (transients + neuropil + 300 * np.exp(-np.arange(1000) / 700)[:, None]).astype("f4")
    Path("plane0").mkdir()
    np.save("plane0/F.npy", traces.T.copy())
    np.save("plane0/Fneu.npy", neuropil.T.copy())
    np.save("plane0/iscell.npy", np.array([[1, 0.9]] * 5 + [[0, 0.1]]))
    np.save("plane0/ops.npy", {"fs": 5.0, "frames_per_folder": np.array([970, 30])})
    sessions = np.split((traces.astype("f8") - 0.7 * neuropil.astype("f8"))[:, :5], [970])
    assert_matches("plane0 --dff", np.vstack([compute_dff(part) for part in sessions]), np.arange(1000))


def write_images(confounds):
    """Writes a scan of two blocks of voxels, and a mask and an atlas on a rotated, finer grid."""
    shape = (24, 22, 18)
    affine = np.array([[-3, 0, 0, 36], [0, 3, 0, -40], [0, 0, 3.5, -20], [0, 0, 0, 1]])
    volumes = generate_signals(np.prod(shape), confounds).T.reshape(*shape, VOLUME_COUNT)
    scan = nibabel.Nifti1Image(volumes, affine)
    scan.header.set_xyzt_units("mm", "sec")
    scan.header["pixdim"][4] = REPETITION_SECONDS
    scan.to_filename("bold.nii")
    fine_affine = np.array([[2, 0.1, 0, -38], [-0.1, 2, 0, -37.3], [0, 0, 2, -22], [0, 0, 0, 1]])
    x, y, z = np.indices((38, 35, 32))
    atlas = (10 * (x // 13) + 3 * (y // 18) + z // 16).astype("i2")
    nibabel.Nifti1Image(atlas, fine_affine).to_filename("atlas.nii.gz")
    nibabel.Nifti1Image((x + y + z > 15).astype("u1"), fine_affine).to_filename("mask.nii.gz")
    numbers = np.unique(atlas)[1:]
    names = [f"area {number}, left" for number in numbers]
    pd.DataFrame({"index": numbers, "name": names})[::-1].to_csv("atlas.tsv", sep="\t", index=False)
    return names


def check_atlas_and_its_exports(confounds, names):
    signals = NiftiLabelsMasker("atlas.nii.gz", standardize=None).fit_transform("bold.nii")
    series = clean_signals(
        signals, confounds=confounds[DEFAULT_COLUMNS], sample_mask=RETAINED_VOLUMES.copy(), **BAND_OPTIONS
    )
    flags = f"--atlas atlas.nii.gz --atlas-labels atlas.tsv --detrend {SCRUB_FLAGS} {BAND_FLAGS}"
    assert_matches(f"bold.nii {flags}", series, RETAINED_VOLUMES)
    assert list(pd.read_csv("out/channels.csv")["label"]) == names
    run_corral("export out --to hdf5")
    with h5py.File("out/export.h5") as export:
        np.testing.assert_array_equal(export["series"], np.load("out/series.npy"))
        np.testing.assert_array_equal(export["series_samples"], RETAINED_VOLUMES)
        np.testing.assert_array_equal(export["censored_samples"], [len(CENSORED_VOLUMES)])


def check_seed_map(confounds):
    options = {"confounds": confounds[DEFAULT_COLUMNS]}
    scan = nibabel.load("bold.nii")
    masker = NiftiMasker(
        "mask.nii.gz", target_affine=scan.affine, target_shape=scan.shape[:3], standardize=None
    )
    voxels = clean_signals(masker.fit_transform(scan), sample_mask=RETAINED_VOLUMES.copy(), **options)
    sphere = NiftiSpheresMasker([(-6, 5, 8)], radius=6, standardize=None).fit_transform(scan)
    seed = clean_signals(sphere, sample_mask=RETAINED_VOLUMES.copy(), **options)
    flags = f"--mask mask.nii.gz --seed-sphere -6,5,8,6 --detrend {SCRUB_FLAGS} --window 100 --step 50"
    run_corral(f"correlate bold.nii {flags} --out seed")
    expected = []
    for is_inside in (RETAINED_VOLUMES < 100, RETAINED_VOLUMES >= 50):
        expected.append((stats.zscore(voxels[is_inside]) * stats.zscore(seed[is_inside])).mean(axis=0))
    image = nibabel.load("seed/seed_map.nii.gz")
    assert_close(image.affine, scan.affine)
    assert_close(image.get_fdata(), masker.inverse_transform(np.array(expected)).get_fdata(), "", TOLERANCE)
    assert_close(np.load("seed/seed_series.npy"), seed[:, 0], "", TOLERANCE)
    run_corral("export seed --to hdf5 --windows 1")
    with h5py.File("seed/export.h5") as export:
        np.testing.assert_array_equal(export["seed_map"], np.load("seed/seed_map.npy")[1:])


def main():
    confounds = write_confounds()
    check_each_step(confounds)
    check_measures_of_censored_windows(confounds)
    check_reference_and_decimation_follow_cleaning()
    check_dff_of_each_session()
    check_atlas_and_its_exports(confounds, write_images(confounds))
    check_seed_map(confounds)


main()
