"""Compares `corral fmri` with closed forms, SciPy, nilearn and scikit-learn, and checks its report.

The checks run in order: later ones use the files and runs of earlier ones.
"""

import subprocess
import sys
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from browser import assert_layout_fits, open_browser_page, open_report
from nilearn.image import smooth_img
from nilearn.masking import compute_epi_mask
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, davies_bouldin_score

from common import (
    AGENTS_ONLY_FLAGS,
    REPOSITORY,
    SHARED_RECORDINGS,
    assert_close,
    assert_rejected,
    count_transferred_bytes,
    pack_triangle,
    run_corral,
    serve_store,
    spawn_corral,
    wait_for_file,
    wait_for_journal,
)

sys.path.insert(0, str(REPOSITORY / "scripts"))
from benchmarks.synthetic_fmri import (
    compute_features,
    compute_mask,
    generate_clustered_series,
    generate_moving_series,
    load_clustering_points,
    load_image,
    save_image,
)

warnings.simplefilter("ignore")
NIFTI_DIRECTORY = SHARED_RECORDINGS / "nifti"
rng = np.random.default_rng(0)


def run_fmri(arguments, output_directory="out"):
    run_corral(f"fmri {arguments} --out {output_directory} --force")


def load_mask(run_directory):
    return load_image(f"{run_directory}/mask.nii.gz") > 0


def assert_features_match_scipy(series, repetition_seconds, run_directory="out"):
    mask = load_mask(run_directory)
    expected_features = compute_features(series[mask].astype("f8"), repetition_seconds)
    outlier_counts = pd.read_csv(f"{run_directory}/outliers.csv")["outliers"]
    assert np.array_equal(outlier_counts, expected_features.pop("outliers_per_volume"))
    for name, expected in expected_features.items():
        feature_map = load_image(f"{run_directory}/{name}.nii.gz")
        assert feature_map.dtype == "f4"
        assert not feature_map[~mask].any()
        np.testing.assert_allclose(feature_map[mask], expected, rtol=1e-5, atol=1e-6, err_msg=name)


def assert_identical_maps(run_directory, expected_directory):
    expected_paths = list(Path(expected_directory).glob("*.nii.gz"))
    assert len(expected_paths) > 12
    for path in expected_paths:
        assert Path(run_directory, path.name).read_bytes() == path.read_bytes(), path


def check_features_match_closed_forms():
    n = 300
    times = np.arange(n)
    series = [
        1000 + 7 * np.cos(np.pi * times / 15),
        1000 + 0.2 * times,
        1000 + 120.0 * (times == 17),
        np.full(n, 1000.1),
        np.where(times == 9, np.nan, 1000),
    ]
    save_image("forms.nii", np.array(series).reshape(5, 1, 1, n))
    run_fmri("forms.nii")
    maps = {
        path.name.removesuffix(".nii.gz"): load_image(path).ravel() for path in Path("out").glob("*.nii.gz")
    }
    cosine, ramp, spike, constant, _ = pd.DataFrame(maps).itertuples(index=False)
    assert_close(cosine.variance, 49 * n / (2 * n - 2), tolerance=1e-5)
    assert_close(cosine.skewness, 0, tolerance=1e-5)
    assert_close(cosine.kurtosis, -1.5, tolerance=1e-5)
    assert_close(cosine.crossings, 20)
    assert_close(cosine.peak_frequency, 1 / 60)
    assert_close(ramp.trend, 0.1)
    assert_close(ramp.crossings, 1)
    assert_close(ramp.kurtosis, -1.2 * (n**2 + 1) / (n**2 - 1))
    assert_close(spike.skewness, (n - 2) / (n - 1) ** 0.5)
    assert spike.outliers == 0
    assert np.count_nonzero(constant) == 3
    assert list(load_image("out/mask.nii.gz").ravel()) == [1, 1, 1, 1, 0]
    assert "1 voxel with a sample that is not finite" in Path("out/run.json").read_text()


