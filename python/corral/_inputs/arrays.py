"""Matrices without metadata: NumPy arrays, quantities, and the lazy arrays of h5py, Zarr and Dask."""

from typing import Any

import numpy as np

from .description import ArrayInput, Channel, Metadata, Segment, SignalInput, format_label
from .samples import ChunkedSamples, Samples, convert_to_array
from .units import get_calibration, get_magnitude, is_quantity


def convert_array(recording: Any, options: dict[str, Any]) -> ArrayInput | SignalInput:
    if is_quantity(recording) and recording.ndim == 2:
        return _describe_matrix(get_magnitude(recording), options, *get_calibration(recording))
    if _is_lazy_array(recording) and len(recording.shape) == 2:
        return _describe_matrix(recording, options, 1.0, "")
    if isinstance(recording, list | tuple) and any(map(_is_recording_object, recording[:1])):
        raise ValueError(
            f"corral cannot read a list of {type(recording[0]).__name__}\n"
            "  help: concatenate them with their library, or make one call for each"
        )
    samples = convert_to_array(recording)
    if samples.ndim == 0 and samples.dtype == object:
        raise ValueError(
            f"corral cannot read a recording of type {type(recording).__name__}\n  help: give a path, a 2-D "
            "array, a DataFrame, a dict of spike times, or an object of MNE, SpikeInterface, neo, nibabel "
            "or xarray"
        )
    # The tables of other libraries, such as Polars, name their columns too.
    has_headings = hasattr(recording, "columns") and not options.get("time_axis")
    return ArrayInput(samples, list(map(format_label, recording.columns)) if has_headings else None)


def pop_time_axis(options: dict[str, Any], shape: tuple[int, ...]) -> int:
    """Remove `time_axis` from `options`. It defaults to 0, unless a matrix has more columns than rows."""
    time_axis = options.pop("time_axis", None)
    if time_axis is None and (len(shape) != 2 or shape[1] > shape[0]):
        raise ValueError(
            f"the recording has the shape {shape}, so it is unclear which axis is time\n"
            "  help: give time_axis=1 if each row is a channel, or time_axis=0 if each row is a sample"
        )
    if time_axis not in (None, *range(len(shape))):
        raise ValueError(f"time_axis is {time_axis!r}, but the recording has {len(shape)} axes")
    return int(time_axis or 0)


def _is_recording_object(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in ("mne", "nibabel", "spikeinterface")


def _is_lazy_array(value: object) -> bool:
    return all(hasattr(value, name) for name in ("chunks", "dtype", "shape"))


def _describe_matrix(matrix: Any, options: dict[str, Any], gain: float, unit: str) -> SignalInput:
    shape = tuple(matrix.shape)
    time_axis = pop_time_axis(options, shape)
    frame_count = int(shape[time_axis])
    channel_count = int(shape[1 - time_axis])

    def read_frames(_segment_index: int, start: int, end: int) -> Any:
        return np.asanyarray(matrix[:, start:end]).T if time_axis else np.asanyarray(matrix[start:end])

    samples: Samples
    if _is_lazy_array(matrix):
        chunk_shape = getattr(matrix, "chunksize", matrix.chunks) or (1, 1)
        samples = ChunkedSamples(
            read_frames, [frame_count], channel_count, matrix.dtype, chunk_shape[time_axis]
        )
    else:
        samples = [convert_to_array(read_frames(0, 0, frame_count))]
    channels = [Channel(str(index), gain=gain, unit=unit) for index in range(channel_count)]
    return SignalInput(samples, Metadata(channels, segments=[Segment(frame_count)]))
