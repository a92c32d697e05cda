"""Spike times as a dict, a pandas Series or a list, with one array for each channel."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .description import Channel, Metadata, SpikeInput, SpikeTrial, format_label
from .detection import has_base
from .units import convert_to_seconds


def is_train_collection(value: Any, expects_spike_times: bool) -> bool:
    """A list of arrays could also be a matrix, so it holds trains only if `expects_spike_times`."""
    if has_base(value, "pandas", "Series"):
        return bool(value.dtype == object)
    return isinstance(value, Mapping) or (expects_spike_times and isinstance(value, list | tuple))


def convert_spike_times(collection: Any) -> SpikeInput:
    items = collection.items() if hasattr(collection, "items") else enumerate(collection)
    channels = []
    trains = []
    label_by_has_unit = {}
    for key, times in items:
        label = format_label(key)
        seconds = convert_to_seconds(times)
        train = np.asarray(times) if seconds is None else seconds
        if train.ndim != 1 or train.dtype.kind not in "iuf":
            raise ValueError(
                f"the spike times of {label!r} must be a 1-D array of numbers, "
                f"but have the shape {train.shape} and the type {train.dtype}"
            )
        if len(train) > 0:
            label_by_has_unit[seconds is not None] = label
        channels.append(Channel(label))
        trains.append(np.ascontiguousarray(train, np.float64))
    if len(label_by_has_unit) > 1:
        raise ValueError(
            f"the spike times of {label_by_has_unit[True]!r} have a unit, "
            f"but those of {label_by_has_unit[False]!r} have none"
        )
    time_unit = "s" if True in label_by_has_unit else None
    return SpikeInput([SpikeTrial(trains)], time_unit, Metadata(channels))