def check_real_recordings():
    for name, flags in (
        ("haxby_bold_25mm.nii.gz", ""),
        ("fmri1.nii.gz", "--clusters 3"),
        ("functional.nii", ""),
    ):
        image = nib.load(NIFTI_DIRECTORY / name)
        run_fmri(f"'{NIFTI_DIRECTORY / name}' {flags}")
        # `str` gives the shortest decimal that rounds to the stored float32.
        repetition_seconds = float(str(image.header.get_zooms()[3]))
        assert_features_match_scipy(image.get_fdata(), repetition_seconds)
        assert np.array_equal(load_mask("out"), compute_mask(image.get_fdata().mean(axis=3)))
        for result in map(nib.load, Path("out").glob("*.nii.gz")):
            assert result.header.get_zooms() == image.header.get_zooms()[:3]
            np.testing.assert_equal(result.get_qform(coded=True), image.get_qform(coded=True))
            np.testing.assert_equal(result.get_sform(coded=True), image.get_sform(coded=True))

    bold_path = NIFTI_DIRECTORY / "haxby_bold_25mm.nii.gz"
    mask_path = NIFTI_DIRECTORY / "haxby_mask_brain_25mm.nii.gz"
    run_fmri(f"'{bold_path}' --mask '{mask_path}' --smooth 30")
    brain_mask = load_image(mask_path) > 0
    assert np.array_equal(load_mask("out"), brain_mask)
    expected_mean = smooth_img(bold_path, 30).get_fdata().mean(axis=3) * brain_mask
    assert_close(load_image("out/mean.nii.gz"), expected_mean, tolerance=1e-2)


def check_known_clusters_are_recovered(series, true_labels):
    """Writes in.nii, and its run in `baseline`."""
    save_image("in.nii", series)
    run_fmri("in.nii", "baseline")
    assert_features_match_scipy(series, 2, "baseline")
    mask = load_mask("baseline")
    assert np.array_equal(mask, true_labels > 0)
    assert mask.sum() == 46_752
    nilearn_mask = compute_epi_mask("in.nii").get_fdata() > 0
    dice_coefficient = 2 * (mask & nilearn_mask).sum() / (mask.sum() + nilearn_mask.sum())
    assert dice_coefficient > 0.99

    labels = load_image("baseline/clusters.nii.gz")
    assert labels.dtype == "i2"
    assert adjusted_rand_score(true_labels[mask], labels[mask]) > 0.95
    assert not labels[~mask].any()

    scores = pd.read_csv("baseline/scores.csv", index_col="k")
    assert list(scores.index) == list(range(2, 11))
    assert scores["chosen"].idxmax() == 5
    points = load_clustering_points("baseline").astype("f8")
    expected_inertia = KMeans(5, n_init=10, random_state=0).fit(points).inertia_
    assert abs(scores["inertia"][5] / expected_inertia - 1) < 0.01
    assert_close(scores["davies_bouldin"][5], davies_bouldin_score(points, labels[mask]), tolerance=1e-3)

    cluster_sizes = list(np.bincount(labels[mask])[1:])
    assert cluster_sizes == sorted(cluster_sizes, reverse=True)
    assert cluster_sizes == list(pd.read_csv("baseline/clusters.csv")["voxels"])
    mean_series = np.array([series[labels == label].mean(axis=0) for label in range(1, 6)])
    assert_close(pd.read_csv("baseline/cluster_series.csv").to_numpy()[:, 2:], mean_series.T, tolerance=1e-4)
    run_corral("correlate in.nii --atlas baseline/clusters.nii.gz --out network")
    assert_close(np.load("network/correlations.npy")[0], pack_triangle(np.corrcoef(mean_series)))


