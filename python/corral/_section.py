"""The results of `stack` and `migrate`."""

import numpy as np

from ._labelled import LabelledArrays
from ._results import Panel, Results


class Section(Results):
    """A seismic stack or depth image. `to_xarray` gives it with coordinates in metres and seconds."""

    def _label_arrays(self) -> LabelledArrays:
        section = self.array(self._get_section_name())
        vertical_axis = "time_s" if "stack.npy" in self._files else "depth_m"
        axes = (vertical_axis, "y_m", "x_m") if section.ndim == 3 else (vertical_axis, "x_m")
        arrays = LabelledArrays()
        for name in self._list_array_names():
            # The fold has no vertical axis.
            arrays.add_variable(name, axes[-self.array(name).ndim :], self.array(name))
        facts = self.record["facts"]
        for axis, length in zip(axes, section.shape, strict=True):
            index = ("x_m", "y_m", vertical_axis).index(axis)
            arrays.add_coordinate(axis, facts["origin"][index] + facts["spacing"][index] * np.arange(length))
        return arrays

    def _get_section_name(self) -> str:
        return "stack" if "stack.npy" in self._files else "image"

    def _list_panels(self) -> list[Panel]:
        from ._plots.overview import list_section_panels

        return list_section_panels(self)
