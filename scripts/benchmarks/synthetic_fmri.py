"""Synthetic fMRI series with known ground truth, and NumPy/SciPy references for the mask and the features.

SciPy is imported inside the functions, so that a timed peer loads only what it uses.
"""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

GRID_SHAPE = (64, 64, 36)
VOXEL_MILLIMETRES = (3.0, 3.0, 3.5)
REPETITION_SECONDS = 2.0
# corral clusters by these features and the standard deviation.
CLUSTERING_FEATURES = [
    "skewness",
    "kurtosis",
    "crossings",
    "trend",
    "outliers",
    "peak_fraction",
    "centroid",
    "entropy",
]


def save_image(
    path: Path | str,
    data: Any,
    voxel_millimetres: tuple[float, ...] = VOXEL_MILLIMETRES,
    repetition_seconds: float = REPETITION_SECONDS,
) -> None:
    image: Any = nib.Nifti1Image(data, np.diag([*voxel_millimetres, 1.0]))  # type: ignore[no-untyped-call]
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = repetition_seconds
    nib.save(image, path)


def load_image(path: Path | str) -> Any:
    image: Any = nib.load(path)
    return np.asanyarray(image.dataobj)


def generate_clustered_series(volume_count: int = 300) -> tuple[Any, Any]:
    """Returns a 4-D series and each voxel's true label.

    Label 0 is the background, 1 is an ellipsoid of noise, and 2 to 5 are spheres with a signal each.
    """
    rng = np.random.default_rng(0)
    x, y, z = np.indices(GRID_SHAPE)
    in_ellipsoid = ((x - 31.5) / 24) ** 2 + ((y - 31.5) / 29) ** 2 + ((z - 17.5) / 16) ** 2 <= 1
    labels = in_ellipsoid.astype(int)
    for label, (centre_x, centre_y) in enumerate([(20, 22), (20, 42), (43, 22), (43, 42)], 2):
        in_sphere = (x - centre_x) ** 2 + (y - centre_y) ** 2 + (z - 18) ** 2 <= 49
        labels[in_sphere & in_ellipsoid] = label

    times = np.arange(volume_count)
    no_signal = np.zeros(volume_count)
    slow_sine = 30 * np.sin(np.pi * times / 10)
    fast_sine = 30 * np.sin(np.pi * times / 3)
    ramp = 0.2 * (times - times.mean())
    spikes = 120 * (times % 50 == 25)
    signal_by_label = np.vstack([no_signal, no_signal, slow_sine, fast_sine, ramp, spikes]) + 1000

    series = np.empty((*GRID_SHAPE, volume_count), "i2", order="F")
    for volume in range(volume_count):
        noise = rng.normal(0, 10, GRID_SHAPE)
        foreground = signal_by_label[labels, volume] + noise
        background = 10 + abs(noise)
        series[..., volume] = np.where(in_ellipsoid, foreground, background).round()
    return series, labels


def generate_moving_series(volume_count: int) -> tuple[Any, Any]:
    """Returns a 4-D series of Gaussian blobs, evaluated at a random pose per volume, and the poses.

    A pose is three translations in millimetres and three rotations in degrees. The first pose is zero.
    """
    from scipy.spatial.transform import Rotation

    rng = np.random.default_rng(0)
    centres = rng.uniform(-1, 1, (40, 3)) * (55, 65, 35)
    widths = rng.uniform(6, 11, 40)
    heights = rng.uniform(300, 1000, 40)
    poses = rng.uniform(-2, 2, (volume_count, 6))
    poses[0] = 0
    axis_coordinates = [
        (np.arange(length) - (length - 1) / 2) * voxel_size
        for length, voxel_size in zip(GRID_SHAPE, VOXEL_MILLIMETRES, strict=True)
    ]
    series = np.empty((*GRID_SHAPE, volume_count), "f4", order="F")
    for volume, pose in enumerate(poses):
        moved_centres = Rotation.from_euler("xyz", pose[3:], degrees=True).apply(centres) + pose[:3]
        # A Gaussian blob is the product of one profile along each axis.
        x_profiles, y_profiles, z_profiles = (
            np.exp(-0.5 * ((coordinates[:, None] - axis_centres) / widths) ** 2)
            for coordinates, axis_centres in zip(axis_coordinates, moved_centres.T, strict=True)
        )
        blobs = (x_profiles[:, None] * y_profiles * heights) @ z_profiles.T
        series[..., volume] = blobs + rng.normal(0, 10, GRID_SHAPE)
    return series, poses


