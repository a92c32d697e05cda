"""Cleans a scan with nilearn, and writes its regions' matrix or its seed map.

python -m benchmarks.peer_cleaning atlas|seed SCAN
"""

import sys
from typing import Any

import numpy as np
import pandas as pd
from nilearn.maskers import NiftiLabelsMasker, NiftiMasker, NiftiSpheresMasker


def extract_series(masker_type: Any, scan: Any, *arguments: Any, **options: Any) -> tuple[Any, Any]:
    """Returns the masker, and its cleaned series as z-scores."""
    table = pd.read_csv("confounds.tsv", sep="\t")
    sample_mask = np.flatnonzero(~(table.pop("framewise_displacement") > 0.5))
    masker = masker_type(
        *arguments,
        standardize="zscore_sample",
        detrend=True,
        high_pass=0.01,
        low_pass=0.1,
        t_r=2.0,
        reports=False,
        # By default nilearn filters one voxel at a time, which is many times slower.
        clean_args={"butterworth__copy": True},
        **options,
    )
    return masker, masker.fit_transform(scan, confounds=table.bfill(), sample_mask=sample_mask)


def correlate_regions(path: str) -> None:
    _, series = extract_series(NiftiLabelsMasker, path, "atlas.nii.gz")
    np.save("peer.npy", np.corrcoef(series.T)[np.triu_indices(series.shape[1], 1)])


def map_seed(path: str) -> None:
    from nilearn.image import get_data, load_img

    scan = load_img(path)
    # This caches the volumes for both maskers.
    get_data(scan)
    _, seed = extract_series(NiftiSpheresMasker, scan, [(90, 74, 98)], radius=8)
    masker, voxels = extract_series(NiftiMasker, scan, "mask.nii.gz")
    masker.inverse_transform(seed[:, 0] @ voxels / (len(seed) - 1)).to_filename("peer.nii.gz")


STEPS = {"atlas": correlate_regions, "seed": map_seed}
if __name__ == "__main__":
    STEPS[sys.argv[1]](sys.argv[2])
