"""Headerless files and vendors' binary formats, written from their published layouts."""

import json
import struct
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .common import (
    GAP_INDEX,
    GAP_SECONDS,
    SAMPLE_RATE,
    Array,
    Recording,
    make_labels,
    make_neo_reader,
    make_signed_gains,
    make_timestamps,
    read_neo_segments,
    register_writer,
)


def convert_to_offset_binary(samples: Array) -> Array:
    """Converts int16 to uint16 with zero at 32768."""
    return np.asarray(samples.view("u2") ^ 0x8000)


@register_writer
def write_headerless(path: Path, samples: Array) -> Recording:
    samples.tofile(path)
    return Recording(path, f"--dtype int16 --channels {samples.shape[1]}", sample_rate=None)


@register_writer
def write_npy_by_channel(path: Path, samples: Array) -> Recording:
    np.save(path, np.ascontiguousarray(samples.T))
    return Recording(path.with_suffix(".npy"), "--time-axis 1", sample_rate=None)


@register_writer
def write_file_a_channel(path: Path, samples: Array) -> Recording:
    """Writes a directory with one headerless file per channel."""
    path.mkdir()
    labels = make_labels(samples)
    for label, series in zip(labels, samples.T, strict=True):
        series.tofile(path / f"{label}.dat")
    (path / "README.txt").write_text("Not a channel")
    return Recording(path, "--dtype int16", sample_rate=None, labels=labels)


@register_writer
def write_mcs_raw(path: Path, samples: Array) -> Recording:
    path = path.with_suffix(".raw")
    header_lines = [
        "MC_DataTool binary conversion",
        "Version 2.6.15",
        'MC_REC file = "a.mcd"',
        f"Sample rate = {SAMPLE_RATE}",
        "ADC zero = 32768",
        "El = 0.1µV/AD",
        "Streams = " + ";".join(make_labels(samples, "El_")),
        "EOH",
        "",
    ]
    path.write_bytes("\r\n".join(header_lines).encode("cp1252") + convert_to_offset_binary(samples).tobytes())
    return Recording(
        path, gain=0.1, labels=make_labels(samples, ""), read_back=make_neo_reader("RawMCSRawIO", path)
    )


class EdfSignal(NamedTuple):
    label: str
    unit: str
    physical_min: float
    physical_max: float
    digital_min: int
    digital_max: int
    samples_per_record: int


def build_edf_header(
    format_name: str, signals: list[EdfSignal], record_count: int, record_seconds: float, has_gap: bool
) -> bytes:
    # (text, width in bytes)
    fields = [
        ("X X X Secret_Patient", 80),
        ("Startdate X X X X", 80),
        ("01.01.20", 8),
        ("00.00.00", 8),
        (str(256 * (1 + len(signals))), 8),
        (format_name + ("+D" if has_gap else "+C"), 44),
        (str(record_count), 8),
        (f"{record_seconds:g}", 8),
        (str(len(signals)), 4),
    ]
    # Each remaining field is stored for all signals in turn. Transducer, prefiltering and reserved are blank.
    fields += [(signal.label, 16) for signal in signals]
    fields += [("", 80)] * len(signals)
    fields += [(signal.unit, 8) for signal in signals]
    fields += [(f"{signal.physical_min:g}", 8) for signal in signals]
    fields += [(f"{signal.physical_max:g}", 8) for signal in signals]
    fields += [(str(signal.digital_min), 8) for signal in signals]
    fields += [(str(signal.digital_max), 8) for signal in signals]
    fields += [("", 80)] * len(signals)
    fields += [(str(signal.samples_per_record), 8) for signal in signals]
    fields += [("", 32)] * len(signals)
    version = b"\xffBIOSEMI" if format_name == "BDF" else b"0       "
    return version + "".join(text.ljust(width) for text, width in fields).encode()


