"""NIfTI, TIFF, MATLAB and text files, written with the standard Python library for each."""

from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pandas as pd
import scipy.io
import tifffile

from .common import SAMPLE_RATE, Array, Recording, make_labels, make_timestamps, register_writer


def create_nifti_file(path: Path, samples: Array, image_class: Any, dtype: str) -> Recording:
    """Writes each channel as one voxel of a 2 x 3 x N volume, with a repetition time of 800 ms."""
    volumes = samples.T.reshape(2, 3, -1, len(samples), order="F")
    header = image_class.header_class(endianness=dtype[0])
    image = image_class(volumes, np.eye(4), header, dtype=dtype)
    image.header.set_xyzt_units("mm", "msec")
    image.header.set_zooms((1, 1, 1, 800))
    image.header.set_slope_inter(-2, 10)
    image.to_filename(path)
    return Recording(
        path, sample_rate=1.25, gain=-2, offset=10, read_back=partial(read_nifti, path, len(samples))
    )


def read_nifti(path: Path, sample_count: int) -> Array:
    image: Any = nibabel.load(path)
    return np.asarray(image.get_fdata().reshape(-1, sample_count, order="F").T)


@register_writer
def write_nifti_2(path: Path, samples: Array) -> Recording:
    return create_nifti_file(path.with_suffix(".nii"), samples, nibabel.Nifti2Image, "<i2")


@register_writer
def write_nifti_2_big_endian_gzip(path: Path, samples: Array) -> Recording:
    return create_nifti_file(path.with_suffix(".nii.gz"), samples, nibabel.Nifti2Image, ">i2")


@register_writer
def write_nifti_pair(path: Path, samples: Array) -> Recording:
    # NIfTI-1 stores each dimension as an int16.
    image_class = nibabel.Nifti1Pair if len(samples) < 2**15 else nibabel.Nifti2Pair
    return create_nifti_file(path.with_suffix(".img"), samples, image_class, "<i2")


def create_tiff_file(
    path: Path, pages: Array, flags: str = "", sample_rate: float | None = None, **options: Any
) -> Recording:
    path = path.with_suffix(".tif")
    tifffile.imwrite(path, pages, photometric="minisblack", **options)
    return Recording(path, flags, sample_rate)


def reshape_to_images(samples: Array) -> Array:
    """Returns each frame as an image with six rows."""
    return samples.reshape(len(samples), 6, -1)


@register_writer
def write_tiff_big(path: Path, samples: Array) -> Recording:
    return create_tiff_file(path, reshape_to_images(samples), bigtiff=True, byteorder=">")


@register_writer
def write_tiff_gzip(path: Path, samples: Array) -> Recording:
    return create_tiff_file(path, reshape_to_images(samples), compression="zlib", predictor=True)


@register_writer
def write_tiff_imagej_one_directory(path: Path, samples: Array) -> Recording:
    """Writes the samples as the second of two colour channels."""
    images = reshape_to_images(samples)
    pages = np.stack([images // 2, images], axis=1)
    metadata = {"axes": "TCYX", "finterval": 0.125}
    return create_tiff_file(
        path, pages, "--stream channel2", 8, imagej=True, truncate=True, metadata=metadata
    )


@register_writer
def write_tiff_ome(path: Path, samples: Array) -> Recording:
    """Writes the samples as the first of two colour channels."""
    images = reshape_to_images(samples)
    pages = np.stack([images, images // 2])
    metadata = {"axes": "CTYX", "TimeIncrement": 0.125}
    return create_tiff_file(path, pages, "--stream channel1", 8, ome=True, metadata=metadata)


@register_writer
def write_matlab_5(path: Path, samples: Array) -> Recording:
    path = path.with_suffix(".mat")
    scipy.io.savemat(path, {"note": "text", "signal": samples, "Fs": float(SAMPLE_RATE), "onsets": [1, 2, 3]})
    return Recording(path)


@register_writer
def write_matlab_5_fieldtrip_gzip(path: Path, samples: Array) -> Recording:
    path = path.with_suffix(".mat")
    labels = make_labels(samples)
    trials = np.empty(1, object)
    trials[0] = samples.T.astype("f4")
    data = {
        "label": np.array(labels, object),
        "trial": trials,
        "fsample": SAMPLE_RATE,
        "grad": {"pos": np.eye(3)},
    }
    scipy.io.savemat(path, {"data": data}, do_compression=True)
    return Recording(path, labels=labels)


@register_writer
def write_csv(path: Path, samples: Array) -> Recording:
    path = path.with_suffix(".csv")
    pd.DataFrame(samples).to_csv(path)
    return Recording(path, sample_rate=None, labels=make_labels(samples, ""))


@register_writer
def write_tsv_with_gap(path: Path, samples: Array) -> Recording:
    path = path.with_suffix(".tsv")
    labels = make_labels(samples)
    times = pd.Index(make_timestamps(samples, has_gap=True) * 1000 / SAMPLE_RATE, name="Time (ms)")
    pd.DataFrame(samples, times, labels).to_csv(path, sep="\t", decimal=",")
    return Recording(path, labels=labels, has_gap=True)


@register_writer
def write_text_by_channel(path: Path, samples: Array) -> Recording:
    path = path.with_suffix(".txt")
    np.savetxt(path, samples.T, "%6d", header="One channel a row")
    return Recording(path, "--time-axis 1", sample_rate=None)
