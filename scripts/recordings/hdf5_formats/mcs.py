"""Multi Channel Systems: the reference electrode, auxiliary streams, wells, the clock and events."""

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from ..common import Array
from .common import Entry, create_entry, generate_samples

MICROVOLTS_PER_STEP = 0.125


def add_analog_stream(
    file: h5py.File, index: int, subtype: str, samples: Array, labels: list[str], groups: list[int]
) -> None:
    """The stream starts at 0.1 s, at 1 kHz. Its timestamps declare 100 frames."""
    numbers = ("RowIndex", "GroupID", "Exponent", "ADZero", "Tick", "ConversionFactor")
    fields: Any = [(name, "i8") for name in numbers] + [("Label", "S8"), ("Unit", "S8")]
    records = [(row, groups[row], -9, 0, 1000, 125, label, "V") for row, label in enumerate(labels)]
    stream = file.create_group(f"Data/Recording_0/AnalogStream/Stream_{index}")
    stream.attrs.update(DataSubType=np.bytes_(subtype), Label=np.bytes_(f"{subtype} Data"))
    stream["ChannelData"] = samples.T.astype("i4")
    stream["InfoChannel"] = np.array(records, fields)
    stream["ChannelDataTimeStamps"] = [[100_000, 0, 99]]


def write_files() -> Iterator[Entry]:
    samples = generate_samples(100, 6)
    values = samples * MICROVOLTS_PER_STEP
    with h5py.File("mcs_reference.h5", "w", libver="latest") as file:
        add_analog_stream(file, 0, "Auxiliary", samples[:80, 4:], ["A1", "A2"], [0] * 2)
        add_analog_stream(file, 1, "Electrode", samples[:, :4], ["14", "Ref", "16", "17"], [0] * 4)
        stream = file.create_group("Data/Recording_0/EventStream/Stream_0")
        stream.attrs["Label"] = np.bytes_("Digital Events 1  \r\n")
        stream["InfoEvent"] = np.array(
            [(0, ""), (3, "stimulus"), (4, "never")], [("EventID", "i4"), ("Label", "S8")]
        )
        stream["EventEntity_0"] = [[110_000, 150_000], [0, 2000]]
        stream["EventEntity_3"] = [[120_000], [1000], [0], [0], [0]]
    events = [[0.11, 0, "Digital Events 1/0"], [0.12, 0.001, "stimulus"], [0.15, 0.002, "Digital Events 1/0"]]
    timing: Any = {"events": events, "segment_starts_s": [0.1]}
    yield create_entry("mcs_reference.h5", values[:, [0, 2, 3]], left_out=["Ref"], **timing)
    yield create_entry(
        "mcs_reference.h5",
        values[:80, 4:],
        "Stream_0",
        kinds=["auxiliary"] * 2,
        findings=["truncated"],
        **timing,
    )

    with h5py.File("mcs_wells.h5", "w", libver="latest") as file:
        add_analog_stream(file, 0, "Electrode", samples, ["21", "21", "31", "31", "12", "12"], [0, 5] * 3)
    yield create_entry("mcs_wells.h5", values[:, 1::2], "Well_5", labels=["21", "31", "12"])
    yield create_entry("mcs_wells.h5", values, "Stream_0", findings=["assumption"])
