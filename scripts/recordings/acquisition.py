"""Writes tests/recordings/acquisition, and its expected values as neo, MNE and probeinterface read them.

Usage: PYTHONPATH=scripts python3 -m recordings.acquisition OUTPUT_DIRECTORY
"""

import json
import struct
import sys
import tempfile
from pathlib import Path
from typing import Any

import mne
import neo.rawio
import numpy as np
import probeinterface
import pyedflib

from .binary import build_nsx_header, encode_qstring
from .common import SAMPLE_RATE, Array

FRAME_COUNT = 256
BLOCK_LENGTH = 128
RNG = np.random.default_rng(18)
Entry = dict[str, Any]


def draw_words(low: int, high: int, channel_count: int, frame_count: int = FRAME_COUNT) -> Array:
    return RNG.integers(low, high, (frame_count, channel_count)).astype("<u2")


def build_intan_header(is_rhs: bool, channels: list[tuple[str, int, int]]) -> bytes:
    """`channels` has each name, signal type and native order. Adds a disabled amplifier."""
    notes = 3 * encode_qstring("")
    if is_rhs:
        header = struct.pack("<Ihhf48xf8x", 0xD69127AC, 3, 0, SAMPLE_RATE, 1e-6) + notes
        header += struct.pack("<hh", 1, 14)
    else:
        header = struct.pack("<Ihhf36x", 0xC6912702, 3, 0, SAMPLE_RATE) + notes + struct.pack("<hh", 0, 13)
    header += encode_qstring("n/a") + struct.pack("<h", 1) + encode_qstring("Port A") + encode_qstring("A")
    header += struct.pack("<3h", 1, len(channels) + 1, 4)
    for name, signal_type, order in [("A-031", 0, 31), *channels]:
        header += 2 * encode_qstring(name) + struct.pack("<4h", order, order, signal_type, name != "A-031")
        header += bytes(22 if is_rhs else 20)
    return header


def write_blocks(path: Path, header: bytes, fields: list[Array]) -> None:
    block_count = FRAME_COUNT // BLOCK_LENGTH
    timestamps = np.arange(FRAME_COUNT, dtype="<i4")
    parts = [np.split(field, block_count) for field in [timestamps, *fields]]
    path.write_bytes(
        header + b"".join(part.T.tobytes() for block in zip(*parts, strict=True) for part in block)
    )


def describe_intan(root: Path, path: Path) -> Entry:
    reader = neo.rawio.IntanRawIO(str(path))
    reader.parse_header()
    channels = reader.header["signal_channels"]
    statistics = {}
    for index, stream in enumerate(reader.header["signal_streams"]):
        raw = reader.get_analogsignal_chunk(stream_index=index)
        values = reader.rescale_signal_raw_to_float(raw, "float64", stream_index=index)
        for channel, series in zip(channels[channels["stream_id"] == stream["id"]], values.T, strict=True):
            series = series * {"V": 1e6, "mV": 1e3}.get(channel["units"], 1)
            # Intan's own readers have a negative DC gain, and neo a positive one.
            sign = -1 if channel["name"].endswith("_DC") else 1
            statistics[str(channel["name"])] = [sign * series.mean(), series.std()]
    labels = channels[channels["stream_id"] == "0"]["name"].tolist()
    return {"path": str(path.relative_to(root)), "labels": labels, "statistics": statistics}


def write_rhd(root: Path) -> Entry:
    channels = [(f"A-00{index}", 0, index) for index in range(3)]
    channels += [("A-AUX1", 1, 0), ("A-AUX2", 1, 1), ("A-VDD1", 2, 0), ("ANALOG-IN-1", 3, 0)]
    channels += [("DIGITAL-IN-02", 4, 1), ("DIGITAL-OUT-04", 5, 3)]
    fields = [draw_words(32000, 33500, 3), draw_words(0, 65536, 2, 64), draw_words(43000, 45000, 1, 2)]
    fields += [draw_words(0, 65536, 1) for _ in range(3)]
    write_blocks(root / "all_signals.rhd", build_intan_header(False, channels), fields)
    return describe_intan(root, root / "all_signals.rhd")