def compute_mask(mean_volume: Any) -> Any:
    """Thresholds `mean_volume` at the level that is half the median of the values that reach it."""
    positive = mean_volume[mean_volume > 0]
    threshold = max(np.percentile(positive, 35), np.sqrt(np.mean(positive**2)) / 2)
    for _ in range(66):
        previous_threshold = threshold
        threshold = np.median(positive[positive >= threshold]) / 2
        if threshold == previous_threshold:
            break
    return mean_volume >= threshold


def compute_features(series: Any, repetition_seconds: float) -> dict[str, Any]:
    """Returns each feature of the float64 `series` (one voxel per row), and `outliers_per_volume`."""
    from scipy import signal, stats

    volume_count = series.shape[1]
    mean = series.mean(axis=1)
    is_above_mean = series >= mean[:, None]
    centred_times = repetition_seconds * (np.arange(volume_count) - (volume_count - 1) / 2)

    deviations = abs(series - np.median(series, axis=1)[:, None])
    median_deviations = np.median(deviations, axis=1)[:, None]
    outlier_limits = stats.norm.isf(0.001 / volume_count) * np.sqrt(np.pi / 2) * median_deviations
    is_outlier = (deviations > outlier_limits) & (outlier_limits > 0)

    # The spectral features exclude 0 Hz.
    frequencies, power = signal.periodogram(series, 1 / repetition_seconds, detrend="linear")
    frequencies = frequencies[1:]
    power_fractions = power[:, 1:] / power[:, 1:].sum(axis=1)[:, None]
    amplitudes = np.sqrt(power_fractions)
    in_falff_band = (frequencies.round(9) >= 0.01) & (frequencies.round(9) <= 0.08)
    return {
        "mean": mean,
        "variance": series.var(axis=1, ddof=1),
        "skewness": stats.skew(series, axis=1),
        "kurtosis": stats.kurtosis(series, axis=1),
        "crossings": (is_above_mean[:, 1:] != is_above_mean[:, :-1]).sum(axis=1),
        "trend": series @ centred_times / (centred_times @ centred_times),
        "outliers": is_outlier.sum(axis=1),
        "peak_frequency": frequencies[power_fractions.argmax(axis=1)],
        "peak_fraction": power_fractions.max(axis=1),
        "centroid": power_fractions @ frequencies,
        "entropy": stats.entropy(power_fractions, axis=1) / np.log(volume_count // 2),
        "falff": amplitudes[:, in_falff_band].sum(axis=1) / amplitudes.sum(axis=1),
        "outliers_per_volume": is_outlier.sum(axis=0),
    }


def load_clustering_points(run_directory: str) -> Any:
    """Returns the z-scored features by which a `corral fmri` run clusters, one row per voxel in its mask."""
    mask = load_image(f"{run_directory}/mask.nii.gz") > 0
    feature_maps = [load_image(f"{run_directory}/variance.nii.gz") ** 0.5]
    feature_maps += [load_image(f"{run_directory}/{name}.nii.gz") for name in CLUSTERING_FEATURES]
    points = np.stack([feature_map[mask] for feature_map in feature_maps], axis=1)
    means = points.mean(axis=0, dtype="f8").astype("f4")
    standard_deviations = points.std(axis=0, dtype="f8").astype("f4")
    return (points - means) / standard_deviations
