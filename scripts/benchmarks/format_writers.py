"""Writes large recordings in the formats whose test fixtures have a fixed size."""

import json
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import nibabel
import numpy as np
import scipy.io
from recordings import axion
from recordings.binary import encode_qstring
from recordings.brainwave import encode_brainwave_6_settings
from recordings.common import SAMPLE_RATE, Array, Recording, Writer

CHUNK_FRAMES = 10_000
INTAN_BLOCK_FRAMES = 128
BRAINWAVE_BASELINE = 2048
SPARSE_BLOCK_FRAMES = 2000
SNIPPET_FRAMES = 40


def write_eeglab(path: Path, samples: Array) -> Recording:
    samples.astype("<f4").tofile(path.with_suffix(".fdt"))
    frame_count, channel_count = samples.shape
    numbers = {"srate": SAMPLE_RATE, "nbchan": channel_count, "pnts": frame_count, "trials": 1}
    fields: dict[str, Any] = {name: float(value) for name, value in numbers.items()}
    fields["data"] = path.with_suffix(".fdt").name
    scipy.io.savemat(path.with_suffix(".set"), fields, appendmat=False)
    return Recording(path.with_suffix(".set"))


def write_suite2p(path: Path, samples: Array) -> Recording:
    (path / "plane0").mkdir(parents=True)
    np.save(path / "plane0/F.npy", np.ascontiguousarray(samples.T, "f4"))
    np.save(path / "plane0/iscell.npy", np.ones((samples.shape[1], 2)))
    return Recording(path)


def write_cifti(path: Path, samples: Array) -> Recording:
    cifti: Any = nibabel.cifti2
    frame_count, channel_count = samples.shape
    vertices = cifti.BrainModelAxis.from_surface(range(channel_count), channel_count, "CortexLeft")
    image = cifti.Cifti2Image(samples.astype("f4"), (cifti.SeriesAxis(0, 1, frame_count), vertices))
    image.nifti_header.set_intent("ConnDenseSeries")
    image.to_filename(path.with_suffix(".dtseries.nii"))
    return Recording(path.with_suffix(".dtseries.nii"))