def create_edf_file(path: Path, samples: Array, format_name: str, has_gap: bool) -> Recording:
    """`format_name` is "EDF" (16-bit) or "BDF" (24-bit). Adds a status and an annotation signal."""
    sample_bytes = 3 if format_name == "BDF" else 2
    record_length = GAP_INDEX if has_gap or len(samples) < 100_000 else 16 * GAP_INDEX
    record_count = len(samples) // record_length
    annotation_length = 12
    labels = make_labels(samples)
    gains = make_signed_gains(samples, 0.5)
    offset = 7
    signals = [
        EdfSignal(
            label, "uV", -20_000 * gain + offset, 20_000 * gain + offset, -20_000, 20_000, record_length
        )
        for label, gain in zip(labels, gains, strict=True)
    ]
    signals.append(EdfSignal("Status", "", -1, 1, -1, 1, record_length))
    signals.append(EdfSignal(f"{format_name} Annotations", "", -1, 1, -32768, 32767, annotation_length))

    timestamps = make_timestamps(samples, has_gap)
    path = path.with_suffix("." + format_name.lower())
    with open(path, "wb") as file:
        file.write(build_edf_header(format_name, signals, record_count, record_length / SAMPLE_RATE, has_gap))
        for start in range(0, record_count * record_length, record_length):
            block = np.ascontiguousarray(samples[start : start + record_length].T, "<i4")
            low_bytes = block.view("u1").reshape(-1, 4)[:, :sample_bytes]
            status_signal = bytes(record_length * sample_bytes)
            onset_annotation = f"+{timestamps[start] / SAMPLE_RATE:.4f}\x14\x14".encode()
            file.write(low_bytes.tobytes() + status_signal)
            file.write(onset_annotation.ljust(annotation_length * sample_bytes, b"\0"))
    return Recording(path, gain=gains, offset=offset, labels=labels, has_gap=has_gap)


def read_edf(path: Path, channel_count: int) -> Array:
    import pyedflib

    with pyedflib.EdfReader(str(path)) as reader:
        return np.stack([reader.readSignal(channel) for channel in range(channel_count)], axis=1)


@register_writer
def write_edf(path: Path, samples: Array) -> Recording:
    recording = create_edf_file(path, samples, "EDF", has_gap=False)
    recording.read_back = partial(read_edf, recording.path, samples.shape[1])
    return recording


@register_writer
def write_bdf(path: Path, samples: Array) -> Recording:
    return create_edf_file(path, samples, "BDF", has_gap=False)


@register_writer
def write_edf_with_gap(path: Path, samples: Array) -> Recording:
    return create_edf_file(path, samples, "EDF", has_gap=True)


def create_brainvision_headers(
    path: Path, samples: Array, orientation: str, binary_format: str, has_gap: bool
) -> Recording:
    """Writes the header file and the marker file. The caller writes the .eeg file."""
    labels = make_labels(samples)
    gains = make_signed_gains(samples, 0.25)
    header_lines = [
        "Brain Vision Data Exchange Header File Version 1.0",
        "[Common Infos]",
        "Codepage=UTF-8",
        f"DataFile={path.name}.eeg",
        f"MarkerFile={path.name}.vmrk",
        "DataFormat=BINARY",
        f"NumberOfChannels={samples.shape[1]}",
        f"SamplingInterval={1e6 / SAMPLE_RATE}",
        f"DataOrientation={orientation}",
        "[Binary Infos]",
        f"BinaryFormat={binary_format}",
        "[Channel Infos]",
    ]
    for channel, label in enumerate(labels):
        header_lines.append(f"Ch{channel + 1}={label},,{gains[channel]},µV")
    path.with_suffix(".vhdr").write_text("\n".join(header_lines) + "\n", "utf-8")

    markers = "Brain Vision\n[Marker Infos]\nMk1=New Segment,,1,1,0\n"
    if has_gap:
        markers += f"Mk2=New Segment,,{GAP_INDEX + 1},1,0\n"
    path.with_suffix(".vmrk").write_text(markers)
    return Recording(path.with_suffix(".vhdr"), gain=gains, labels=labels, has_gap=has_gap)


@register_writer
def write_brainvision(path: Path, samples: Array) -> Recording:
    samples.tofile(path.with_suffix(".eeg"))
    recording = create_brainvision_headers(path, samples, "MULTIPLEXED", "INT_16", has_gap=False)
    recording.read_back = make_neo_reader("BrainVisionRawIO", recording.path)
    return recording


@register_writer
def write_brainvision_floats_with_gap(path: Path, samples: Array) -> Recording:
    samples.T.astype("<f4").tofile(path.with_suffix(".eeg"))
    return create_brainvision_headers(path, samples, "VECTORIZED", "IEEE_FLOAT_32", has_gap=True)