def write_rhs(root: Path) -> list[Entry]:
    """Writes the same signals in each of the three layouts."""
    names = ["A-000", "A-001", "A-002"]
    board_channels = [("ANALOG-IN-1", 3, 0), ("ANALOG-OUT-1", 4, 0), ("DIGITAL-IN-01", 5, 0)]
    board_channels += [("DIGITAL-OUT-01", 6, 0)]
    header = build_intan_header(True, [(name, 0, int(name[2:])) for name in names] + board_channels)
    amplifiers = draw_words(32000, 33500, 3)
    others = [draw_words(0, 1024, 3), draw_words(0, 65536, 3) & 0xE1FF]
    others += [draw_words(0, 65536, 1), draw_words(0, 65536, 1), draw_words(0, 2, 1), draw_words(0, 2, 1)]
    write_blocks(root / "blocks.rhs", header, [amplifiers, *others])

    signal_stems = ["amplifier", "dcamplifier", "stim", "analogin", "analogout", "digitalin", "digitalout"]
    channel_stems = [f"{prefix}-{name}" for prefix in ("amp", "dc", "stim") for name in names]
    channel_stems += [f"board-{name}" for name, _, _ in board_channels]
    fields = [amplifiers ^ 0x8000, *others]
    layouts = {
        "rhs_per_signal": dict(zip(signal_stems, fields, strict=True)),
        "rhs_per_channel": dict(zip(channel_stems, np.hstack(fields).T, strict=True)),
    }
    entries = [describe_intan(root, root / "blocks.rhs")]
    for name, files in layouts.items():
        (root / name).mkdir()
        (root / name / "info.rhs").write_bytes(header)
        np.arange(FRAME_COUNT, dtype="<i4").tofile(root / name / "time.dat")
        for stem, words in files.items():
            words.tofile(root / name / f"{stem}.dat")
        entries.append(describe_intan(root, root / name / "info.rhs"))
    # With one file per channel, neo assigns the DC and stimulation files to the wrong electrodes.
    entries[2]["statistics"] = entries[0]["statistics"]
    return entries


def describe_annotations(raw: Any) -> list[list[Any]]:
    return [[entry["onset"], entry["duration"], entry["description"]] for entry in raw.annotations]


def write_annotated_edf(root: Path) -> Entry:
    path = root / "annotated.edf"
    labels = ["EEG C3", "EOG left", "EEG C4", "Pulse", "EEG Cz"]
    headers = pyedflib.highlevel.make_signal_headers(labels, sample_frequency=64)
    headers[3]["dimension"] = "bpm"
    annotations = [[0.5, -1, "eyes closed"], [1.25, 0.5, "BAD_movement"], [3, 0.25, "Schlaf ä"]]
    pyedflib.highlevel.write_edf(
        str(path), RNG.normal(0, 20, (5, 256)), headers, {"annotations": annotations}
    )
    events = describe_annotations(mne.io.read_raw_edf(path))
    return {"path": path.name, "labels": labels[::2], "events": events, "segments": [[0, 80], [112, 256]]}


def write_biosemi(root: Path) -> Entry:
    path = root / "paused.bdf"
    limits = {"min": -(2**23), "max": 2**23 - 1}
    ranges = {f"{kind}_{end}": value for kind in ("physical", "digital") for end, value in limits.items()}
    headers = pyedflib.highlevel.make_signal_headers(["A1", "A2", "Status"], sample_frequency=64, **ranges)
    samples = RNG.integers(-500, 500, (3, 256), dtype="i4")
    samples[2] = 1 << 20
    samples[2, np.r_[:64, 128:192]] += 1 << 16
    samples[2, 20:25] += 7
    samples[2, 190:195] += 300
    pyedflib.highlevel.write_edf(str(path), samples, headers, digital=True, file_type=pyedflib.FILETYPE_BDF)
    triggers = mne.find_events(mne.io.read_raw_bdf(path, preload=True), mask=0xFFFF)
    events = [[frame / 64, 0, str(code)] for frame, _, code in triggers]
    return {"path": path.name, "labels": ["A1", "A2"], "events": events, "segments": [[0, 128], [128, 256]]}


