"""neo's signals and spike trains, their lazy proxies, and the segments and blocks that hold them."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .description import (
    Channel,
    Event,
    Metadata,
    Segment,
    SignalInput,
    SpikeInput,
    SpikeTrial,
    format_label,
    format_properties,
    set_named_positions,
)
from .detection import has_base, requests_spike_times
from .samples import ChunkedSamples, Samples, convert_to_array
from .units import convert_quantity, get_calibration

SIGNAL_CLASSES = ("AnalogSignal", "AnalogSignalProxy", "IrregularlySampledSignal")
TRAIN_CLASSES = ("SpikeTrain", "SpikeTrainProxy")
EVENT_CLASSES = ("Event", "Epoch", "EventProxy", "EpochProxy")
# The value of `stream` that selects the spike trains of a segment.
TRAINS_STREAM = "spiketrains"


@dataclass
class Trial:
    """The selected signals or spike trains of one segment, and its events."""

    objects: list[Any]
    events: list[Event]


def is_neo_object(value: Any) -> bool:
    """Return whether `value`, or each item of that collection, is data or a container of neo."""
    classes = (*SIGNAL_CLASSES, *TRAIN_CLASSES, "Segment", "Block")
    if not _is_collection(value):
        return has_base(value, "neo", *classes)
    items = value.values() if isinstance(value, Mapping) else value
    return len(items) > 0 and all(has_base(item, "neo", *classes) for item in items)


def convert_neo(value: Any, options: dict[str, Any]) -> SignalInput | SpikeInput:
    trials = _list_trials(value, options)
    objects = [item for trial in trials for item in trial.objects]
    if all(has_base(item, "neo", *TRAIN_CLASSES) for item in objects):
        spikes = _describe_trains(trials)
        if isinstance(value, Mapping):
            spikes.metadata.channels = [Channel(format_label(key)) for key in value]
        return spikes
    if all(has_base(item, "neo", *SIGNAL_CLASSES) for item in objects):
        return _describe_signals(trials)
    raise ValueError("a list of neo objects must have only signals, only spike trains or only segments")


def convert_events(source: Any) -> list[Event]:
    """Convert an Event or an Epoch. Items without labels have the name of `source`."""
    source = _load_object(source)
    onsets = convert_quantity(source.times, "s")
    durations = convert_quantity(source.durations, "s") if hasattr(source, "durations") else 0 * onsets
    labels = source.labels if len(source.labels) == len(onsets) else [source.name or ""] * len(onsets)
    fields = zip(onsets.tolist(), durations.tolist(), map(format_label, labels), strict=True)
    return [Event(*values) for values in fields]


def _is_collection(value: Any) -> bool:
    return isinstance(value, list | tuple | Mapping) or has_base(value, "neo", "ObjectList")


def _load_object(value: Any) -> Any:
    return value.load() if _is_proxy(value) else value


def _is_proxy(value: Any) -> bool:
    return has_base(value, "neo", "BaseProxy")


def _get_seconds(time: Any) -> float:
    return float(convert_quantity(time, "s"))


def _list_trials(value: Any, options: dict[str, Any]) -> list[Trial]:
    if isinstance(value, Mapping):
        value = value.values()
    elif not _is_collection(value):
        value = [value]
    items = []
    for item in value:
        items += list(item.segments) if has_base(item, "neo", "Block") else [item]
    if not items:
        raise ValueError("the neo Block has no segments")
    if not all(has_base(item, "neo", "Segment") for item in items):
        return [Trial(items, _list_events(getattr(items[0], "segment", None)))]
    stream = options.pop("stream", TRAINS_STREAM if requests_spike_times(options) else None)
    return [Trial(_select_objects(segment, stream), _list_events(segment)) for segment in items]


def _list_events(segment: Any) -> list[Event]:
    sources = [] if segment is None else [*segment.events, *segment.epochs]
    return [event for source in sources for event in convert_events(source)]


def _select_objects(segment: Any, stream: str | None) -> list[Any]:
    """Without `stream`, selects all signals if they have one clock, or else the only spike trains."""
    signals = [*segment.analogsignals, *segment.irregularlysampledsignals]
    names = [str(signal.name or index) for index, signal in enumerate(signals)]
    streams: dict[str, list[Any]] = {}
    for name, signal in zip(names, signals, strict=True):
        streams.setdefault(name, []).append(signal)
    if len(segment.spiketrains) > 0:
        streams[TRAINS_STREAM] = list(segment.spiketrains)
    if stream in streams:
        return streams[stream]
    if stream is None and signals and _have_same_clock(signals):
        return signals
    if stream is None and list(streams) == [TRAINS_STREAM]:
        return streams[TRAINS_STREAM]
    if not streams:
        raise ValueError("the neo Segment has no signals and no spike trains")
    problem = "has signals with different clocks" if stream is None else f"has no stream {stream!r}"
    raise ValueError(f"the neo Segment {problem}\n  help: give one of {list(streams)} as stream")


def _have_same_clock(signals: list[Any]) -> bool:
    if len(signals) > 1 and any(map(_is_irregular, signals)):
        return False
    clocks = {(signal.shape[0], _get_seconds(signal.t_start), _get_rate(signal)) for signal in signals}
    return len(clocks) == 1


def _is_irregular(signal: Any) -> bool:
    return has_base(signal, "neo", "IrregularlySampledSignal")


def _get_rate(signal: Any) -> float | None:
    return None if _is_irregular(signal) else float(convert_quantity(signal.sampling_rate, "Hz"))


def _join_events(
    trials: list[Trial], intervals: list[tuple[float, float]]
) -> tuple[list[Event], list[float]]:
    """Return all events, and the seconds that were added to the clock of each trial.

    If trials with events overlap in time, each is moved to the end of the previous one. Otherwise an
    event would belong to several.
    """
    shifts = [0.0] * len(trials)
    consecutive_intervals = list(itertools.pairwise(intervals))
    overlaps = any(start < previous_end for (_, previous_end), (start, _) in consecutive_intervals)
    if overlaps and any(trial.events for trial in trials):
        for index, ((_, previous_end), (start, _)) in enumerate(consecutive_intervals):
            shifts[index + 1] = shifts[index] + previous_end - start
    events = [
        Event(event.onset_seconds + shift, event.duration_seconds, event.label)
        for trial, shift in zip(trials, shifts, strict=True)
        for event in trial.events
    ]
    return events, shifts


def _describe_trains(trials: list[Trial]) -> SpikeInput:
    """Each trial is observed while all of its trains are."""
    labels = _list_train_labels(trials[0].objects)
    intervals = []
    for index, trial in enumerate(trials):
        if len(trial.objects) != len(labels):
            raise ValueError(
                f"segment {index} has {len(trial.objects)} trains, and segment 0 has {len(labels)}"
            )
        trial_labels = _list_train_labels(trial.objects)
        if set(trial_labels) == set(labels):
            trial.objects = [trial.objects[trial_labels.index(label)] for label in labels]
        start = max(_get_seconds(train.t_start) for train in trial.objects)
        intervals.append((start, min(_get_seconds(train.t_stop) for train in trial.objects)))
    events, shifts = _join_events(trials, intervals)
    spike_trials = []
    for trial, (start, end), shift in zip(trials, intervals, shifts, strict=True):
        trains = [convert_quantity(_load_object(train), "s") + shift for train in trial.objects]
        spike_trials.append(SpikeTrial(trains, (start + shift, end + shift)))
    return SpikeInput(spike_trials, "s", Metadata([Channel(label) for label in labels], events=events))


def _list_train_labels(trains: list[Any]) -> list[str]:
    """Return the names, or else the identifiers, if they are distinct. Otherwise return the indices."""
    candidates = [[train.name for train in trains]]
    candidates += [
        [train.annotations.get(key) for train in trains] for key in ("id", "unit_id", "channel_id")
    ]
    for values in candidates:
        labels = [format_label(value) for value in values if value is not None]
        if len(set(labels)) == len(trains):
            return labels
    return [str(index) for index in range(len(trains))]


def _describe_signals(trials: list[Trial]) -> SignalInput:
    """The signals of a trial are side by side, and the trials are consecutive segments."""
    readers = [[SignalReader(signal) for signal in trial.objects] for trial in trials]
    metadata = _describe_channels(readers[0])
    intervals = []
    for index, trial in enumerate(trials):
        signal = trial.objects[0]
        if not _have_same_clock(trial.objects):
            raise ValueError(
                "the neo signals differ in their rate, start or length, so they are not one recording"
            )
        trial_metadata = _describe_channels(readers[index])
        if (trial_metadata.channels, trial_metadata.sample_rate) != (metadata.channels, metadata.sample_rate):
            raise ValueError(
                f"segment {index} differs from segment 0 in its channels, their units or its rate"
            )
        intervals.append((_get_seconds(signal.t_start), _get_seconds(signal.t_stop)))
    metadata.events, shifts = _join_events(trials, intervals)
    lengths = [int(trial.objects[0].shape[0]) for trial in trials]
    for trial, length, (start, _), shift in zip(trials, lengths, intervals, shifts, strict=True):
        segment = Segment(length, start + shift)
        if _is_irregular(trial.objects[0]):
            segment.timestamps = [convert_quantity(trial.objects[0].times, "s")[:, None] + shift]
        if length > 0:
            metadata.segments.append(segment)

    def read_frames(trial_index: int, start: int, end: int) -> Any:
        parts = [reader.read_frames(start, end) for reader in readers[trial_index]]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    dtypes = {reader.dtype for trial_readers in readers for reader in trial_readers}
    samples: Samples
    if len(dtypes) == 1 and all(
        len(trial.objects) == 1 and not _is_proxy(trial.objects[0]) for trial in trials
    ):
        samples = [
            convert_to_array(read_frames(index, 0, length)) for index, length in enumerate(lengths) if length
        ]
    else:
        samples = ChunkedSamples(read_frames, lengths, len(metadata.channels), np.result_type(*dtypes))
    return SignalInput(samples, metadata)


class SignalReader:
    """Reads the magnitudes of a signal or a proxy. A proxy gives its stored integers if neo allows that."""

    def __init__(self, signal: Any) -> None:
        self.signal = signal
        self._magnitude_mode = "raw"
        first_frame = signal
        if _is_proxy(signal):
            try:
                first_frame = self._load_frames(0, 1)
            except ValueError:
                # The channels have different gains, or an offset.
                self._magnitude_mode = "rescaled"
                first_frame = self._load_frames(0, 1)
        self.dtype = first_frame.dtype
        self.gain, self.unit = get_calibration(first_frame)

    def read_frames(self, start: int, end: int) -> Any:
        if _is_proxy(self.signal):
            return self._load_frames(start, end).magnitude
        return self.signal.magnitude[start:end]

    def _load_frames(self, start: int, end: int) -> Any:
        """neo rounds the times to the nearest frames."""
        times = [self.signal.t_start + frame / self.signal.sampling_rate for frame in (start, end)]
        return self.signal.load(time_slice=times, strict_slicing=False, magnitude_mode=self._magnitude_mode)


def _describe_channels(readers: list[SignalReader]) -> Metadata:
    metadata = Metadata([], _get_rate(readers[0].signal))
    channel_count = sum(reader.signal.shape[1] for reader in readers)
    for reader in readers:
        signal = reader.signal
        columns = range(len(metadata.channels), len(metadata.channels) + signal.shape[1])
        properties = format_properties(signal.array_annotations)
        labels = properties.get("channel_names") or properties.get("channel_ids")
        if not labels:
            labels = [signal.name] if signal.name and len(columns) == 1 else list(map(str, columns))
        channels = [Channel(label, gain=reader.gain, unit=reader.unit) for label in labels]
        set_named_positions(channels, signal.array_annotations)
        metadata.channels += channels
        for name, cells in properties.items():
            metadata.properties.setdefault(name, [""] * channel_count)[columns.start : columns.stop] = cells
    return metadata