def build_nsx_header(samples: Array, magic: bytes, ticks_per_second: int) -> bytes:
    """Returns a Blackrock NSx header for a sample rate of 10 kHz."""
    channel_count = samples.shape[1]
    version = (3, 0) if magic == b"BRSMPGRP" else (2, 3)
    header_bytes = 314 + 66 * channel_count
    # In units of 1/30,000 s.
    sample_period = 3
    time_origin = (2020, 1, 1, 1, 0, 0, 0, 0)
    header = struct.pack("<8sBBI16s256s", magic, *version, header_bytes, b"raw", b"")
    header += struct.pack("<II8HI", sample_period, ticks_per_second, *time_origin, channel_count)
    digital_range = (-32764, 32764)
    analog_range = (-8191, 8191)
    for electrode_id, label in enumerate(make_labels(samples), 1):
        header += struct.pack("<2sH16sBB", b"CC", electrode_id, label.encode(), 1, 1)
        header += struct.pack("<4h16s20x", *digital_range, *analog_range, b"uV")
    return header


def read_nsx(path: Path) -> Array:
    import neo.rawio

    reader = neo.rawio.BlackrockRawIO(str(path.with_suffix("")), load_nev=False, gap_tolerance_ms=1)
    reader.parse_header()
    return read_neo_segments(reader, 2)


def describe_nsx_file(path: Path, samples: Array) -> Recording:
    return Recording(
        path,
        sample_rate=10_000,
        gain=0.25,
        labels=make_labels(samples),
        has_gap=True,
        read_back=partial(read_nsx, path),
    )


@register_writer
def write_nsx_with_gap(path: Path, samples: Array) -> Recording:
    """Writes version 2.3, with one packet per segment."""
    path = path.with_suffix(".ns4")
    second_timestamp = 3 * GAP_INDEX + 30_000 * GAP_SECONDS
    parts = [build_nsx_header(samples, b"NEURALCD", 30_000)]
    for timestamp, segment in ((0, samples[:GAP_INDEX]), (second_timestamp, samples[GAP_INDEX:])):
        parts.append(struct.pack("<BII", 1, timestamp, len(segment)) + segment.tobytes())
    path.write_bytes(b"".join(parts))
    return describe_nsx_file(path, samples)


@register_writer
def write_nsx_stamped_with_gap(path: Path, samples: Array) -> Recording:
    """Writes version 3.0, with one packet and one nanosecond timestamp per frame."""
    path = path.with_suffix(".ns4")
    fields = [
        ("marker", "u1"),
        ("timestamp", "<u8"),
        ("frame_count", "<u4"),
        ("samples", "<i2", samples.shape[1]),
    ]
    packets = np.ones(len(samples), fields)
    packets["timestamp"] = 1_600_000_000 * 10**9 + make_timestamps(samples, has_gap=True) * 100_000
    packets["samples"] = samples
    path.write_bytes(build_nsx_header(samples, b"BRSMPGRP", 10**9) + packets.tobytes())
    return describe_nsx_file(path, samples)


def encode_qstring(text: str) -> bytes:
    return struct.pack("<I", 2 * len(text)) + text.encode("utf-16-le")


def build_rhd_header(channel_count: int) -> bytes:
    """Returns an Intan RHD 3.0 header."""
    # Magic number, version, sample rate and zeroed filter settings.
    header = struct.pack("<Ihhf36x", 0xC6912702, 3, 0, SAMPLE_RATE)
    # Three notes, the temperature sensor count, the board mode and the reference channel.
    header += 3 * encode_qstring("") + struct.pack("<hh", 0, 0) + encode_qstring("")
    # One enabled signal group, which has only amplifier channels.
    header += struct.pack("<h", 1) + encode_qstring("Port A") + encode_qstring("A")
    header += struct.pack("<hhh", 1, channel_count, channel_count)
    for channel in range(channel_count):
        header += 2 * encode_qstring(f"A-{channel:03}") + struct.pack("<4h20x", channel, channel, 0, 1)
    return header


@register_writer
def write_rhd(path: Path, samples: Array) -> Recording:
    path = path.with_suffix(".rhd")
    sample_count, channel_count = samples.shape
    blocks = np.zeros(
        sample_count // 128, [("timestamps", "<i4", 128), ("samples", "<u2", (channel_count, 128))]
    )
    blocks["timestamps"] = make_timestamps(samples, has_gap=False).reshape(-1, 128)
    blocks["samples"] = convert_to_offset_binary(samples).reshape(len(blocks), 128, -1).transpose(0, 2, 1)
    path.write_bytes(build_rhd_header(channel_count) + blocks.tobytes())
    return Recording(path, gain=0.195, read_back=make_neo_reader("IntanRawIO", path))


