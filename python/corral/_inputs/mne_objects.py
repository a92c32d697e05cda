"""MNE's Raw, Epochs and Evoked."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .description import Channel, Event, Metadata, Segment, SignalInput, set_positions
from .detection import has_base
from .samples import ChunkedSamples, Samples, convert_to_array

SCALP_TYPES = ("eeg", "csd", "mag", "grad")
INTRACRANIAL_TYPES = ("ecog", "seeg", "dbs")
# Besides those, MNE counts the types of fNIRS as data.
FNIRS_TYPE_PREFIXES = ("hbo", "hbr", "fnirs")
# The gain and the unit for each FIFF unit code. Those for magnetic fields are the ones that MNE displays.
CALIBRATIONS = {
    6: (1e6, "uM"),
    107: (1.0, "V"),
    112: (1e15, "fT"),
    117: (1e3, "mV/m^2"),
    201: (1e13, "fT/cm"),
}
# The annotations as which MNE reads a discontinuity in an EEGLAB or a BrainVision file.
DISCONTINUITY_LABELS = ("boundary", "New Segment/")
MILLIMETRES_PER_METRE = 1000


def convert_raw(raw: Any, finds_triggers: bool) -> SignalInput:
    """Times are those of `raw.annotations`: the first sample is at `raw.first_time`."""
    frame_count = int(raw.n_times)
    samples: Samples
    if raw.preload:
        # `get_data` would copy the samples.
        samples = [convert_to_array(raw._data.T)]
    else:

        def read_frames(_segment_index: int, start: int, end: int) -> Any:
            return raw.get_data(start=start, stop=end, verbose="warning").T

        samples = ChunkedSamples(read_frames, [frame_count], len(raw.ch_names), raw._dtype)
    metadata = _describe_info(raw.info)
    metadata.segments = [Segment(frame_count, float(raw.first_time))]
    metadata.events = _convert_annotations(raw)
    if finds_triggers and "stim" in raw:
        metadata.events += _find_triggers(raw)
    return SignalInput(samples, metadata)


def convert_epochs(epochs: Any) -> SignalInput:
    """Each epoch is a segment. The clock runs on from one to the next, since epochs may overlap."""
    if not epochs.preload:
        # The copy shares the Raw.
        epochs = epochs.copy().drop_bad(verbose="warning")
    epoch_count = len(epochs.events)
    if epoch_count == 0:
        raise ValueError("the Epochs object has no epochs; its drop_log says why")
    epoch_length = len(epochs.times)

    def read_frames(epoch_index: int, start: int, end: int) -> Any:
        return epochs.get_data(item=[epoch_index], verbose="warning")[0, :, start:end].T

    samples: Samples
    if epochs.preload:
        samples = [convert_to_array(epoch.T) for epoch in epochs.get_data(copy=False)]
    else:
        dtype = read_frames(0, 0, 1).dtype
        lengths = [epoch_length] * epoch_count
        samples = ChunkedSamples(read_frames, lengths, len(epochs.ch_names), dtype, epoch_length)

    metadata = _describe_info(epochs.info)
    rate = float(epochs.info["sfreq"])
    event_frame = round(-float(epochs.times[0]) * rate)
    name_by_code = {code: name for name, code in epochs.event_id.items()}
    for index, code in enumerate(epochs.events[:, 2]):
        first_frame = index * epoch_length
        label = name_by_code.get(code, str(code))
        metadata.segments.append(Segment(epoch_length, first_frame / rate))
        metadata.events.append(Event((first_frame + event_frame) / rate, 0.0, label, is_invalid=False))
    return SignalInput(samples, metadata)


def set_default_trials(epochs: Any, options: dict[str, Any]) -> None:
    """Make each epoch a trial of its condition, unless `options` may place the windows otherwise."""
    if not options.keys() & {"config", "ranges", "rate"}:
        options.setdefault("events", "*")
        rate = float(epochs.info["sfreq"])
        start_frame = round(float(epochs.times[0]) * rate)
        options.setdefault("event_span", f"{start_frame / rate}s,{(start_frame + len(epochs.times)) / rate}s")


def replace_event_codes(epochs: Any, events: Any) -> Any:
    """Replace each trigger code in `events` with its name in `event_id`, which is the event's label."""
    if isinstance(events, Mapping):
        return {condition: replace_event_codes(epochs, code) for condition, code in events.items()}
    if isinstance(events, list | tuple | set | range):
        return [replace_event_codes(epochs, code) for code in events]
    if isinstance(events, int | np.integer):
        return next((name for name, code in epochs.event_id.items() if code == events), events)
    return events