def check_maps_do_not_depend_on_file_layout_or_agents(series):
    Path("volumes").mkdir()
    volume_paths = [f"volumes/{volume}.nii" for volume in range(series.shape[3])]
    for volume, path in enumerate(volume_paths):
        save_image(path, series[..., volume])
    subprocess.check_call(["gzip", "--keep", "--fast", "in.nii"])
    for arguments in ("in.nii.gz --part-voxels 777", "volumes --part-voxels 100000"):
        run_fmri(arguments)
        assert_identical_maps("out", "baseline")

    coordinator = spawn_corral(f"fmri {' '.join(volume_paths)} --out killed {AGENTS_ONLY_FLAGS}")
    wait_for_file("killed/access.json")
    agent_arguments = "agent --access killed/access.json --threads 1"
    killed_agent = spawn_corral(f"{agent_arguments} --no-direct-read")
    wait_for_journal("killed", 2000)
    killed_agent.kill()
    direct_agent = spawn_corral(agent_arguments)
    streaming_agent = spawn_corral(f"{agent_arguments} --no-direct-read")
    assert [process.wait() for process in (coordinator, direct_agent, streaming_agent)] == [0, 0, 0]
    assert_identical_maps("killed", "baseline")


def check_transfer_from_remote_site(input_bytes):
    for site, store_flags, job_flags, max_fraction in (
        ("slow", "--local 1 --link-rate 5M", "", 0.05),
        ("fast", "--local 1 --link-rate 10G", "--local 16", 0.35),
        ("plain", "", "--mask baseline/mask.nii.gz", 0.35),
    ):
        with serve_store(site, store_flags, ".") as store_flag:
            run_fmri(f"{site}:in.nii {store_flag} {job_flags}")
        assert_identical_maps("out", "baseline")
        transferred_fraction = count_transferred_bytes("out") / input_bytes
        assert max_fraction / 3 < transferred_fraction <= max_fraction, (site, transferred_fraction)


def check_smoothing_matches_nilearn():
    save_image("small.nii", rng.uniform(0, 1000, (13, 4, 7, 6)).astype("f4"), (2, 3.1, 4.5))
    for fwhm in (6, 25):
        run_fmri(f"small.nii --smooth {fwhm} --save-volumes --part-voxels 100")
        smoothed = load_image("out/volumes.nii")
        expected = smooth_img("small.nii", fwhm).get_fdata()
        assert abs(smoothed - expected).max() < 1e-5 * expected.max()
        assert_features_match_scipy(smoothed, 2)


def load_poses(run_directory):
    return pd.read_csv(f"{run_directory}/motion.csv").to_numpy()[:, 2:8]


def check_alignment_recovers_poses():
    # The first volume of this recording is partly blank.
    run_fmri(f"{NIFTI_DIRECTORY}/fmri1.nii.gz --align --no-clusters", "real")
    assert abs(load_poses("real")[1:]).max() < 2

    series, true_poses = generate_moving_series(30)
    save_image("moving.nii", series)
    run_fmri("moving.nii --align --save-volumes --clusters 4", "aligned")
    assert abs(load_poses("aligned") - true_poses).max() < 0.05
    changes = abs(np.diff(load_poses("aligned"), axis=0))
    displacements = changes[:, :3].sum(axis=1) + 50 * np.radians(changes[:, 3:]).sum(axis=1)
    assert_close(pd.read_csv("aligned/motion.csv")["framewise_displacement"], [0, *displacements], "", 1e-5)
    limit = np.median(displacements) + 1e-4
    flags = f"--atlas aligned/clusters.nii.gz --confounds aligned/motion.csv --scrub {limit}"
    run_corral(f"correlate aligned/volumes.nii {flags} --out scrubbed")
    assert pd.read_csv("scrubbed/windows.csv")["censored_samples"][0] == (displacements > limit).sum()
    # The residual is only the noise of two volumes, whose standard deviation is 10 * sqrt(2).
    residuals = load_image("aligned/volumes.nii") - series[..., :1]
    assert residuals.std(axis=(0, 1, 2)).max() < 14.2

    coordinator = spawn_corral(f"fmri moving.nii --align --clusters 4 --out streamed {AGENTS_ONLY_FLAGS}")
    wait_for_file("streamed/access.json")
    run_corral("agent --access streamed/access.json --no-direct-read")
    assert coordinator.wait() == 0
    assert_identical_maps("streamed", "aligned")


