"""Recognises the kinds of input, without importing their libraries."""

import os
from collections.abc import Mapping
from typing import Any

SPIKE_MEASURES = ("sttc", "binned")


def has_base(value: object, package: str, *class_names: str) -> bool:
    """Return whether `value` is an instance of one of the classes `class_names` of `package`."""
    return any(
        base.__name__ in class_names and base.__module__.partition(".")[0] == package
        for base in type(value).__mro__
    )


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def requests_spike_times(options: Mapping[str, Any]) -> bool:
    """Return whether `options` select a measure of spike times, without detecting them in a signal."""
    return str(options.get("measure")) in SPIKE_MEASURES and "spike_threshold" not in options
