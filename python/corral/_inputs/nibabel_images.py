"""nibabel's images, which corral reads as NIfTI or CIFTI files."""

import io
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from .detection import has_base, is_path
from .input_files import InputFiles
from .samples import convert_to_array


def is_image(value: object) -> bool:
    return has_base(value, "nibabel", "SpatialImage", "Cifti2Image")


def get_image_path(image: Any, name: str, files: InputFiles) -> str:
    """Return the file from which `image` was loaded, unless they differ. Otherwise write one."""
    if _equals_its_file(image):
        return os.path.abspath(os.fsdecode(image.dataobj.file_like))
    if has_base(image, "nibabel", "Cifti2Image"):
        samples = convert_to_array(image.dataobj)
        copy = type(image)(samples, image.header, image.nifti_header, dtype=samples.dtype)
        return files.write_file(name, ".nii", [copy.to_bytes()])
    return files.write_file(name, ".nii", _encode_nifti(image))


def _equals_its_file(image: Any) -> bool:
    import nibabel

    proxy = image.dataobj
    is_readable = has_base(image, "nibabel", "Nifti1Pair", "Cifti2Image")
    if not is_readable or type(proxy) is not nibabel.arrayproxy.ArrayProxy or not is_path(proxy.file_like):
        return False
    # corral reads gzip, but none of the other compressions.
    if not os.fsdecode(proxy.file_like).lower().endswith((".nii", ".nii.gz", ".img")):
        return False
    stored: Any = nibabel.load(proxy.file_like)
    proxy_fields = ("shape", "dtype", "offset", "slope", "inter", "order")
    return (
        type(stored) is type(image)
        and stored.header == image.header
        and np.array_equal(getattr(stored, "affine", ()), getattr(image, "affine", ()))
        and all(getattr(stored.dataobj, field) == getattr(proxy, field) for field in proxy_fields)
    )


def _encode_nifti(image: Any) -> Iterator[bytes]:
    """Yield the header, and then one volume at a time. Unlike `to_filename`, this never rounds samples."""
    import nibabel

    voxels = image.dataobj
    calibration = (1.0, 0.0)
    if type(voxels) is nibabel.arrayproxy.ArrayProxy:
        # Stored samples are read, and a compressed file is decoded only once.
        calibration = (voxels.slope, voxels.inter)
        layout = (voxels.shape, voxels.dtype, voxels.offset)
        proxy_class: Any = type(voxels)
        voxels = proxy_class(voxels.file_like, layout, order=voxels.order, keep_file_open=True)
    indices = [(..., *index[::-1]) for index in np.ndindex(voxels.shape[:2:-1])]

    is_nifti2 = has_base(image.header, "nibabel", "Nifti2Header")
    image_class: Any = nibabel.Nifti2Image if is_nifti2 else nibabel.Nifti1Image
    header = image_class(voxels, image.affine, image.header).header
    header.set_data_dtype(convert_to_array(voxels[indices[0]]).dtype)
    header.set_slope_inter(*calibration)
    header.extensions.clear()
    header.set_data_offset(0)
    stream = io.BytesIO()
    header.write_to(stream)
    yield stream.getvalue()
    for index in indices:
        yield convert_to_array(voxels[index]).astype(header.get_data_dtype(), copy=False).tobytes("F")