def write_brainvision(root: Path) -> Entry:
    path = root / "marked.vhdr"
    lines = ["Brain Vision Data Exchange Header File Version 1.0", "[Common Infos]", "DataFile=marked.eeg"]
    lines += ["MarkerFile=marked.vmrk", "Codepage=ANSI", "DataFormat=BINARY", "DataOrientation=MULTIPLEXED"]
    lines += ["NumberOfChannels=4", "SamplingInterval=10000", "[Binary Infos]", "BinaryFormat=INT_16"]
    lines += [
        "[Channel Infos]",
        "Ch1=Fz,,1,µV",
        "Ch2=GSR,,1,µS",
        "Ch3=HEOGL,,1,µV",
        "Ch4=Cz,,1,mV",
        "[Comment]",
    ]
    path.write_text("\r\n".join(lines), "cp1252")
    markers = ["Brain Vision Data Exchange Marker File, Version 1.0", "Codepage=UTF-8", "[Marker Infos]"]
    markers += ["Mk1=New Segment,,1,1,0", "Mk2=Stimulus,S  1,11,1,0", "Mk3=Bad Interval,Userdefined,51,30,0"]
    markers += ["Mk4=Comment,müde\\1 wach,101,1,0", "Mk5=Comment,BAD_blink,201,6,0"]
    path.with_suffix(".vmrk").write_text("\n".join(markers), "utf-8")
    draw_words(0, 500, 4).tofile(path.with_suffix(".eeg"))
    raw = mne.io.read_raw_brainvision(path)
    events = describe_annotations(raw)
    segments = [[0, 50], [80, 200], [206, 256]]
    return {"path": path.name, "labels": raw.pick("eeg").ch_names, "events": events, "segments": segments}


def write_blackrock(root: Path) -> Entry:
    path = root / "events.ns4"
    samples = draw_words(0, 500, 2)
    header = build_nsx_header(samples, b"NEURALCD", 30_000)
    path.write_bytes(header + struct.pack("<BII", 1, 600, FRAME_COUNT) + samples.tobytes())
    time_origin = (2020, 1, 1, 1, 0, 0, 0, 0)
    nev = struct.pack("<8sBBH4I8H288xI", b"NEURALEV", 2, 3, 1, 400, 104, 30_000, 30_000, *time_origin, 2)
    nev += struct.pack("<8sHBBH5xBH10x", b"NEUEVWAV", 1, 1, 1, 250, 2, 48)
    nev += struct.pack("<8sH16s6x", b"NEUEVLBL", 1, b"ch0")
    packets = [struct.pack("<IHBxH", 630, 0, 1, 42), struct.pack("<IH", 660, 1)]
    packets += [struct.pack("<IHBxH", 690, 0, 129, 65), struct.pack("<IH6x", 900, 0xFFFF) + b"reward"]
    path.with_suffix(".nev").write_bytes(nev + b"".join(packet.ljust(104, b"\0") for packet in packets))

    reader = neo.rawio.BlackrockRawIO(str(path.with_suffix("")))
    reader.parse_header()
    events = []
    for index, channel in enumerate(reader.header["event_channels"]):
        ticks, _, labels = reader.get_event_timestamps(event_channel_index=index)
        prefix = channel["name"].split("_")[0].removesuffix("s")
        events += [[tick / 30_000, 0, f"{prefix}/{label}"] for tick, label in zip(ticks, labels, strict=True)]
    start_seconds = reader.get_signal_t_start(0, 0, 0)
    return {"path": path.name, "labels": ["ch0", "ch1"], "events": sorted(events), "start_s": start_seconds}


