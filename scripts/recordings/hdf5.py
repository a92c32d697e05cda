"""Generic HDF5 files, and the formats built on HDF5: MCS, 3Brain, MaxWell, NWB and MATLAB 7.3."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .brainwave import encode_brainwave_5_settings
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
    register_writer,
)


def create_generic_file(
    path: Path, data: Array, flags: str = "", libver: str = "earliest", **dataset_options: Any
) -> Recording:
    path = path.with_suffix(".h5")
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("lab/signal", data=data, **dataset_options).attrs["fs"] = SAMPLE_RATE
        file["lab/gains"] = [1.0, 2.0]
    return Recording(path, flags)


def choose_chunk_length(samples: Array) -> int:
    """Returns a number of frames per chunk that leaves the last chunk incomplete."""
    return min(4000, len(samples) // 3 + 1)


@register_writer
def write_hdf5(path: Path, samples: Array) -> Recording:
    return create_generic_file(path, samples)


@register_writer
def write_hdf5_by_channel(path: Path, samples: Array) -> Recording:
    chunks = (1, choose_chunk_length(samples))
    return create_generic_file(path, samples.T, "--time-axis 1 --stream signal", chunks=chunks)


@register_writer
def write_hdf5_chunked(path: Path, samples: Array) -> Recording:
    channel_count = samples.shape[1]
    chunks = (choose_chunk_length(samples), channel_count)
    return create_generic_file(path, samples, libver="latest", chunks=chunks, maxshape=(None, channel_count))


@register_writer
def write_hdf5_big_endian_gzip(path: Path, samples: Array) -> Recording:
    return create_generic_file(
        path,
        samples.astype(">i2"),
        libver="latest",
        compression="gzip",
        chunks=(choose_chunk_length(samples), 5),
        maxshape=(2 * len(samples), 2 * samples.shape[1]),
        shuffle=True,
        fletcher32=True,
    )


@register_writer
def write_hdf5_doubles_zstd(path: Path, samples: Array) -> Recording:
    import hdf5plugin

    return create_generic_file(
        path,
        samples.astype("f8"),
        libver="latest",
        compression=hdf5plugin.Zstd(),
        chunks=(choose_chunk_length(samples), 1),
        maxshape=(None, None),
        shuffle=True,
    )


@register_writer
def write_hdf5_images_gzip(path: Path, samples: Array) -> Recording:
    images = samples.reshape(len(samples), 3, -1)
    chunks = (choose_chunk_length(samples), 2, 3)
    return create_generic_file(path, images, "--time-axis 0", chunks=chunks, compression="gzip")


def create_mcs_file(path: Path, samples: Array, has_gap: bool, **dataset_options: Any) -> Recording:
    path = path.with_suffix(".h5")
    sample_count, channel_count = samples.shape
    # An MCS label is the electrode's column and row in an 8 x 8 grid.
    grid_labels = [f"{column}{row}" for row in range(2, 8) for column in range(1, 9)]
    if channel_count <= len(grid_labels):
        labels = grid_labels[:channel_count]
        positions = [[int(label[0]) - 1.0, int(label[1]) - 1.0] for label in labels]
    else:
        labels = make_labels(samples)
        positions = None

    info_fields = [
        ("Label", h5py.string_dtype()),
        ("Unit", h5py.string_dtype()),
        ("Tick", "i8"),
        ("RowIndex", "i4"),
        ("Exponent", "i4"),
        ("ADZero", "i4"),
        ("ConversionFactor", "i8"),
    ]
    info_rows = [(label, "V", 1e6 / SAMPLE_RATE, index, -9, 32768, 125) for index, label in enumerate(labels)]
    gap_seconds = GAP_SECONDS if has_gap else 0
    # (start time in microseconds, first frame, last frame)
    segments = [
        [0, 0, GAP_INDEX - 1],
        [1e6 * (GAP_INDEX / SAMPLE_RATE + gap_seconds), GAP_INDEX, sample_count - 1],
    ]
    with h5py.File(path, "w") as file:
        stream = file.create_group("Data/Recording_0/AnalogStream/Stream_0")
        stream.attrs.update(DataSubType=np.bytes_("Electrode"), Label=np.bytes_("Raw Data\r\n"))
        stream.create_dataset("ChannelData", data=samples.T.astype("i4") + 32768, **dataset_options)
        # Reversed, so that a reader must use RowIndex.
        stream["InfoChannel"] = np.array(info_rows[::-1], info_fields)
        stream["ChannelDataTimeStamps"] = np.array(segments).round().astype("i8")
    return Recording(path, gain=0.125, labels=labels, positions=positions, has_gap=has_gap)


@register_writer
def write_mcs_hdf5(path: Path, samples: Array) -> Recording:
    return create_mcs_file(path, samples, has_gap=False)


@register_writer
def write_mcs_hdf5_gzip_with_gap(path: Path, samples: Array) -> Recording:
    chunks = (samples.shape[1], choose_chunk_length(samples))
    return create_mcs_file(path, samples, has_gap=True, chunks=chunks, compression="gzip", shuffle=True)


@register_writer
def write_brw3(path: Path, samples: Array) -> Recording:
    """Writes a 3Brain version 3 file with inverted polarity."""
    path = path.with_suffix(".brw")
    # (row, column), counted from 1
    electrodes = [(channel // 4 + 1, channel % 4 + 1) for channel in range(samples.shape[1])]
    variables = {
        "BitDepth": 12,
        "MaxVolt": 4125.0,
        "MinVolt": -4125.0,
        "SignalInversion": -1.0,
        "NRecFrames": len(samples),
        "SamplingRate": float(SAMPLE_RATE),
    }
    with h5py.File(path, "w") as file:
        file["3BData/Raw"] = (samples + 2048).astype("u2").ravel()
        file["3BData"].attrs["Version"] = 102
        for name, value in variables.items():
            file[f"3BRecInfo/3BRecVars/{name}"] = [value]
        file["3BRecInfo/3BMeaStreams/Raw/Chs"] = np.array(electrodes, [("Row", "<i2"), ("Col", "<i2")])
    return Recording(
        path,
        gain=-8250 / 4096,
        labels=[f"ch{row}-{column}" for row, column in electrodes],
        positions=[[column - 1.0, row - 1.0] for row, column in electrodes],
        read_back=make_neo_reader("BiocamRawIO", path),
    )


def create_brw4_file(path: Path, samples: Array, has_gap: bool) -> Recording:
    path = path.with_suffix(".brw")
    sample_count, channel_count = samples.shape
    gap_frames = GAP_SECONDS * SAMPLE_RATE if has_gap else 0
    with h5py.File(path, "w") as file:
        file["ExperimentSettings"] = encode_brainwave_5_settings(SAMPLE_RATE)
        file["TOC"] = [[0, GAP_INDEX], [GAP_INDEX + gap_frames, sample_count + gap_frames]]
        file["Well_A1/StoredChIdxs"] = np.arange(channel_count, dtype="i4")
        file.create_dataset(
            "Well_A1/Raw",
            data=(samples + 2048).astype("u2").ravel(),
            chunks=(choose_chunk_length(samples) * 25,) if has_gap else None,
        )
    is_square = int(channel_count**0.5) ** 2 == channel_count
    read_back = make_neo_reader("BiocamRawIO", path) if is_square and not has_gap else None
    return Recording(
        path, gain=8250 / 4095, offset=2048 * 8250 / 4095 - 4125, has_gap=has_gap, read_back=read_back
    )


@register_writer
def write_brw4(path: Path, samples: Array) -> Recording:
    return create_brw4_file(path, samples, has_gap=False)


@register_writer
def write_brw4_with_gap(path: Path, samples: Array) -> Recording:
    return create_brw4_file(path, samples, has_gap=True)


def build_maxwell_mapping(channel_ids: Array) -> Array:
    fields = [("channel", "i4"), ("electrode", "i4"), ("x", "f8"), ("y", "f8")]
    return np.array(
        [(channel_id, 100 + channel_id, 17.5 * channel_id, 35.0) for channel_id in channel_ids], fields
    )


def create_maxwell_file(path: Path, samples: Array, has_gap: bool, **dataset_options: Any) -> Recording:
    path = path.with_suffix(".raw.h5")
    channel_ids = 2 * np.arange(samples.shape[1])
    # The file with a gap also has a reversed mapping with an unrecorded channel. neo matches rows to the
    # mapping by index, so it cannot read that file back.
    mapped_ids = np.append(channel_ids, 1001)[::-1] if has_gap else channel_ids
    with h5py.File(path, "w") as file:
        file["version"] = [b"20190530"]
        group = file.create_group("wells/well000/rec0000")
        group.create_dataset("groups/routed/raw", data=(samples.T + 512).astype("u2"), **dataset_options)
        group["groups/routed/channels"] = channel_ids
        group["groups/routed/frame_nos"] = make_timestamps(samples, has_gap)
        group["settings/sampling"] = [float(SAMPLE_RATE)]
        group["settings/lsb"] = [6.25e-6]
        group["settings/mapping"] = build_maxwell_mapping(mapped_ids)
    return Recording(
        path,
        gain=6.25,
        offset=512 * 6.25,
        labels=[str(100 + channel_id) for channel_id in channel_ids],
        positions=[[17.5 * channel_id, 35.0] for channel_id in channel_ids],
        has_gap=has_gap,
        read_back=None if has_gap else make_neo_reader("MaxwellRawIO", path),
    )


@register_writer
def write_maxwell(path: Path, samples: Array) -> Recording:
    return create_maxwell_file(path, samples, has_gap=False)


@register_writer
def write_maxwell_gzip_with_gap(path: Path, samples: Array) -> Recording:
    chunks = (samples.shape[1], min(200, choose_chunk_length(samples)))
    return create_maxwell_file(path, samples, has_gap=True, chunks=chunks, compression="gzip")


@register_writer
def write_maxwell_first_version(path: Path, samples: Array) -> Recording:
    path = path.with_suffix(".raw.h5")
    with h5py.File(path, "w") as file:
        file["version"] = [b"20160704"]
        file["settings/gain"] = [512.0]
        # The last row is not in the mapping.
        file["sig"] = (np.vstack([samples.T, samples.T[:1]]) + 512).astype("u2")
        file["mapping"] = build_maxwell_mapping(np.arange(samples.shape[1]))
    gain = 3.3e6 / 1024 / 512
    return Recording(path, gain=gain, offset=512 * gain)


@register_writer
def write_nwb_with_gap(path: Path, samples: Array) -> Recording:
    path = path.with_suffix(".nwb")
    channel_count = samples.shape[1]
    gains = make_signed_gains(samples, 2.0)
    # Each channel's row in the electrode table.
    electrode_rows = np.arange(channel_count)[::-1]
    with h5py.File(path, "w") as file:
        file.attrs["nwb_version"] = "2.9.0"
        series = file.create_group("processing/ecephys/LFP/series")
        series.attrs["neurodata_type"] = "ElectricalSeries"
        series.create_dataset("data", data=samples).attrs.update(conversion=1e-6, offset=3e-6, unit="volts")
        series["channel_conversion"] = gains
        series["timestamps"] = 5 + make_timestamps(samples, has_gap=True) / SAMPLE_RATE
        series["electrodes"] = electrode_rows
        table = file.create_group("general/extracellular_ephys/electrodes")
        table["id"] = 10 + np.arange(channel_count)
        table["x"] = np.arange(channel_count, dtype=float)
        table["y"] = np.zeros(channel_count)
    labels = [str(10 + row) for row in electrode_rows]
    positions = [[float(row), 0.0] for row in electrode_rows]
    return Recording(path, gain=gains, offset=3, labels=labels, positions=positions, has_gap=True)


@register_writer
def write_matlab_73(path: Path, samples: Array) -> Recording:
    path = path.with_suffix(".mat")
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("signal", data=samples.T).attrs["MATLAB_class"] = np.bytes_("int16")
        file.create_dataset("fs", data=[[float(SAMPLE_RATE)]]).attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as user_block:
        user_block.write(b"MATLAB 7.3 MAT-file")
    return Recording(path)


def write_unsupported_files(output_directory: Path, samples: Array) -> None:
    """Writes files that corral must reject with an error that names the unsupported encoding."""
    with h5py.File(output_directory / "filter_401.h5", "w") as file:
        dataset = file.create_dataset(
            "raw", samples.shape, "u2", chunks=samples.shape, compression=401, allow_unknown_filter=True
        )
        dataset.id.write_direct_chunk((0, 0), b"only the plug-in knows")