def create_rhd_directory(path: Path, samples: Array, has_gap: bool) -> Recording:
    """Writes the header and the timestamps of Intan's multi-file layouts. The caller writes the samples."""
    path.mkdir()
    (path / "info.rhd").write_bytes(build_rhd_header(samples.shape[1]))
    make_timestamps(samples, has_gap).astype("<i4").tofile(path / "time.dat")
    read_back = None if has_gap else make_neo_reader("IntanRawIO", path / "info.rhd")
    return Recording(path, gain=0.195, has_gap=has_gap, read_back=read_back)


@register_writer
def write_rhd_file_a_signal_with_gap(path: Path, samples: Array) -> Recording:
    """Writes Intan's "one file per signal type" layout."""
    recording = create_rhd_directory(path, samples, has_gap=True)
    samples.tofile(path / "amplifier.dat")
    return recording


@register_writer
def write_rhd_file_a_channel(path: Path, samples: Array) -> Recording:
    """Writes Intan's "one file per channel" layout."""
    recording = create_rhd_directory(path, samples, has_gap=False)
    for channel, series in enumerate(samples.T):
        series.tofile(path / f"amp-A-{channel:03}.dat")
    return recording


def create_spikeglx_meta(data_path: Path, samples: Array) -> Recording:
    """Writes the .meta file of a Neuropixels 2.0 probe, with the channels alternating between two shanks."""
    channel_count = samples.shape[1]
    channels = range(channel_count)
    channel_map = "".join(f"(AP{channel};{channel}:{channel})" for channel in channels)
    channel_map += f"(SY0;{channel_count}:{channel_count})"
    geometry_map = "".join(f"({channel % 2}:27:{15 * channel}:1)" for channel in channels)
    lines = [
        "typeThis=imec",
        f"nSavedChans={channel_count + 1}",
        f"imSampRate={SAMPLE_RATE}",
        "imDatPrb_type=24",
        "imMaxInt=8192",
        "imAiRangeMax=0.5",
        f"~snsChanMap=({channel_count},0,1){channel_map}",
        f"~snsGeomMap=(NP2010,4,250,70){geometry_map}",
    ]
    data_path.with_suffix(".meta").write_text("\n".join(lines))
    positions = [[27.0 + 250 * (channel % 2), 15.0 * channel] for channel in channels]
    return Recording(
        data_path, gain=0.5e6 / 8192 / 80, labels=make_labels(samples, "AP"), positions=positions
    )


def append_sync_channel(samples: Array) -> Array:
    return np.column_stack([samples, np.full(len(samples), 64, samples.dtype)])


@register_writer
def write_spikeglx(path: Path, samples: Array) -> Recording:
    path = path.with_suffix(".bin")
    append_sync_channel(samples).tofile(path)
    return create_spikeglx_meta(path, samples)


def compress_with_mtscomp(path: Path, samples: Array, **options: object) -> None:
    """Writes a .cbin file of at least four chunks, and its .ch index."""
    import mtscomp

    samples.tofile(path)
    mtscomp.compress(
        path,
        path.with_suffix(".cbin"),
        path.with_suffix(".ch"),
        SAMPLE_RATE,
        samples.shape[1],
        samples.dtype,
        chunk_duration=min(1, len(samples) / 3.3 / SAMPLE_RATE),
        check_after_compress=False,
        **options,
    )
    path.unlink()


@register_writer
def write_cbin(path: Path, samples: Array) -> Recording:
    compress_with_mtscomp(path, append_sync_channel(samples))
    return create_spikeglx_meta(path.with_suffix(".cbin"), samples)


@register_writer
def write_cbin_by_frame(path: Path, samples: Array) -> Recording:
    compress_with_mtscomp(path, samples, chunk_order="C", do_spatial_diff=True)
    return Recording(path.with_suffix(".cbin"))


@register_writer
def write_open_ephys_with_gap(path: Path, samples: Array) -> Recording:
    recording_directory = path / "Record Node 101/experiment1/recording1"
    stream_directory = recording_directory / "continuous/Board-100.Data"
    stream_directory.mkdir(parents=True)
    labels = make_labels(samples, "CH")
    channels = [{"channel_name": label, "bit_volts": 0.195, "units": ""} for label in [*labels, "ADC1"]]
    stream = {"folder_name": stream_directory.name + "/", "sample_rate": SAMPLE_RATE, "channels": channels}
    (recording_directory / "structure.oebin").write_text(json.dumps({"continuous": [stream]}))
    append_sync_channel(samples).tofile(stream_directory / "continuous.dat")
    np.save(stream_directory / "sample_numbers.npy", make_timestamps(samples, has_gap=True) + 5000)
    return Recording(path, gain=0.195, labels=labels, has_gap=True)