def write_open_ephys(root: Path) -> Entry:
    path = root / "open_ephys/experiment1/recording1"
    numbers = {"continuous/Board": np.arange(FRAME_COUNT), "events/Board/TTL": np.array([5, 10, 20, 30, 60])}
    numbers["events/MessageCenter"] = np.array([100])
    for name, offsets in numbers.items():
        (path / name).mkdir(parents=True)
        np.save(path / name / "sample_numbers.npy", 4000 + offsets)
        np.save(path / name / "timestamps.npy", (4000 + offsets) / 1000)
    draw_words(1, 500, 3).tofile(path / "continuous/Board/continuous.dat")
    np.save(path / "events/Board/TTL/states.npy", np.array([-1, 1, 2, -1, -2], "<i2"))
    np.save(path / "events/MessageCenter/text.npy", np.array([b"drug on"], "S16"))
    channels = [{"channel_name": name, "bit_volts": 0.195, "units": "uV"} for name in ("CH1", "CH2", "AUX1")]
    stream = {"folder_name": "Board/", "sample_rate": 1000, "num_channels": 3, "channels": channels}
    sources = [
        {"folder_name": f"{name}/", "channel_name": name, "sample_rate": 1000}
        for name in ("Board/TTL", "MessageCenter")
    ]
    (path / "structure.oebin").write_text(json.dumps({"continuous": [stream], "events": sources}))

    reader = neo.rawio.OpenEphysBinaryRawIO(str(root / "open_ephys"))
    reader.parse_header()
    events = []
    for index, prefix in enumerate(["TTL", "message"]):
        onsets, durations, labels = reader.get_event_timestamps(event_channel_index=index)
        durations = np.zeros(len(onsets)) if durations is None else durations
        events += [
            [*times, f"{prefix}/{label}"] for *times, label in zip(onsets, durations, labels, strict=True)
        ]
    start_seconds = reader.get_signal_t_start(0, 0, 0)
    return {"path": "open_ephys", "labels": ["CH1", "CH2"], "events": events, "start_s": start_seconds}


def build_imro_table(part_number: str, features: dict[str, str], column_mode: int) -> str:
    """Returns a table that selects random electrodes. Except for the Ultra probe, it has 6 channels."""
    electrode_count = int(features["cols_per_shank"]) * int(features["rows_per_shank"])
    if features["imro_table_format_type"] == "imro_np1110":
        groups = [f"({group} {RNG.integers(16)} {RNG.integers(16)})" for group in range(24)]
        return f"(1110,{column_mode},0,500,250,1)" + "".join(groups)
    table = f"({part_number},6)"
    for channel, electrode in enumerate(RNG.choice(electrode_count, 6, replace=False)):
        shank_count = int(features["num_shanks"])
        if features["imro_table_format_type"] == "imro_np1000":
            table += f"({channel} {RNG.integers(max(1, electrode_count // 384))} 0 500 250 1)"
        elif shank_count > 1:
            table += f"({channel} {RNG.integers(shank_count)} 0 0 {electrode})"
        else:
            table += f"({channel} 1 0 {electrode})"
    return table


def describe_neuropixels_probes() -> list[Entry]:
    """Returns a .meta file for each part number, with the positions of its saved channels."""
    catalogue_path = Path(probeinterface.__file__).parent / "resources/neuropixels_probe_features.json"
    catalogue = json.loads(catalogue_path.read_text())["neuropixels_probes"]
    entries = []
    for part_number, features in catalogue.items():
        for column_mode in range(3 if part_number == "NP1110" else 1):
            saved = list(range(0, 384, 7)) if part_number == "NP1110" else [0, 1, 2, 5]
            lines = [f"imDatPrb_pn={part_number}", "imSampRate=30000", f"nSavedChans={len(saved)}"]
            lines += ["snsSaveChanSubset=" + ",".join(map(str, saved))]
            lines += ["~snsChanMap=(384)" + "".join(f"(AP{channel};0:0)" for channel in saved)]
            lines += ["~imroTbl=" + build_imro_table(part_number, features, column_mode)]
            with tempfile.NamedTemporaryFile(suffix=".meta") as file:
                Path(file.name).write_text("\n".join(lines))
                positions = probeinterface.read_spikeglx(file.name).contact_positions
            entries.append({"meta": "\n".join(lines), "positions": positions.tolist()})
    return entries


def write_entries(path: Path, entries: list[Entry]) -> None:
    path.write_text("[\n" + ",\n".join(json.dumps({"flags": "", **entry}) for entry in entries) + "\n]\n")


def main() -> None:
    mne.set_log_level("error")
    root = Path(sys.argv[1])
    root.mkdir()
    writers = [
        write_rhd,
        write_annotated_edf,
        write_biosemi,
        write_brainvision,
        write_blackrock,
        write_open_ephys,
    ]
    write_entries(root / "expected.json", write_rhs(root) + [writer(root) for writer in writers])
    write_entries(root / "neuropixels.json", describe_neuropixels_probes())


if __name__ == "__main__":
    main()