def write_rhs(path: Path, samples: Array) -> Recording:
    """The format stores a stimulation word for each sample, which doubles the size of the file."""
    frame_count, channel_count = samples.shape
    header = struct.pack("<Ihhf48xf8x", 0xD69127AC, 3, 0, SAMPLE_RATE, 1e-6) + 3 * encode_qstring("")
    header += struct.pack("<hh", 0, 14) + encode_qstring("n/a") + struct.pack("<h", 1)
    header += 2 * encode_qstring("A") + struct.pack("<3h", 1, channel_count, channel_count)
    for channel in range(channel_count):
        header += 2 * encode_qstring(f"A-{channel:03}") + struct.pack("<4h22x", channel, channel, 0, 1)
    block_shape = (channel_count, INTAN_BLOCK_FRAMES)
    fields = [("times", "<i4", INTAN_BLOCK_FRAMES), ("samples", "<u2", block_shape)]
    blocks = np.zeros(frame_count // INTAN_BLOCK_FRAMES, [*fields, ("stimulation", "<u2", block_shape)])
    blocks["times"] = np.arange(frame_count).reshape(len(blocks), -1)
    blocks["samples"] = (samples.view("<u2") ^ 0x8000).reshape(len(blocks), -1, channel_count).mT
    with open(path.with_suffix(".rhs"), "wb") as file:
        file.write(header)
        blocks.tofile(file)
    return Recording(path.with_suffix(".rhs"))


def create_brainwave_6_file(path: Path, samples: Array) -> h5py.File:
    file = h5py.File(path.with_suffix(".brw"), "w")
    file["ExperimentInfo"] = encode_brainwave_6_settings(SAMPLE_RATE, list(range(samples.shape[1])))
    return file


def write_brainwave_6(path: Path, samples: Array) -> Recording:
    with create_brainwave_6_file(path, samples) as file:
        file["TOC"] = [[0, len(samples)]]
        file["Well_A1/Raw"] = (samples + BRAINWAVE_BASELINE).view("<u2").ravel()
    return Recording(path.with_suffix(".brw"))


def write_sparse_brw(path: Path, samples: Array) -> Recording:
    """Stores one snippet of each channel in each block, which is 2% of the samples."""
    frame_count, channel_count = samples.shape
    block_starts = np.arange(0, frame_count, SPARSE_BLOCK_FRAMES)
    channels = np.arange(channel_count)
    fields = [("electrode", "<i4"), ("size", "<i4"), ("start", "<i8"), ("end", "<i8")]
    records = np.zeros((len(block_starts), channel_count), [*fields, ("samples", "<u2", SNIPPET_FRAMES)])
    offsets = np.random.default_rng(0).integers(SPARSE_BLOCK_FRAMES - SNIPPET_FRAMES, size=records.shape)
    records["electrode"] = channels
    records["size"] = records.itemsize - 8
    records["start"] = block_starts[:, None] + offsets
    records["end"] = records["start"] + SNIPPET_FRAMES
    frames = records["start"][..., None] + np.arange(SNIPPET_FRAMES)
    records["samples"] = samples[frames, channels[:, None]] + BRAINWAVE_BASELINE
    with create_brainwave_6_file(path, samples) as file:
        file["TOC"] = np.stack([block_starts, block_starts + SPARSE_BLOCK_FRAMES], axis=1)
        file["Well_A1/EventsBasedSparseRaw"] = records.view("u1").ravel()
        file["Well_A1/EventsBasedSparseRawTOC"] = np.arange(len(records)) * records[0].nbytes
    return Recording(path.with_suffix(".brw"))


def encode_ibm_floats(samples: Array) -> Array:
    """Every value has the exponent of 16-bit integers, so its fraction may not be normalised."""
    values = samples.astype("i4")
    signs = (values < 0).astype("u4") << 31
    return np.asarray(signs | 0x44 << 24 | np.abs(values).astype("u4") << 8, ">u4")


def write_segy(path: Path, samples: Array, format_code: int) -> Recording:
    """Writes a trace for each channel. Only revision 2 allows so many samples in a trace."""
    header = bytearray(3600)
    struct.pack_into(">H", header, 3216, 1_000_000 // SAMPLE_RATE)
    struct.pack_into(">H", header, 3224, format_code)
    struct.pack_into(">I", header, 3268, len(samples))
    struct.pack_into(">H", header, 3500, 0x200)
    with open(path.with_suffix(".sgy"), "wb") as file:
        file.write(header)
        file.writelines(
            bytes(240) + SEGY_ENCODERS[format_code](trace).tobytes()
            for trace in np.ascontiguousarray(samples.T)
        )
    return Recording(path.with_suffix(".sgy"))


# By sample format code.
SEGY_ENCODERS: dict[int, Callable[[Array], Array]] = {
    1: encode_ibm_floats,
    3: partial(np.asarray, dtype=">i2"),
    5: partial(np.asarray, dtype=">f4"),
}


def write_hdf5(path: Path, samples: Array, **options: Any) -> Recording:
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file.create_dataset("signal", data=samples, chunks=(CHUNK_FRAMES, samples.shape[1]), **options)
    return Recording(path.with_suffix(".h5"))


def write_hdf5_link(path: Path, samples: Array) -> Recording:
    target = write_hdf5(path.with_name("target"), samples).path
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file["signal"] = h5py.ExternalLink(target.name, "/signal")
    return Recording(path.with_suffix(".h5"))


def compress_with_blosc(chunk: Array) -> bytes:
    """Uses SpikeInterface's default: zstd at level 5, after a bit shuffle."""
    options = hdf5plugin.Blosc(cname="zstd", clevel=5, shuffle=hdf5plugin.Blosc.BITSHUFFLE)
    with h5py.File("memory", "w", driver="core", backing_store=False) as file:
        dataset = file.create_dataset("chunk", data=chunk, chunks=chunk.shape, **options)
        return bytes(dataset.id.read_direct_chunk((0, 0))[1])


def write_zarr(path: Path, samples: Array, is_compressed: bool) -> Recording:
    path = path.with_suffix(".zarr")
    path.mkdir()
    blosc = {"id": "blosc", "cname": "zstd", "clevel": 5, "shuffle": 2, "blocksize": 0}
    metadata = {
        "zarr_format": 2,
        "shape": samples.shape,
        "chunks": (CHUNK_FRAMES, samples.shape[1]),
        "dtype": samples.dtype.str,
        "compressor": blosc if is_compressed else None,
        "fill_value": 0,
        "order": "C",
        "filters": None,
    }
    (path / ".zarray").write_text(json.dumps(metadata))
    encode_chunk: Callable[[Array], bytes] = compress_with_blosc if is_compressed else np.ndarray.tobytes
    padded = np.pad(samples, [(0, -len(samples) % CHUNK_FRAMES), (0, 0)])
    for index, chunk in enumerate(np.split(padded, len(padded) // CHUNK_FRAMES)):
        (path / f"{index}.0").write_bytes(encode_chunk(chunk))
    return Recording(path)


def write_axion_spikes(path: Path, frames: Array, channels: Array) -> Path:
    """Writes one well of 8 x 8 electrodes."""
    electrodes = {channel: (1, 1, channel // 8 + 1, channel % 8 + 1) for channel in range(64)}
    seconds = (frames[-1] + 1) / axion.SAMPLE_RATE
    contents = axion.encode_current_file(electrodes, seconds, axion.encode_records(frames, channels))
    path.with_suffix(".spk").write_bytes(contents)
    return path.with_suffix(".spk")


def write_phy_spikes(path: Path, frames: Array, channels: Array) -> Path:
    path.mkdir()
    np.save(path / "spike_times.npy", frames.astype("u8"))
    np.save(path / "spike_clusters.npy", channels.astype("i4"))
    (path / "params.py").write_text(f"sample_rate = {axion.SAMPLE_RATE}\n")
    return path


LARGE_WRITERS: dict[str, Writer] = {
    "brainwave_6": write_brainwave_6,
    "brw_sparse": write_sparse_brw,
    "cifti": write_cifti,
    "eeglab": write_eeglab,
    "hdf5_blosc": partial(write_hdf5, **hdf5plugin.Blosc(cname="lz4")),
    "hdf5_float16": partial(write_hdf5, dtype="f2"),
    "hdf5_link": write_hdf5_link,
    "hdf5_lz4": partial(write_hdf5, shuffle=True, **hdf5plugin.LZ4(nbytes=1 << 16)),
    "hdf5_lzf": partial(write_hdf5, shuffle=True, compression="lzf"),
    "rhs": write_rhs,
    "segy_float32": partial(write_segy, format_code=5),
    "segy_ibm": partial(write_segy, format_code=1),
    "segy_int16": partial(write_segy, format_code=3),
    "suite2p": write_suite2p,
    "zarr": partial(write_zarr, is_compressed=False),
    "zarr_blosc": partial(write_zarr, is_compressed=True),
}
