"""3Brain: the system channel, BrainWave 6, wells and sparse recordings."""

import os
import struct
from collections.abc import Iterator
from typing import Any

import h5py
import neo.rawio
import numpy as np

from ..brainwave import encode_brainwave_5_settings, encode_brainwave_6_settings
from ..common import Array
from .common import Entry, create_entry, generate_samples

SAMPLE_RATE = 10_000.0
GAIN = 8250 / 4095
BASELINE = 2048
# The index of the electrode, the first frame and the depth of the trough in sample steps.
Snippet = tuple[int, int, int]
SNIPPET_FRAMES = 20


def read_with_neo(path: str) -> Array:
    reader = neo.rawio.BiocamRawIO(path)
    reader.parse_header()
    assert reader.get_signal_sampling_rate(0) == SAMPLE_RATE
    return np.asarray(reader.rescale_signal_raw_to_float(reader.get_analogsignal_chunk(), "float64"))


def write_version_3() -> Entry:
    path = "system_channel.brw"
    variables = {"BitDepth": 12, "MaxVolt": 4125.0, "MinVolt": -4125.0, "SignalInversion": 1.0}
    variables |= {"NRecFrames": 100, "SamplingRate": SAMPLE_RATE}
    electrode_fields = [("Row", "<i2"), ("Col", "<i2")]
    marker_fields: Any = [("MarkIn", "i8"), ("MarkOut", "i8"), ("Desc", h5py.string_dtype())]
    with h5py.File(path, "w", libver="latest") as file:
        file["3BData/Raw"] = (generate_samples(100, 4) + BASELINE).astype("u2").ravel()
        for name, value in variables.items():
            file[f"3BRecInfo/3BRecVars/{name}"] = [value]
        file["3BRecInfo/3BMeaStreams/Raw/Chs"] = np.array([(1, 1), (1, 2), (2, 1), (2, 2)], electrode_fields)
        file["3BRecInfo/3BMeaChip/SysChs"] = np.array([(1, 1)], electrode_fields)
        file["3BUserInfo/ExpMarkers"] = np.array([(20, 70, "light")], marker_fields)
    return create_entry(
        path, read_with_neo(path)[:, 1:], left_out=["ch1-1"], events=[[0.002, 0.005, "light"]]
    )


def write_brainwave_6() -> Iterator[Entry]:
    samples = (generate_samples(100, 8) + BASELINE).astype("u2")
    with h5py.File("brainwave_6.brw", "w", libver="latest") as file:
        file["ExperimentInfo"] = encode_brainwave_6_settings(SAMPLE_RATE, [0, 1, 64, 65])
        file["TOC"] = [[0, 100]]
        file["Well_A1/Raw"] = samples[:, :4].ravel()
    labels = ["ch1-1", "ch1-2", "ch2-1", "ch2-2"]
    yield create_entry(
        "brainwave_6.brw", read_with_neo("brainwave_6.brw"), labels=labels, rate_hz=SAMPLE_RATE
    )

    # neo reads only the first well, and does not know this spelling of the rate.
    with h5py.File("wells.brw", "w", libver="latest") as file:
        file["ExperimentInfo"] = encode_brainwave_6_settings(
            SAMPLE_RATE, [0, 1, 2, 3, 4096, 4097, 4160, 4161], "FrameRateHerz"
        )
        file["TOC"] = [[5000, 5040], [6000, 6060]]
        file["Well_A1/Raw"] = samples[:, :4].ravel()
        file["Well_A2/Raw"] = samples[:, 4:].ravel()
    timing = {"segments": [[0, 40], [40, 100]], "segment_starts_s": [0.5, 0.6]}
    yield create_entry("wells.brw", samples[:, 4:] * GAIN - 4125, "Well_A2", labels=labels, **timing)

    with h5py.File("interrupted.brw", "w", libver="latest") as file:
        file["ExperimentSettings"] = encode_brainwave_5_settings(SAMPLE_RATE)
        file["TOC"] = [[0, 100]]
        file["Well_A1/StoredChIdxs"] = np.arange(4)
        dataset = file.create_dataset("Well_A1/Raw", (400,), "u2", chunks=(30,))
        dataset[:90] = samples[:, :4].ravel()[:90]
        dataset[150:283] = samples[:, :4].ravel()[150:283]
    yield create_entry(
        "interrupted.brw",
        read_with_neo("interrupted.brw")[:70],
        segments=[[0, 22], [38, 70]],
        findings=["truncated", "truncated", "invalid_time"],
    )

    with h5py.File("wavelet.brw", "w", libver="latest") as file:
        file["Well_A1/WaveletBasedEncodedRaw"] = samples.ravel()


def write_sparse_file(path: str, blocks: list[list[Snippet]], has_noise: bool) -> None:
    """Each block has 1000 frames. The noise is 10 steps on electrodes 0 to 2, and 30 on electrode 3."""
    encoded_blocks = []
    for snippets in blocks:
        encoded = b""
        for electrode in sorted({snippet[0] for snippet in snippets}):
            record = b""
            for _, start, depth in (snippet for snippet in snippets if snippet[0] == electrode):
                trough = depth * np.exp(-((np.arange(SNIPPET_FRAMES) - 8) ** 2) / 4)
                samples = BASELINE - trough + generate_samples(SNIPPET_FRAMES, 4, deviation=4)[:, electrode]
                record += struct.pack("<qq", start, start + SNIPPET_FRAMES) + samples.astype("<u2").tobytes()
            encoded += struct.pack("<ii", electrode, len(record)) + record
        encoded_blocks.append(encoded)
    with h5py.File(path, "w", libver="latest") as file:
        file["ExperimentSettings"] = encode_brainwave_5_settings(SAMPLE_RATE)
        file["TOC"] = [[1000 * index, 1000 * (index + 1)] for index in range(len(blocks))]
        well = file.create_group("Well_A1")
        well["StoredChIdxs"] = np.arange(4)
        well["EventsBasedSparseRaw"] = np.frombuffer(b"".join(encoded_blocks), "u1")
        well["EventsBasedSparseRawTOC"] = np.cumsum([0] + [len(block) for block in encoded_blocks[:-1]])
        if has_noise:
            well["NoiseChIdxs"] = [1, 2, 3] * 2
            well["NoiseStdDev"] = np.array([10, 10, 30] * 2, "f4")


def write_sparse() -> Entry:
    # Two snippets cross the boundary of their block.
    blocks = [
        [(0, 100, 200), (0, 500, 30), (1, 101, 200), (3, 700, 100), (2, 990, 200)],
        [],
        [(0, 2200, 200), (1, 1995, 200), (3, 2600, 200)],
    ]
    # neo ignores the last block, so it reads a file with one more.
    write_sparse_file("sparse.brw", [*blocks, []], has_noise=True)
    values = read_with_neo("sparse.brw")[:3000]
    write_sparse_file("sparse_without_noise.brw", blocks, has_noise=False)
    # neo has not closed the first file.
    write_sparse_file("sparse.tmp", blocks, has_noise=True)
    os.replace("sparse.tmp", "sparse.brw")
    return create_entry("sparse.brw", values, findings=["assumption"])


def write_files() -> Iterator[Entry]:
    yield write_version_3()
    yield from write_brainwave_6()
    yield write_sparse()
