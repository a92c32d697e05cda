"""Reads the degree and strength images back with nibabel and tifffile."""

import nibabel
import numpy as np
import tifffile

from common import assert_close, run_corral, unpack_triangle

rng = np.random.default_rng(0)


def check_nifti_maps():
    volumes = rng.integers(0, 99, (5, 6, 7, 40), "i2")
    affine = np.array([[0, -2, 0, 9], [3, 0, 0, -8], [0, 0, 4, 7], [0, 0, 0, 1]])
    mask = rng.random((5, 6, 7)) < 0.7
    nibabel.Nifti1Image(volumes, affine).to_filename("bold.nii")
    nibabel.Nifti1Image(mask.astype("u1"), affine).to_filename("mask.nii")
    run_corral(
        "correlate bold.nii --mask mask.nii --window 20 --threshold 0.3 --tile 48 --no-matrices --out nifti"
    )
    degree = nibabel.load("nifti/degree.nii.gz")
    strength = nibabel.load("nifti/strength.nii.gz")
    assert_close(degree.affine, affine)
    assert degree.shape == (5, 6, 7, 3)
    assert not degree.get_fdata()[~mask].any()
    for window, start in enumerate((0, 10, 20)):
        correlations = np.corrcoef(volumes[mask][:, start : start + 20]) - np.eye(mask.sum())
        is_edge = correlations > 0.3
        assert_close(degree.get_fdata()[mask, window], is_edge.sum(axis=0))
        assert_close(strength.get_fdata()[mask, window], (correlations * is_edge).sum(axis=0), tolerance=1e-5)


def check_tiff_maps():
    tifffile.imwrite("stack.tif", rng.integers(0, 99, (40, 5, 8), "u2"))
    run_corral("correlate stack.tif --window 20 --threshold 0.3 --out tiff")
    expected_degrees = []
    for triangle in np.load("tiff/correlations.npy"):
        is_edge = unpack_triangle(triangle) > np.float32(0.3)
        expected_degrees.append(is_edge.sum(axis=0).reshape(5, 8))
    assert_close(tifffile.imread("tiff/degree.tif"), expected_degrees)


check_nifti_maps()
check_tiff_maps()
