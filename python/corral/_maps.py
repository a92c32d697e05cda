"""The results of `fmri` on one scan."""

import numpy as np

from ._labelled import LabelledArrays
from ._results import Panel, Results

VOXEL_AXES = ("voxel_i", "voxel_j", "voxel_k")


class Maps(Results):
    """The voxel maps and clusters of an fMRI scan. `image` gives each map, and `to_xarray` all of them."""

    _DEFAULT_TABLE = "clusters"

    def _label_arrays(self) -> LabelledArrays:
        arrays = LabelledArrays()
        for file_name in self.files:
            if file_name.endswith(".nii.gz"):
                name = file_name.removesuffix(".nii.gz")
                arrays.add_variable(name, VOXEL_AXES, np.atleast_3d(self.image(name).dataobj))
        # An oblique scan's coordinates depend on all three indices.
        mask = self.image("mask")
        indices = np.indices(arrays.variables["mask"][1].shape)
        for name, row in zip(("x_mm", "y_mm", "z_mm"), mask.affine[:3], strict=True):
            arrays.coordinates[name] = (VOXEL_AXES, np.tensordot(row[:3], indices, 1) + row[3])
        return arrays

    def _list_panels(self) -> list[Panel]:
        from ._plots.overview import list_map_panels

        return list_map_panels(self)
