"""Unpacks upper triangles into full matrices."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native


class Symmetry(NamedTuple):
    """What completes the upper triangle of a matrix."""

    diagonal_value: float
    is_antisymmetric: bool


def get_symmetry(array_name: str, facts: dict[str, Any]) -> Symmetry:
    """Return the symmetry of the array `array_name`, in a run whose `run.json` has `facts`."""
    if array_name == "lags":
        return Symmetry(0, True)
    if array_name == "p_values":
        return Symmetry(np.nan, False)
    diagonal_value = 0 if facts.get("has_zero_diagonal") else _native.get_diagonal_value(facts["quantity"])
    return Symmetry(diagonal_value, facts.get("is_antisymmetric", False))


def unpack_matrices(pair_values: NDArray[Any], channel_count: int, symmetry: Symmetry) -> NDArray[Any]:
    """Replace the last axis of `pair_values`, which is in the order of `triu_indices`, by two of channels."""
    shape = (*pair_values.shape[:-1], channel_count, channel_count)
    matrices = np.full(shape, symmetry.diagonal_value, pair_values.dtype)
    start = 0
    for channel in range(channel_count - 1):
        row = pair_values[..., start : start + channel_count - 1 - channel]
        matrices[..., channel, channel + 1 :] = row
        matrices[..., channel + 1 :, channel] = -row if symmetry.is_antisymmetric else row
        start += row.shape[-1]
    return matrices


def compute_pair_indices(i: NDArray[Any], j: NDArray[Any], channel_count: int) -> NDArray[np.int64]:
    """Return the index of each pair of channels `i` < `j` in an upper triangle."""
    rows = i.astype(np.int64)
    indices: NDArray[np.int64] = rows * (2 * channel_count - rows - 1) // 2 + j.astype(np.int64) - rows - 1
    return indices
