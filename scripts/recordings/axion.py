"""Writes Axion `.spk` files in the layout that Axion's AxionFileLoader reads, and expected.json.

Run `python3 -m recordings.axion DIR` with py-mea-span installed, whose reader gives the expected times.
"""

import argparse
import importlib
import json
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SIGNATURE = b"AxionBio"
SAMPLE_RATE = 12_500.0
WAVEFORM_SAMPLE_COUNT = 38
RECORD_HEADER_BYTES = 30
TRIGGER_OFFSET = 11
FIRST_ENTRY_OFFSET = 1026
FIRST_LIST_LENGTH = 123
FURTHER_LIST_LENGTH = 126
CHANNEL_TABLE, LEGACY_HEADER, RECORDS, HEADER_EXTENSION, COMBINED_HEADER, SKIPPED = 2, 3, 4, 5, 7, 255
RECORD_DTYPE = np.dtype(
    [
        ("first_sample", "<i8"),
        ("channel_id", "<u2"),
        ("trigger_offset", "<i4"),
        ("noise_and_threshold", "<f8", 2),
        ("waveform", "<i2", WAVEFORM_SAMPLE_COUNT),
    ]
)

# Well column, well row, electrode column and electrode row.
Electrode = tuple[int, int, int, int]
Entry = tuple[int, bytes]


def append_checksum(data: bytes) -> bytes:
    return data + struct.pack("<I", zlib.crc32(data))


def encode_text(text: bytes) -> bytes:
    return struct.pack("<I", len(text)) + text


def encode_entry_list(entries: list[Entry], length: int) -> bytes:
    slots = [kind << 56 | len(data) for kind, data in entries]
    return struct.pack(f"<{length}Q", *slots, *[0] * (length - len(slots)))


def encode_channel_table(electrodes: dict[int, Electrode]) -> bytes:
    rows = (bytes([*electrode, key >> 8, key & 255, 255, 255]) for key, electrode in electrodes.items())
    return struct.pack("<II", 0, len(electrodes)) + b"".join(rows)


def encode_combined_header(name: bytes, channel_ids: list[int], seconds: float, records: range) -> bytes:
    sizes = (1, 1, WAVEFORM_SAMPLE_COUNT, 0, RECORD_HEADER_BYTES)
    header = struct.pack("<4H2d5I56xd", 1, 1, 1, 0, SAMPLE_RATE, -5.5e-8, *sizes, seconds)
    header += encode_text(b"Voltage") + encode_text(b"") + struct.pack("<2q", records.start, len(records))
    channels = struct.pack(f"<I{len(channel_ids)}H", len(channel_ids), *channel_ids) + encode_text(name)
    return append_checksum(header) + append_checksum(channels)


def encode_records(samples: NDArray[np.int64], channel_ids: NDArray[np.int64]) -> bytes:
    records = np.zeros(len(samples), RECORD_DTYPE)
    records["first_sample"] = samples - TRIGGER_OFFSET
    records["channel_id"] = channel_ids
    records["trigger_offset"] = TRIGGER_OFFSET
    return records.tobytes()


def encode_file(entries: list[Entry]) -> bytes:
    first_entries, further_entries = entries[:FIRST_LIST_LENGTH], entries[FIRST_LIST_LENGTH:]
    header = SIGNATURE + struct.pack("<3HQIq", 1, 1, 3, 0, 600, FIRST_ENTRY_OFFSET)
    header = append_checksum(header + encode_entry_list(first_entries, FIRST_LIST_LENGTH))
    parts = [header.ljust(FIRST_ENTRY_OFFSET, b"\0"), *(data for _, data in first_entries)]
    if further_entries:
        further_list = SIGNATURE + encode_entry_list(further_entries, FURTHER_LIST_LENGTH)
        parts += [append_checksum(further_list), bytes(4), *(data for _, data in further_entries)]
    return b"".join(parts)


def encode_current_file(electrodes: dict[int, Electrode], seconds: float, records: bytes) -> bytes:
    """Returns a file with an empty data set of LFP events, and then one of spikes."""
    entries = [(CHANNEL_TABLE, encode_channel_table(electrodes))]
    entries += [(COMBINED_HEADER, encode_combined_header(b"LFP Events", [], seconds, range(0)))]
    header_bytes = len(encode_combined_header(b"Spikes", [*electrodes], seconds, range(0)))
    offset = len(encode_file(entries)) + header_bytes
    header = encode_combined_header(b"Spikes", [*electrodes], seconds, range(offset, offset + len(records)))
    return encode_file([*entries, (COMBINED_HEADER, header), (RECORDS, records)])


def encode_legacy_file(electrodes: dict[int, Electrode], records: bytes) -> bytes:
    """Returns a file with the older header, which has no duration, and with two lists of entries."""
    extension = struct.pack("<3H28x50x", 1, 0, 1)
    entries = [(SKIPPED, bytes(2))] * FIRST_LIST_LENGTH
    entries += [(CHANNEL_TABLE, encode_channel_table(electrodes))]
    offset = len(encode_file(entries)) + 64 + len(extension)
    sizes = (1, WAVEFORM_SAMPLE_COUNT, RECORD_HEADER_BYTES)
    header = struct.pack("<2d28xq3I", SAMPLE_RATE, -5.5e-8, offset, *sizes)
    return encode_file([*entries, (LEGACY_HEADER, header), (HEADER_EXTENSION, extension), (RECORDS, records)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(exist_ok=True)

    rng = np.random.default_rng(0)
    positions = [(*well, *site) for well in [(1, 1), (3, 2), (6, 4)] for site in [(1, 1), (1, 2), (2, 1)]]
    channel_ids = rng.choice(12, len(positions)) * 256 + rng.permutation(len(positions))
    electrodes = dict(zip(channel_ids.tolist(), positions, strict=True))
    # The last well and one more electrode have no spikes, and the first spike precedes the recording.
    samples = np.sort(rng.choice(np.arange(1000, 24_000), 120, replace=False))
    samples[0] = -5
    records = encode_records(samples, rng.choice(channel_ids[:5], len(samples)))
    (output_directory / "plate.spk").write_bytes(encode_current_file(electrodes, 2.0, records))
    (output_directory / "legacy.spk").write_bytes(encode_legacy_file(electrodes, records))

    reader = importlib.import_module("py_mea_span.io.spk_reader")
    trains, _ = reader.load_spikes_from_spk(output_directory / "plate.spk")
    assert sum(map(len, trains.values())) == len(samples) - 1
    expected = {label: trains[label].tolist() for label in sorted(trains)}
    (output_directory / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
