"""TIFF files that tifffile reads, and ScanImage files that roiextractors reads."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from roiextractors import ScanImageImagingExtractor

from ..common import Array
from .expected import RNG, Entry, create_entry, generate_samples

FRAME_RATE = 30


def generate_movie(*shape: int) -> Array:
    return generate_samples(*shape, 2, 2).astype("u2")


def write_tiff(path: str, pixels: Array, **options: Any) -> None:
    options.setdefault("photometric", "minisblack")
    tifffile.imwrite(path, pixels, **options)


def write_scanimage_file(path: str, frames: Array, settings: dict[str, Any], numbers: Array) -> None:
    """`frames` has the axes frame, channel, y and x. `numbers` counts the scanned frames from 1."""
    settings = {"hRoiManager.scanFrameRate": FRAME_RATE, "hChannels.channelSave": 1} | settings
    text = "".join(f"SI.{key} = {value}\n" for key, value in settings.items()).encode() + b"\0"
    header = struct.pack("<2s3HQ4I", b"II", 43, 8, 0, 32 + len(text), 0x07030301, 4, len(text), 0)
    contents = header + text
    pages = [(number, page) for number, frame in zip(numbers, frames, strict=True) for page in frame]
    for index, (number, page) in enumerate(pages):
        description = f"frameNumbers = {number}\nframeTimestamps_sec = {(number - 1) / FRAME_RATE:.9f}\n\0"
        pixel_offset = len(contents) + 16 + 20 * 10
        end = pixel_offset + page.nbytes + len(description)
        tags = [(256, 3, 1, 2), (257, 3, 1, 2), (258, 3, 1, 16), (262, 3, 1, 1)]
        tags += [(270, 2, len(description), pixel_offset + page.nbytes), (273, 16, 1, pixel_offset)]
        tags += [(278, 3, 1, 2), (279, 16, 1, page.nbytes), (305, 2, len(text), 32), (339, 3, 1, 2)]
        contents += struct.pack("<Q", len(tags)) + b"".join(struct.pack("<2H2Q", *tag) for tag in tags)
        contents += struct.pack("<Q", end if index + 1 < len(pages) else 0)
        contents += page.tobytes() + description.encode()
    Path(path).write_bytes(contents)


def write_scanimage() -> Iterator[Entry]:
    # Two channels at three depths, and one flyback frame.
    frames = generate_movie(24, 2)
    volume = {
        "hChannels.channelSave": "[1 2]",
        "hChannels.channelName": "{'Channel 1' 'Channel 2'}",
        "hRoiManager.scanVolumeRate": FRAME_RATE / 4,
        "hStackManager.enable": "true",
        "hStackManager.stackMode": "'fast'",
        "hStackManager.numSlices": 3,
        "hStackManager.actualNumSlices": 3,
        "hStackManager.framesPerSlice": 1,
        "hStackManager.numFramesPerVolume": 3,
        "hStackManager.numFramesPerVolumeWithFlyback": 4,
    }
    write_scanimage_file("scanimage.tif", frames, volume, np.arange(1, 25))
    reader = ScanImageImagingExtractor(file_paths=["scanimage.tif"], channel_name="Channel 2", plane_index=2)
    rate = reader.get_sampling_frequency()
    yield create_entry("scanimage.tif --stream channel2/slice3", [reader.get_series()], rate_hz=rate)

    # A later file of an acquisition starts within a volume, and here it also lacks some frames.
    numbers = np.r_[103:119, 122:138]
    frames = generate_movie(len(numbers), 1)
    write_scanimage_file("scanimage_later.tif", frames, volume | {"hChannels.channelSave": 2}, numbers)
    plane = frames[(numbers - 1) % 4 == 0]
    start_times = [104 / FRAME_RATE, 124 / FRAME_RATE]
    yield create_entry("scanimage_later.tif --stream slice1", [plane[:4], plane[4:]], (), start_times)

    # Two visits to each of two depths, with four means of two frames in each visit.
    slow = {"hStackManager.numSlices": 2, "hStackManager.framesPerSlice": 8, "hScan2D.logAverageFactor": 2}
    frames = generate_movie(16, 2)
    slow_settings = slow | {"hChannels.channelSave": "[3;4]"}
    write_scanimage_file("scanimage_slow.tif", frames, slow_settings, np.arange(2, 33, 2))
    visits = [frames[4:8, 0], frames[12:, 0]]
    yield create_entry("scanimage_slow.tif --stream channel1/slice2", visits, rate_hz=FRAME_RATE / 2)

    frames = generate_movie(16, 1)
    stale = volume | {"hStackManager.enable": "false", "hChannels.channelSave": "[ 1 ]"}
    write_scanimage_file("scanimage_plane.tif", frames, stale, np.arange(1, 17))
    yield create_entry("scanimage_plane.tif", [frames], rate_hz=FRAME_RATE)
    mixed = volume | {"hScan2D.logAverageFactor": 3}
    write_scanimage_file("scanimage_mixed.tif", frames[:4], mixed, np.arange(3, 13, 3))


def format_ome_xml(uuid: str, contents: str) -> str:
    namespace = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><OME xmlns="{namespace}" UUID="urn:uuid:{uuid}">{contents}</OME>'


def write_ome() -> Iterator[Entry]:
    with tifffile.TiffWriter("series.ome.tif") as writer:
        writer.write(generate_movie(8), photometric="minisblack", metadata={"axes": "TYX"})
        metadata = {"axes": "TYX", "TimeIncrement": 50, "TimeIncrementUnit": "ms"}
        writer.write(generate_samples(9, 1, 3), photometric="minisblack", metadata=metadata)
    yield create_entry("series.ome.tif --stream series1", [tifffile.imread("series.ome.tif", series=0)])
    second = tifffile.imread("series.ome.tif", series=1)
    yield create_entry("series.ome.tif --stream series2", [second], rate_hz=20)

    # The camera is slower than requested, and pauses once.
    times = np.r_[0:12, 50:62] / 4
    metadata = {"axes": "TYX", "TimeIncrement": 0.1, "Plane": {"DeltaT": times.tolist()}}
    write_tiff("paused.ome.tif", generate_movie(24), metadata=metadata)
    movie = tifffile.imread("paused.ome.tif")
    yield create_entry("paused.ome.tif", [movie[:12], movie[12:]], ["inconsistent"], [0, 12.5], rate_hz=4)

    # A file for each channel and each half of the time. Only the first has the metadata.
    names = [f"set_c{channel}_t{half}.ome.tif" for channel in range(2) for half in range(2)]
    pages = "".join(
        f'<TiffData FirstC="{index // 2}" FirstT="{index % 2 * 4 + page}" IFD="{page}">'
        f'<UUID FileName="{name}">urn:uuid:{index}</UUID></TiffData>'
        for index, name in enumerate(names)
        for page in range(4)
    )
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" SizeX="2" SizeY="2" '
        f'SizeC="2" SizeZ="1" SizeT="8" TimeIncrement="0.1">{pages}</Pixels></Image>'
    )
    for index, name in enumerate(names):
        contents = f'<BinaryOnly MetadataFile="{names[0]}" UUID="urn:uuid:0"/>' if index else image
        write_tiff(name, generate_movie(4), description=format_ome_xml(str(index), contents), metadata=None)
    movie = tifffile.imread(names[0])
    yield create_entry(names[0], [movie[:, 0]], stream="channel1", rate_hz=10)
    yield create_entry(f"{names[0]} --stream channel2", [movie[:, 1]])
    yield create_entry(names[3], [movie[:, 1]], stream="channel2")


def write_stacks() -> Iterator[Entry]:
    movie = generate_movie(6, 3, 2)
    metadata = {"axes": "TZCYX", "finterval": 250, "tunit": "ms", "unit": "um"}
    write_tiff("hyperstack.tif", movie, imagej=True, metadata=metadata)
    # ImageJ writes its description in Latin-1.
    contents = Path("hyperstack.tif").read_bytes().replace(b"unit=um", "unit=µm".encode("latin-1"))
    Path("hyperstack.tif").write_bytes(contents)
    yield create_entry("hyperstack.tif --stream channel2/slice3", [movie[:, 2, 1]], rate_hz=4)
    Path("unknown_unit.tif").write_bytes(contents.replace(b"tunit=ms", b"tunit=fn"))

    description = "ImageJ=1.54\nimages=12\nchannels=2\nframes=6\norder=tzc\n"
    write_tiff("order.tif", generate_movie(12), description=description, metadata=None)
    yield create_entry("order.tif --stream channel2", [tifffile.imread("order.tif")[1]])

    batches = generate_movie(2, 5)
    for batch in batches:
        write_tiff("batches.tif", batch, append=True)
    yield create_entry("batches.tif --stream series2", [tifffile.imread("batches.tif", series=1)])
    yield create_entry("batches.tif --stream all", [np.concatenate(list(batches))])

    movie = generate_movie(8)
    write_tiff("contiguous.tif", movie)
    yield create_entry("contiguous.tif", [movie])
    with tifffile.TiffWriter("pages.tif", byteorder=">") as writer:
        for index, page in enumerate(movie):
            writer.write(page, photometric="miniswhite", compression="zlib" if index % 2 else None)
        writer.write(movie[0, :1], subfiletype=1)
    yield create_entry("pages.tif", [movie])
    write_tiff("half.tif", movie.astype("f2"), compression="zlib")
    yield create_entry("half.tif", [tifffile.imread("half.tif")])


def write_masks() -> Iterator[Entry]:
    movie = generate_samples(8, 3, 10).astype("u2")
    write_tiff("wide.tif", movie)
    labels = np.zeros((3, 10), "u1")
    labels[0, 1] = labels[1, 8] = 7
    labels[2, 9] = 200
    write_tiff("mask_white.tif", labels, photometric="miniswhite", compression="zlib")
    write_tiff("mask_bits.tif", labels > 0, photometric="miniswhite")
    for path in ["mask_white.tif", "mask_bits.tif"]:
        yield create_entry(f"wide.tif --mask {path}", [movie[:, tifffile.imread(path) > 0]])
    colours = RNG.integers(0, 65535, (3, 256), "u2")
    write_tiff("palette.tif", labels, photometric="palette", colormap=colours, compression="zlib")
    means = np.stack([movie[:, labels == label].mean(axis=1) for label in [7, 200]], axis=1)
    yield create_entry("wide.tif --atlas palette.tif", [means], labels=["7", "200"])


def write_files() -> Iterator[Entry]:
    yield from write_scanimage()
    yield from write_ome()
    yield from write_stacks()
    yield from write_masks()
