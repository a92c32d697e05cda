"""xarray's DataArray and Dataset, in memory or lazy."""

import itertools
import math
from typing import Any

import numpy as np

from .arrays import pop_time_axis
from .description import (
    Channel,
    Metadata,
    Segment,
    SignalInput,
    TimeCoordinate,
    format_label,
    format_properties,
    set_named_positions,
)
from .detection import has_base
from .samples import ChunkedSamples, Samples, convert_to_array
from .units import convert_quantity, convert_to_seconds, get_calibration, get_magnitude, is_quantity

TIME_NAMES = ("time", "times", "timestamp", "timestamps", "t")
FRAME_NAMES = ("sample", "samples", "frame", "frames")
TRIAL_NAMES = ("trial", "trials", "epoch", "epochs", "sweep", "segment", "repetition", "run")
RATE_ATTRIBUTES = ("rate", "fs", "sampling_rate", "sample_rate", "sampling_frequency", "sfreq")


def convert_xarray(array: Any, options: dict[str, Any]) -> SignalInput:
    """One dimension is time, and one may be trials. Each combination of the others is a channel."""
    if has_base(array, "xarray", "Dataset"):
        array = _select_variable(array, options.pop("stream", None))
    time_dimension = _find_time_dimension(array, options)
    others = [dimension for dimension in array.dims if dimension != time_dimension]
    trial_dimensions = [name for name in others if _has_name(name, TRIAL_NAMES) and len(others) > 1][:1]
    channel_dimensions = [name for name in others if name not in trial_dimensions]
    array = array.transpose(*trial_dimensions, time_dimension, *channel_dimensions)
    trial_count = math.prod(array.sizes[name] for name in trial_dimensions)
    frame_count = array.sizes[time_dimension]

    metadata = _describe_channels(array, channel_dimensions)
    metadata.sample_rate = _find_sample_rate(array, time_dimension)
    metadata.segments = [Segment(frame_count) for _ in range(trial_count)]
    channel_count = len(metadata.channels)
    variable = array.variable

    def read_frames(trial_index: int, start: int, end: int) -> Any:
        trial_indices = [trial_index] * len(trial_dimensions)
        frames = variable[(*trial_indices, slice(start, end))].data
        return get_magnitude(frames).reshape(end - start, channel_count)

    samples: Samples
    if variable._in_memory:
        samples = [convert_to_array(read_frames(index, 0, frame_count)) for index in range(trial_count)]
    else:
        chunk_frames = max(variable.chunksizes.get(time_dimension, [1]))
        lengths = [frame_count] * trial_count
        samples = ChunkedSamples(read_frames, lengths, channel_count, array.dtype, chunk_frames)
    return SignalInput(samples, metadata, _convert_time_coordinate(array, time_dimension, trial_count))


def _has_name(name: object, names: tuple[str, ...]) -> bool:
    return str(name).lower() in names


def _select_variable(dataset: Any, stream: str | None) -> Any:
    """Without `stream`, selects the only matrix, or else combines vectors that have one dimension."""
    names = [str(name) for name in dataset.data_vars]
    matrix_names = [name for name, variable in dataset.data_vars.items() if variable.ndim > 1]
    if stream in dataset.data_vars or (stream is None and len(matrix_names) == 1):
        array = dataset[stream or matrix_names[0]].copy(deep=False)
        array.attrs = dataset.attrs | array.attrs
        return array
    if stream is None and not matrix_names and len({variable.dims for variable in dataset.values()}) == 1:
        units = [str(variable.attrs.get("units", "")) for variable in dataset.values()]
        return dataset.to_dataarray("channel").assign_coords(units=("channel", units))
    problem = "does not have exactly one recording" if stream is None else f"has no variable {stream!r}"
    raise ValueError(f"the Dataset {problem}\n  help: give one of {names} as stream")


def _find_time_coordinate(array: Any, dimension: object) -> Any:
    coordinates = [coordinate for coordinate in array.coords.values() if coordinate.dims == (dimension,)]
    named = [coordinate for coordinate in coordinates if _has_name(coordinate.name, TIME_NAMES)]
    temporal = [coordinate for coordinate in coordinates if coordinate.dtype.kind in "mM"]
    return next(iter(named + temporal), None)


def _find_time_dimension(array: Any, options: dict[str, Any]) -> Any:
    if "time_axis" not in options:
        for names in (TIME_NAMES, FRAME_NAMES):
            for dimension in array.dims:
                if _has_name(dimension, names):
                    return dimension
        timed = [dimension for dimension in array.dims if _find_time_coordinate(array, dimension) is not None]
        if len(timed) == 1:
            return timed[0]
    return array.dims[pop_time_axis(options, array.shape)]


def _find_sample_rate(array: Any, time_dimension: object) -> float | None:
    coordinate = _find_time_coordinate(array, time_dimension)
    attributes = array.attrs if coordinate is None else coordinate.attrs | array.attrs
    for name in RATE_ATTRIBUTES:
        rate = attributes.get(name)
        if is_quantity(rate):
            return float(convert_quantity(rate, "Hz"))
        if isinstance(rate, int | float | np.number):
            return float(rate)
    return None


def _convert_time_coordinate(array: Any, dimension: object, trial_count: int) -> TimeCoordinate | None:
    coordinate = _find_time_coordinate(array, dimension)
    if coordinate is None:
        return None
    seconds = convert_to_seconds(coordinate.data)
    if seconds is not None:
        return TimeCoordinate(np.tile(seconds, trial_count), "s")
    if coordinate.dtype.kind not in "iuf":
        raise ValueError(
            f"the coordinate {coordinate.name!r} has the type {coordinate.dtype}\n"
            "  help: convert it to numbers, timedelta64 or datetime64"
        )
    times = np.asarray(coordinate.data, np.float64)
    return TimeCoordinate(np.tile(times, trial_count), _get_unit(coordinate))


def _get_unit(array: Any) -> str:
    return str(array.attrs.get("units", array.attrs.get("unit", "")))


def _describe_channels(array: Any, dimensions: list[Any]) -> Metadata:
    """The coordinates along `dimensions` are the labels, the positions, the units and other properties."""
    has_quantity = array.variable._in_memory and is_quantity(array.data)
    gain, unit = get_calibration(array.data) if has_quantity else (1.0, _get_unit(array))
    # A dimension without a coordinate gives its indices.
    names = [map(format_label, array[dimension].values.tolist()) for dimension in dimensions]
    channels = [Channel(",".join(parts), gain=gain, unit=unit) for parts in itertools.product(*names)]
    sizes = {dimension: array.sizes[dimension] for dimension in dimensions}
    coordinates = {
        str(name): coordinate.variable.to_base_variable().set_dims(sizes).values.ravel()
        for name, coordinate in array.coords.items()
        if coordinate.dims and set(coordinate.dims) <= set(dimensions)
    }
    set_named_positions(channels, coordinates)
    properties = format_properties(coordinates)
    for channel, channel_unit in zip(channels, properties.get("units", []), strict=False):
        channel.unit = channel_unit
    return Metadata(channels, properties=properties)
