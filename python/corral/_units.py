"""Converts values that carry a unit: `timedelta`, and those of quantities, pint, astropy and unyt."""

from datetime import timedelta
from typing import Any

import numpy as np

UNIT_DESCRIPTIONS = {
    "s": "a time",
    "Hz": "a frequency",
    "m": "a distance",
    "mm": "a distance",
    "um": "a distance",
    "m/s": "a velocity",
    "uV": "a voltage",
}
# The method of each library that converts a quantity to a unit: quantities, pint, and astropy or unyt.
CONVERSION_METHODS = ("rescale", "m_as", "to_value")


def has_unit(value: object) -> bool:
    """Return whether `value` is a duration or a quantity."""
    return isinstance(value, timedelta | np.timedelta64) or _find_conversion_method(value) is not None


def convert_to_unit(keyword: str, value: Any, unit: str | None) -> float:
    """Return the magnitude of the scalar `value` in `unit`. With no `unit`, `keyword` accepts none."""
    if unit is None:
        raise ValueError(f"`{keyword}` takes no unit, and its value is {value}\n  help: give a plain number")
    try:
        magnitude = _convert_magnitude(value, unit)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{keyword}` must be {UNIT_DESCRIPTIONS[unit]}, not {value}") from error
    if not np.isfinite(magnitude):
        raise ValueError(f"`{keyword}` cannot be {value}")
    # Removes the conversion's rounding error, so that 9 ms equals "9ms".
    return float(f"{magnitude:.15g}")


def _convert_magnitude(value: Any, unit: str) -> float:
    if method := _find_conversion_method(value):
        return float(getattr(value, method)(unit))
    if unit != "s":
        raise TypeError(f"a duration cannot be converted to {unit}")
    if isinstance(value, timedelta):
        return value / timedelta(seconds=1)
    if np.datetime_data(value.dtype)[0] == "generic":
        raise ValueError("the timedelta64 has no unit")
    return float(value / np.timedelta64(1, "s"))


def _find_conversion_method(value: object) -> str | None:
    return next((name for name in CONVERSION_METHODS if hasattr(type(value), name)), None)
