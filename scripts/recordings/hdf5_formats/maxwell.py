"""MaxWell: the frame counter, unrouted channels, wells and events."""

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from ..hdf5 import build_maxwell_mapping
from .common import Entry, create_entry, generate_samples

BITS_FIELDS = [("frameno", "i8"), ("bits", "i4")]


def write_first_version() -> Entry:
    """The counter skips 4000 frames, and wraps around before that."""
    path = "frame_counter.raw.h5"
    first_number = 2**32 - 30
    frame_numbers = (first_number + np.arange(100) + 4000 * (np.arange(100) >= 60)) % 2**32
    signal = np.full((1028, 100), 512, "u2")
    signal[:3] = generate_samples(100, 3).T + 512
    signal[-2:] = [frame_numbers & 0xFFFF, frame_numbers >> 16]
    with h5py.File(path, "w", libver="latest") as file:
        file["version"] = [b"20160704"]
        file["settings/lsb"] = [6.25e-6]
        file.create_dataset("sig", data=signal, chunks=(1028, 50), compression="gzip")
        file["mapping"] = build_maxwell_mapping(np.arange(3))
        file["bits"] = np.array([(first_number + 20, 128)], BITS_FIELDS)
    unrouted = [f"unrouted {number}" for number in range(3, 1024)]
    return create_entry(
        path,
        signal[:3].T * 6.25,
        segments=[[0, 60], [60, 100]],
        segment_starts_s=[0, 4060 / 20_000],
        left_out=[*unrouted, "row 1024", "row 1025", "frame number low", "frame number high"],
        events=[[0.001, 0, "bits 128"]],
        findings=["bad_channels"],
    )


def write_wells() -> Entry:
    """The second well was recorded with a channel group of the user's own."""
    path = "wells.raw.h5"
    samples = (generate_samples(100, 8) + 512).astype("u2")
    event_fields: Any = [("frameno", "i8"), ("eventid", "i4"), ("eventmessage", h5py.string_dtype())]
    with h5py.File(path, "w", libver="latest") as file:
        file["version"] = [b"20190530"]
        file["bits/0000"] = np.array([(100, 1), (7030, 2)], BITS_FIELDS)
        for well, group_name in enumerate(["routed", "all_channels"]):
            recording = file.create_group(f"data_store/data{well:04}")
            file[f"wells/well{well:03}/rec0000"] = h5py.SoftLink(recording.name)
            group = recording.create_group(f"groups/{group_name}")
            group["raw"] = samples[:, 4 * well : 4 * well + 4].T
            group["channels"] = [5, 6, 7, 8]
            group["frame_nos"] = 7000 + np.arange(100) + (np.arange(100) >= 50)
            recording["settings/sampling"] = [10_000.0]
            recording["settings/lsb"] = [6.25e-6]
            recording["settings/mapping"] = build_maxwell_mapping(np.array([5, 7, 8]))
            recording["events"] = np.array([(7010, 1, f"stimulus {well}")], event_fields)
    return create_entry(
        path,
        samples[:, [4, 6, 7]] * 6.25,
        "well001/rec0000",
        labels=["105", "107", "108"],
        segments=[[0, 50], [50, 100]],
        segment_starts_s=[0, 0.0051],
        left_out=["unrouted 6"],
        events=[[0.001, 0, "stimulus 1"], [0.003, 0, "bits 2"]],
        findings=["bad_channels"],
    )


def write_files() -> Iterator[Entry]:
    yield write_first_version()
    yield write_wells()
