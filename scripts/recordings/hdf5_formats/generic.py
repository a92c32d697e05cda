"""Number formats, filters, chunk indices, unwritten chunks and links."""

import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from ..common import Array
from .common import Entry, create_entry, generate_samples

SAMPLES = generate_samples(101, 5)
H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS = 2


def read_entries(path: str) -> Iterator[Entry]:
    with h5py.File(path) as file:
        for name, dataset in file.items():
            yield create_entry(path, dataset.astype("f8")[:], name)


def create_typed_dataset(file: h5py.File, name: str, datatype: Any, data: Array, has_nbit: bool) -> None:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if has_nbit:
        properties.set_chunk((40, 3))
        properties.set_filter(h5py.h5z.FILTER_NBIT, 0, ())
    dataset = h5py.h5d.create(
        file.id, name.encode(), datatype, h5py.h5s.create_simple(data.shape), properties
    )
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, data)


def write_number_formats() -> Iterator[Entry]:
    with h5py.File("numbers.h5", "w", libver="latest") as file:
        for name, base, precision, offset, has_nbit in [
            ("int12_nbit", h5py.h5t.STD_I16LE, 12, 0, True),
            ("int12_shifted", h5py.h5t.STD_I16BE, 12, 3, False),
            ("uint10_shifted_nbit", h5py.h5t.STD_U16LE, 10, 4, True),
            ("int24", h5py.h5t.STD_I32LE, 24, 0, False),
        ]:
            datatype = base.copy()
            datatype.set_precision(precision)
            datatype.set_offset(offset)
            create_typed_dataset(file, name, datatype, SAMPLES + 500 * name.startswith("u"), has_nbit)
        bfloat16 = h5py.h5t.IEEE_F32LE.copy()
        bfloat16.set_fields(15, 7, 8, 0, 7)
        bfloat16.set_precision(16)
        bfloat16.set_size(2)
        create_typed_dataset(file, "bfloat16", bfloat16, SAMPLES / 7, has_nbit=False)
        file["float16"] = (SAMPLES / 7).astype("<f2")
        file.create_dataset("float16_subnormal", data=(SAMPLES / 1e6).astype(">f2"), chunks=(40, 2))
        file["bool"] = SAMPLES > 0
    yield from read_entries("numbers.h5")


def write_filters() -> Iterator[Entry]:
    # Repetition makes every codec emit matches, instead of storing the chunk as it is.
    samples = np.tile(generate_samples(37, 5, deviation=3), (11, 1))
    with h5py.File("filters.h5", "w", libver="latest") as file:
        file.create_dataset("lzf", data=samples, compression="lzf", chunks=(300, 3))
        file.create_dataset("lzf_shuffle", data=samples, compression="lzf", shuffle=True, fletcher32=True)
        file.create_dataset("lz4_blocks", data=samples, chunks=(400, 5), **hdf5plugin.LZ4(nbytes=1024))
        for codec, shuffle, chunk_frames in [
            ("blosclz", 1, 407),
            ("lz4", 0, 256),
            ("lz4hc", 2, 407),
            ("zlib", 1, 256),
            ("zstd", 2, 256),
        ]:
            blosc = hdf5plugin.Blosc(cname=codec, shuffle=shuffle)
            file.create_dataset(f"blosc_{codec}", data=samples, chunks=(chunk_frames, 5), **blosc)
    yield from read_entries("filters.h5")


def write_chunk_indices() -> Iterator[Entry]:
    with h5py.File("indices.h5", "w", libver="latest") as file:
        implicit = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        implicit.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        file.create_dataset("implicit", data=SAMPLES, chunks=(40, 3), maxshape=(120, 12), dcpl=implicit)
        file.create_dataset("single", data=SAMPLES, chunks=SAMPLES.shape, compression="gzip")
        for name, max_shape in [
            ("fixed_array", (200, 12)),
            ("extensible_rows", (None, 12)),
            ("extensible_columns", (200, None)),
            ("btree_2", (None, None)),
        ]:
            file.create_dataset(name, data=SAMPLES, chunks=(40, 3), maxshape=max_shape)
        # h5py does not wrap this option, so it is called in the library that h5py has loaded.
        edge = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        edge.set_chunk((40, 3))
        library = ctypes.CDLL(h5py.h5p.__file__)
        assert library.H5Pset_chunk_opts(ctypes.c_int64(edge.id), H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) == 0
        edge.set_shuffle()
        file.create_dataset("unfiltered_edges", data=SAMPLES, dcpl=edge)
    yield from read_entries("indices.h5")