def get_annotation_onsets(annotations: Any, recording: Any) -> Any:
    """Return the onsets on the clock of `recording`. For a Raw, they are those that `set_annotations` gives."""
    if not has_base(recording, "mne", "BaseRaw"):
        return annotations.onset
    measurement_date = recording.info["meas_date"]
    if annotations.orig_time is not None and measurement_date is not None:
        return annotations.onset + (annotations.orig_time - measurement_date).total_seconds()
    # Without a measurement date, the Raw's own annotations have no `orig_time` either, but are on its clock.
    own_onsets = set(zip(recording.annotations.onset, recording.annotations.description, strict=True))
    is_subset = own_onsets.issuperset(zip(annotations.onset, annotations.description, strict=True))
    if annotations.orig_time is not None or (measurement_date is None and is_subset):
        return annotations.onset
    return annotations.onset + recording.first_time


def convert_evoked(evoked: Any) -> SignalInput:
    metadata = _describe_info(evoked.info)
    metadata.segments = [Segment(len(evoked.times), float(evoked.times[0]))]
    return SignalInput([convert_to_array(evoked.data.T)], metadata)


def _describe_info(info: Any) -> Metadata:
    bad_labels = set(info["bads"])
    channel_types = info.get_channel_types()
    channels = []
    for entry, channel_type in zip(info["chs"], channel_types, strict=True):
        label = str(entry["ch_name"])
        gain, unit = CALIBRATIONS.get(int(entry["unit"]), (1.0, ""))
        is_data = channel_type.startswith((*SCALP_TYPES, *INTRACRANIAL_TYPES, *FNIRS_TYPE_PREFIXES))
        stated_type = channel_type if is_data or channel_type == "ref_meg" else "misc"
        channels.append(Channel(label, stated_type, label in bad_labels, gain=gain, unit=unit))
    set_positions(channels, _project_sensors(info, channel_types))
    return Metadata(channels, float(info["sfreq"]))


def _project_sensors(info: Any, channel_types: list[str]) -> Any:
    """Return x and y as seen from above, with the nose up. They are NaN if a sensor has no location.

    Intracranial contacts are in millimetres. Other sensors are projected as in the built-in 10-20 layout:
    the distance from the origin is the angle from the vertex, in right angles.
    """
    points = np.array([entry["loc"][:3] for entry in info["chs"]], np.float64)
    points[~points.any(axis=1)] = np.nan
    if info["dev_head_t"] is not None:
        matrix = info["dev_head_t"]["trans"]
        is_meg = np.isin(channel_types, ("mag", "grad", "ref_meg"))
        points[is_meg] = points[is_meg] @ matrix[:3, :3].T + matrix[:3, 3]
    x, y, z = points.T
    radius = np.arctan2(np.hypot(x, y), z) / (np.pi / 2)
    azimuth = np.arctan2(y, x)
    projected = np.column_stack([radius * np.cos(azimuth), radius * np.sin(azimuth)])
    is_intracranial = np.isin(channel_types, INTRACRANIAL_TYPES)
    projected[is_intracranial] = points[is_intracranial, :2] * MILLIMETRES_PER_METRE
    return projected


def _convert_annotations(raw: Any) -> list[Event]:
    annotations = raw.annotations
    rate = float(raw.info["sfreq"])

    def round_to_sample(seconds: float) -> float:
        return float((raw.first_samp + round((seconds - raw.first_time) * rate)) / rate)

    events = []
    fields = (annotations.onset.tolist(), annotations.duration.tolist(), annotations.description.tolist())
    for onset, duration, label in zip(*fields, strict=True):
        if label in DISCONTINUITY_LABELS:
            # The duration of a boundary is that of the removed data.
            events.append(Event(onset, 0.0, label, is_invalid=True))
        elif label.upper().startswith("BAD") or label == "EDGE boundary":
            # These are the samples that MNE's `reject_by_annotation` omits.
            start = round_to_sample(onset)
            events.append(Event(start, round_to_sample(onset + duration) - start, label, is_invalid=True))
        else:
            events.append(Event(onset, duration, label, is_invalid=False))
    return events


def _find_triggers(raw: Any) -> list[Event]:
    import mne

    triggers = mne.find_events(raw, shortest_event=1, verbose="error")
    rate = float(raw.info["sfreq"])
    return [Event(sample / rate, 0.0, str(code)) for sample, _, code in triggers.tolist()]
