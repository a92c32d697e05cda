"""Reduces the values of keywords to the built-in types that the native module takes."""

import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from . import _native
from ._units import convert_to_unit, has_unit

# The unit of a plain number, for each type in `_types.py` that accepts quantities.
UNITS = {
    "Length": "s",
    "Time": "s",
    "Frequency": "Hz",
    "FrequencyRange": "Hz",
    "Bands": "Hz",
    "Metres": "m",
    "Millimetres": "mm",
    "Micrometres": "um",
    "VelocityPicks": "m/s",
}

_list_value_types = cache(_native.list_value_types)


def convert_options(command: str, options: dict[str, Any]) -> dict[str, object]:
    """Convert each value of `options` to str, int, float, bool, or a list or a dict of those."""
    value_types = _list_value_types(command)
    converted = {name: convert_value(name, value, value_types[name]) for name, value in options.items()}
    for name in ("manifest", "out"):
        if isinstance(path := converted.get(name), str):
            # Another thread may change the current directory during the run.
            converted[name] = str(Path(path).absolute())
    return converted


def convert_value(keyword: str, value: Any, value_type: str) -> object:
    """Convert one value, whose type in `_types.py` is named `value_type`.

    A value of an unsupported type is returned unchanged, and the native module rejects it.
    """
    if value_type == "VelocityPicks" and (isinstance(value, Mapping) or _is_sequence(value)):
        return [_format_velocity_pick(keyword, pick) for pick in _list_items(value)]
    if isinstance(value, Mapping):
        return {str(key): convert_value(keyword, item, value_type) for key, item in value.items()}
    if not _is_sequence(value):
        return _convert_scalar(keyword, value, value_type)
    items = [convert_value(keyword, item, value_type) for item in _list_items(value)]
    if value_type in ("Bands", "FrequencyRange") and _are_bounds(items):
        if keyword == "band" and None in items:
            raise ValueError(
                "`band` has a bound of None\n  help: for one cutoff, give `highpass` or `lowpass`"
            )
        return "-".join(map(_format_scalar, items))
    return items


def _convert_scalar(keyword: str, value: Any, value_type: str) -> object:
    if not has_unit(value) and hasattr(type(value), "__array__"):
        value = np.asarray(value)[()]
    if has_unit(value):
        unit = UNITS.get(value_type)
        magnitude = convert_to_unit(keyword, value, unit)
        return f"{_format_scalar(magnitude)}s" if unit == "s" else magnitude
    # `item` would turn a `datetime64` into an integer.
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        value = value.item()
    if isinstance(value, float) and value_type == "Length" and np.isfinite(value):
        number = _format_scalar(value)
        samples = number if value.is_integer() else "a whole number"
        raise ValueError(
            f"`{keyword}={value}` could be samples or seconds\n"
            f'  help: write {samples} for samples, or "{number}s" for seconds'
        )
    if keyword in ("pick", "drop") and isinstance(value, str) and value[:1].isalpha():
        raise ValueError(
            f"`{keyword}` takes channel indices, not {value!r}\n  help: give labels as `{keyword}_labels`"
        )
    if isinstance(value, np.dtype | type):
        return np.dtype(value).str
    if isinstance(value, os.PathLike | bytes):
        value = os.fsdecode(value)
    if isinstance(value, str) and value_type in ("AnyPath", "Table"):
        return os.path.expanduser(value)
    return value


def _is_sequence(value: object) -> bool:
    is_scalar = isinstance(value, str | bytes | type) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar


def _list_items(values: Any) -> list[Any]:
    if isinstance(values, Mapping):
        return list(values.items())
    return sorted(values) if isinstance(values, set | frozenset) else list(values)


def _are_bounds(items: list[object]) -> bool:
    """Return whether `items` are the two bounds of one frequency range, rather than ranges."""
    return len(items) == 2 and not any(isinstance(item, str) and "-" in item for item in items)


def _format_velocity_pick(keyword: str, pick: Any) -> object:
    if isinstance(pick, str):
        return pick
    if not _is_sequence(pick) or len(pair := list(pick)) != 2:
        raise ValueError(f"each item of `{keyword}` must be a time and a velocity, not {pick!r}")
    numbers = [
        convert_to_unit(keyword, number, unit) if has_unit(number) else number
        for number, unit in zip(pair, ("s", "m/s"), strict=True)
    ]
    return ":".join(map(_format_scalar, numbers))


def _format_scalar(value: object) -> str:
    """Format a float without an exponent, whose minus sign would separate the bounds of a range."""
    return np.format_float_positional(value, trim="-") if isinstance(value, float) else str(value)