def check_invalid_input_is_rejected():
    for source, truncated in (("in.nii", "cut.nii"), ("in.nii.gz", "cut.nii.gz")):
        Path(truncated).write_bytes(Path(source).read_bytes()[:3_000_000])
    assert_rejected("fmri cut.nii.gz", "truncated")
    run_fmri("cut.nii --no-clusters")
    assert "truncated" in Path("out/run.json").read_text()
    small_series = load_image("small.nii")
    save_image("no-tr.nii", small_series, repetition_seconds=0)
    save_image("few.nii", small_series[..., :4])
    save_image("zero.nii", np.zeros_like(small_series))
    save_image("other.nii", np.ones((64, 64, 36), "u1"), (3, 3, 3))
    save_image("none.nii", np.zeros((64, 64, 36), "u1"))
    assert_rejected("fmri no-tr.nii", "repetition time")
    assert_rejected("fmri few.nii", "gives 4")
    assert_rejected("fmri volumes/0.nii volumes/1.nii other.nii", "other.nii is not aligned with")
    run_corral("fmri small.nii --mask other.nii --out resampled --force")
    assert "other.nii is resampled from its grid of 64 x 64 x 36" in Path("resampled/run.json").read_text()
    for arguments in ("zero.nii", "small.nii --mask-threshold 1e6", "in.nii --mask none.nii"):
        assert_rejected(f"fmri {arguments}", "the mask is empty")


def check_volumes_with_different_scale_factors():
    series = rng.normal(1000, 50, (6, 5, 4, 12))
    Path("scaled").mkdir()
    paths = [f"scaled/v{volume}.nii.gz" for volume in range(12)]
    for volume, path in enumerate(paths):
        nib.Nifti1Image(series[..., volume], np.eye(4), dtype="i2").to_filename(path)
    assert_rejected("fmri scaled", "repetition time")
    assert_rejected(f"fmri {' '.join(sorted(paths))} --tr 2", "10 comes before 2")
    run_fmri("scaled --tr 700ms")
    assert_features_match_scipy(np.stack([load_image(path) for path in paths], axis=3), 0.7)


def check_study_continues_after_invalid_member():
    assert spawn_corral("fmri small.nii cut.nii.gz forms.nii --clusters 2 --out study").wait() == 1
    run_fmri("small.nii --clusters 2")
    assert_identical_maps("study/small", "out")
    assert list(pd.read_csv("study/clusters.csv")["recording"]) == ["forms", "forms", "small", "small"]


def check_report_panels():
    with open_browser_page("chromium") as page:
        for run_directory, cluster_count, trace_count in (
            ("baseline", 5, 1),
            ("aligned", 4, 4),
            ("study/forms", 2, 1),
        ):
            run_corral(f"report {run_directory}")
            open_report(page, run_directory)
            expected_counts = {"labels": 1, "features": 12, "series": cluster_count, "traces": trace_count}
            panel_counts = {section: page.locator(f"#{section} > div").count() for section in expected_counts}
            assert panel_counts == expected_counts, panel_counts
            assert_layout_fits(page, f"fmri-{Path(run_directory).name}")


def main():
    check_features_match_closed_forms()
    check_real_recordings()
    series, true_labels = generate_clustered_series()
    check_known_clusters_are_recovered(series, true_labels)
    check_maps_do_not_depend_on_file_layout_or_agents(series)
    check_transfer_from_remote_site(series.nbytes)
    check_smoothing_matches_nilearn()
    check_alignment_recovers_poses()
    check_invalid_input_is_rejected()
    check_volumes_with_different_scale_factors()
    check_study_continues_after_invalid_member()
    check_report_panels()


main()
