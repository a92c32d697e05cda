"""Cleaning of a whole-brain scan, compared with nilearn's maskers."""

from typing import Any

import numpy as np

from .harness import Harness, format_comparison, print_header, print_row
from .synthetic_fmri import load_image, save_image

# The size of MNI space at 3 mm.
GRID_SHAPE = (61, 73, 61)
VOLUME_COUNT = 300
CONFOUND_COUNT = 26
MIN_REGION_VOXELS = 100
CLEANING_FLAGS = "--detrend --band 0.01-0.1 --filter-order 5 --confounds confounds.tsv --scrub 0.5"
JOB_FLAGS = {"atlas": "--atlas atlas.nii.gz", "seed": "--mask mask.nii.gz --seed-sphere 90,74,98,8"}


def locate_voxels(millimetres: int) -> tuple[Any, Any]:
    """Returns the positions of the voxels of a grid over the scan's space, and the brain's mask."""
    indices = np.indices([(length - 1) * 3 // millimetres + 1 for length in GRID_SHAPE])
    positions = np.moveaxis(indices, 0, -1) * millimetres
    return positions, (((positions - (90, 108, 82)) / (70, 90, 70)) ** 2).sum(axis=-1) <= 1


def write_inputs(harness: Harness) -> None:
    import pandas as pd

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(VOLUME_COUNT, CONFOUND_COUNT))).add_prefix("confound_")
    _, mask = locate_voxels(3)
    save_image(harness.get_path("mask.nii.gz"), mask.astype("u1"), (3, 3, 3))
    sources = np.column_stack([table, rng.normal(size=(VOLUME_COUNT, 8))]).astype("f4")
    signals = sources @ rng.random((sources.shape[1], mask.sum()), "f4")
    signals += 4 * rng.standard_normal(signals.shape, "f4") + 100
    volumes = np.zeros((*GRID_SHAPE, VOLUME_COUNT), "f4", order="F")
    volumes.T[:, mask.T] = signals
    for name in ("bold.nii", "bold.nii.gz"):
        save_image(harness.get_path(name), volumes, (3, 3, 3))

    table["framewise_displacement"] = np.where(np.arange(VOLUME_COUNT) % 20 == 7, 0.8, 0.1)
    table.to_csv(harness.get_path("confounds.tsv"), sep="\t", index=False)
    positions, mask = locate_voxels(2)
    atlas = positions // 24 @ (1, 10, 100) * mask
    # nilearn keeps a column of zeros for a region that resampling loses.
    atlas[np.bincount(atlas.ravel())[atlas] < MIN_REGION_VOXELS] = 0
    save_image(harness.get_path("atlas.nii.gz"), atlas.astype("i2"), (2, 2, 2))


def measure_difference(harness: Harness, job: str) -> float:
    """Returns the largest difference in r between the last runs of corral and of the peer."""
    if job == "atlas":
        actual, expected = (np.load(harness.get_path(name)) for name in ("out/correlations.npy", "peer.npy"))
    else:
        paths = map(harness.get_path, ("out/seed_map.nii.gz", "peer.nii.gz"))
        actual, expected = (load_image(path) for path in paths)
    return float(abs(actual - expected).max())


def compare_with_nilearn(harness: Harness) -> None:
    write_inputs(harness)
    print_header("Job", "File", "corral", "nilearn", "Ratio", "Difference in r")
    for job, path in (
        ("atlas", "bold.nii"),
        ("atlas", "bold.nii.gz"),
        ("seed", "bold.nii.gz"),
    ):
        peer_seconds, corral_seconds = harness.time_medians(
            f"peer-cleaning {job} {path}",
            f"corral correlate {path} {JOB_FLAGS[job]} {CLEANING_FLAGS} --out out",
        )
        difference = measure_difference(harness, job)
        print_row(job, path, *format_comparison(corral_seconds, peer_seconds), f"{difference:.0e}")
