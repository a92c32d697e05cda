"""SpikeInterface's recordings, sortings and sorting analyzers."""

import math
from typing import Any

import numpy as np

from .description import (
    Channel,
    Metadata,
    Segment,
    SignalInput,
    SpikeInput,
    SpikeTrial,
    format_label,
    format_properties,
    set_positions,
)
from .detection import has_base
from .samples import ChunkedSamples, Samples, convert_to_array

# The properties of the gain and the offset, in order of precedence, and their unit if it is fixed.
CALIBRATION_PROPERTIES = (
    ("gain_to_uV", "offset_to_uV", "uV"),
    ("gain_to_physical_unit", "offset_to_physical_unit", None),
)
# The properties in which phy's reader and curation store a unit's quality.
QUALITY_PROPERTIES = ("quality", "group")


def convert_recording(recording: Any) -> SignalInput:
    """The samples are the stored ones. Each channel's gain and offset convert them."""
    rate = float(recording.sampling_frequency)
    all_segments = _list_segments(recording)
    lengths = [segment.frame_count for segment in all_segments]

    def read_frames(segment_index: int, start: int, end: int) -> Any:
        return recording.get_traces(segment_index=segment_index, start_frame=start, end_frame=end)

    samples: Samples
    if has_base(recording, "spikeinterface", "NumpyRecording", "SharedMemoryRecording"):
        samples = [
            convert_to_array(read_frames(index, 0, length)) for index, length in enumerate(lengths) if length
        ]
    else:
        # Filters add margins to each chunk, which SpikeInterface chooses for chunks of a second.
        channel_count = recording.get_num_channels()
        samples = ChunkedSamples(read_frames, lengths, channel_count, recording.get_dtype(), math.ceil(rate))

    properties = {name: recording.get_property(name) for name in recording.get_property_keys()}
    channels = [Channel(format_label(identifier)) for identifier in recording.channel_ids]
    _set_calibrations(channels, properties)
    if recording.has_channel_location():
        set_positions(channels, _get_channel_locations(recording))
    segments = [segment for segment in all_segments if segment.frame_count]
    return SignalInput(samples, Metadata(channels, rate, segments, properties=format_properties(properties)))


def convert_sorting(sorting: Any) -> SpikeInput:
    """The observed span is that of the registered recording, if there is one."""
    if not sorting.has_recording():
        return _describe_sorting(sorting, [])
    segments = _list_segments(sorting._recording)
    for index, segment in enumerate(segments):
        # `shift_times` moves only the sorting.
        segment.start_seconds = float(sorting.get_start_time(index)) or segment.start_seconds
    return _describe_sorting(sorting, segments)


def convert_analyzer(analyzer: Any) -> SpikeInput:
    """The positions are those of the extension `unit_locations`, if it has been computed."""
    sorting = analyzer.sorting
    if analyzer.has_recording():
        segments = _list_segments(analyzer.recording)
    else:
        segments = [
            Segment(int(analyzer.get_num_samples(index))) for index in range(sorting.get_num_segments())
        ]
    spikes = _describe_sorting(sorting, segments)
    if analyzer.has_extension("unit_locations"):
        set_positions(spikes.metadata.channels, analyzer.get_extension("unit_locations").get_data())
    return spikes


def _get_channel_locations(recording: Any) -> Any:
    """Versions before 0.105 have the property. `get_channel_locations` takes quadratic time."""
    if "location" in recording.get_property_keys():
        return recording.get_channel_locations()
    return recording.get_probegroup().get_global_contact_positions()


def _list_segments(recording: Any) -> list[Segment]:
    segments = []
    for index in range(recording.get_num_segments()):
        timing = recording.get_time_info(index)
        start_seconds = None if timing["t_start"] is None else float(timing["t_start"])
        segment = Segment(int(recording.get_num_samples(index)), start_seconds)
        if timing["time_vector"] is not None:
            segment.timestamps = _wrap_time_vector(timing["time_vector"], segment.frame_count)
        segments.append(segment)
    return segments


def _wrap_time_vector(times: Any, frame_count: int) -> Samples:
    """`times` may be a lazy array, of which only a few chunks are searched for gaps."""
    if isinstance(times, np.ndarray):
        return [np.asarray(times)[:, None]]
    return ChunkedSamples(lambda _, start, end: np.asarray(times[start:end])[:, None], [frame_count], 1, "f8")


def _set_calibrations(channels: list[Channel], properties: dict[str, Any]) -> None:
    for gain_name, offset_name, unit in CALIBRATION_PROPERTIES:
        if gain_name not in properties:
            continue
        offsets = properties.get(offset_name, [0] * len(channels))
        units = properties.get("physical_unit", [""] * len(channels))
        for index, channel in enumerate(channels):
            channel.gain = float(properties[gain_name][index])
            channel.offset = float(offsets[index])
            channel.unit = unit or str(units[index])
        return


def _describe_sorting(sorting: Any, segments: list[Segment]) -> SpikeInput:
    rate = float(sorting.sampling_frequency)
    channels = [Channel(format_label(identifier)) for identifier in sorting.unit_ids]
    for name in set(QUALITY_PROPERTIES).intersection(sorting.get_property_keys()):
        for channel, quality in zip(channels, sorting.get_property(name), strict=True):
            channel.is_bad |= str(quality).lower() == "noise"
    trials = []
    for index in range(sorting.get_num_segments()):
        # Without the recording's segments, only the sample indices can carry the start time.
        first_frame = 0 if segments else round(float(sorting.get_start_time(index)) * rate)
        trains = [sorting.get_unit_spike_train(identifier, index) for identifier in sorting.unit_ids]
        trials.append(SpikeTrial([np.asarray(train, np.float64) + first_frame for train in trains]))
    return SpikeInput(trials, "samples", Metadata(channels, rate, segments))