def write_unwritten_parts() -> Iterator[Entry]:
    path = "unwritten.h5"
    samples = generate_samples(400, 3) + 2048
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("interrupted", samples.shape, "u2", chunks=(50, 3))[:210] = samples[:210]
        yield create_entry(path, samples[:210], "interrupted", findings=["truncated"])

        dataset = file.create_dataset(
            "hole", samples.shape, "u2", chunks=(50, 2), compression="gzip", fillvalue=7
        )
        dataset[:120] = samples[:120]
        dataset[260:] = samples[260:]
        findings = ["truncated", "invalid_time"]
        yield create_entry(path, samples, "hole", segments=[[0, 120], [260, 400]], findings=findings)

        file.create_dataset("contiguous", samples.shape, "u2")[:210] = samples[:210]
        yield create_entry(path, samples, "contiguous", segments=[[0, 210]], findings=findings)

        dataset = file.create_dataset("channel", samples.shape, "u2", chunks=(400, 1))
        dataset[:, ::2] = samples[:, ::2]
        yield create_entry(
            path, samples[:, ::2], "channel", left_out=["1"], findings=["truncated", "bad_channels"]
        )

        # Silence is a regular value of a raster, even at its end.
        raster = (samples > 2090) & (np.arange(400) < 300)[:, None]
        yield create_entry(path, file.create_dataset("raster", data=raster.astype("u1"))[:], "raster")

    for path, chunks, frame_count in [("truncated.h5", None, 383), ("truncated_chunks.h5", (50, 3), 350)]:
        with h5py.File(path, "w") as file:
            file.create_dataset("signal", data=samples, chunks=chunks)
        os.truncate(path, os.path.getsize(path) - 100)
        yield create_entry(path, samples[:frame_count], findings=["truncated"])


def write_links() -> Iterator[Entry]:
    coordinates = np.arange(10.0).reshape(5, 2)
    Path("parts").mkdir()
    with h5py.File("parts/raw.h5", "w") as file:
        file.create_dataset("day/signal", data=SAMPLES, compression="gzip")
        file["alias"] = h5py.SoftLink("day/signal")
    with h5py.File("parts/index.h5", "w") as file:
        file["signal"] = h5py.ExternalLink("raw.h5", "/alias")
    with h5py.File("linked.h5", "w", libver="latest") as file:
        file["session"] = h5py.ExternalLink("parts/index.h5", "/")
        # So many links are stored in a fractal heap.
        for index in range(12):
            file[f"setting_{index}"] = index
    # This link resolves once a test has moved the file to parts/.
    with h5py.File("outside.h5", "w") as file:
        file["signal"] = h5py.ExternalLink("../linked.h5", "/session/signal")
    with h5py.File("parts/moved.h5", "w") as file:
        file["signal"] = h5py.ExternalLink("/former/directory/raw.h5", "/day/signal")
    for path, name in [("linked.h5", "session/signal"), ("parts/moved.h5", "signal")]:
        with h5py.File(path) as file:
            yield create_entry(path, file[name][:])

    with h5py.File("virtual_beside.h5", "w") as file:
        file["signal"] = SAMPLES
        layout = h5py.VirtualLayout((len(SAMPLES),), "i2")
        layout[:] = h5py.VirtualSource(file["signal"])[:, 0]
        file.create_virtual_dataset("first_channel", layout)
    yield create_entry("virtual_beside.h5", SAMPLES)

    # In each of these files, only the coordinates can be read.
    for kind in ["virtual", "dangling", "soft_link", "cycle", "complex", "records"]:
        with h5py.File(f"unreadable_{kind}.h5", "w", libver="latest") as file:
            file["coordinates"] = coordinates
            if kind == "virtual":
                layout = h5py.VirtualLayout(SAMPLES.shape, "i2")
                layout[:] = h5py.VirtualSource("parts/raw.h5", "day/signal", SAMPLES.shape)
                file.create_virtual_dataset("signal", layout)
            elif kind == "soft_link":
                file["signal"] = h5py.SoftLink("/deleted")
            elif kind == "complex":
                file["signal"] = SAMPLES[:20].astype("c8")
            elif kind == "records":
                file["signal"] = np.rec.fromarrays(list(SAMPLES.T))
            else:
                target = "missing.h5" if kind == "dangling" else "unreadable_cycle.h5"
                file["signal"] = h5py.ExternalLink(target, "/signal")


def write_files() -> Iterator[Entry]:
    yield from write_number_formats()
    yield from write_filters()
    yield from write_chunk_indices()
    yield from write_unwritten_parts()
    yield from write_links()
