"""Arrays that carry a unit: quantities, durations and dates."""

from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._units import convert_to_unit, has_unit

ONE_SECOND = np.timedelta64(1, "s")
UNIX_EPOCH = np.datetime64(0, "s")


def is_quantity(value: object) -> bool:
    return has_unit(value) and not isinstance(value, timedelta | np.timedelta64)


def get_magnitude(values: Any) -> NDArray[Any]:
    """Return the numbers of an array or a quantity, without copying them."""
    return np.asarray(getattr(values, "magnitude", values))


def convert_quantity(quantity: Any, unit: str) -> NDArray[np.float64]:
    """Return the magnitude of `quantity` in `unit`. Raises `ValueError` if their dimensions differ."""
    return np.asarray(get_magnitude(quantity).astype(np.float64) * _find_factor(quantity, unit))


def get_calibration(quantity: Any) -> tuple[float, str]:
    """Return the gain and the unit of the magnitudes of `quantity`."""
    try:
        return _find_factor(quantity, "uV"), "uV"
    except ValueError:
        # The text of each library's quantity is its magnitude and then its unit.
        unit = str(_create_unit_quantity(quantity)).partition(" ")[2]
        return 1.0, "" if unit == "dimensionless" else unit


def _create_unit_quantity(quantity: Any) -> Any:
    return 1.0 * (quantity.units if hasattr(quantity, "units") else quantity.unit)


def _find_factor(quantity: Any, unit: str) -> float:
    return convert_to_unit("unit", _create_unit_quantity(quantity), unit)


def convert_to_seconds(values: Any) -> NDArray[np.float64] | None:
    """Return times in seconds, or `None` if they have no unit. Dates count from 1970."""
    if is_quantity(values):
        return convert_quantity(values, "s")
    if isinstance(values, timedelta):
        return np.asarray(values / timedelta(seconds=1))
    if not isinstance(values, list | tuple):
        array = np.asarray(values)
        if array.dtype.kind == "M":
            array = array - UNIX_EPOCH
        if array.dtype.kind == "m":
            return np.asarray(array / ONE_SECOND)
        if array.dtype != object or array.ndim == 0:
            return None
        values = list(array)
    # NumPy would drop the units of the items.
    if all(isinstance(item, int | float | str) for item in values):
        return None
    items = [convert_to_seconds(item) for item in values]
    if all(item is None for item in items):
        return None
    if any(item is None for item in items):
        raise ValueError("some of the times have a unit, and others have none")
    return np.array(items, np.float64)
