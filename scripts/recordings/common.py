"""The writer registry, the description that a writer returns, and helpers for all formats."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
SAMPLE_RATE = 20_000
# The first frame after the gap, in the files that have one. It is a multiple of every format's block length.
GAP_INDEX = 128
GAP_SECONDS = 2


@dataclass
class Recording:
    """A recording that has been written, and the metadata that corral should read from it."""

    path: Path
    # The flags that corral needs to read it.
    flags: str = ""
    sample_rate: float | None = SAMPLE_RATE
    # The physical value, in microvolts or without a unit, is sample * gain + offset.
    gain: float | Array = 1.0
    offset: float | Array = 0.0
    labels: list[str] | None = None
    positions: list[list[float]] | None = None
    has_gap: bool = False
    # Returns the physical values as a third-party library reads them.
    read_back: Callable[[], Array] | None = field(default=None, repr=False)


# Takes a path without an extension, and int16 samples with one column per channel.
Writer = Callable[[Path, Array], Recording]
WRITERS: dict[str, Writer] = {}


def register_writer(writer: Writer) -> Writer:
    """Registers the function `write_NAME` under NAME, which becomes the stem of its file."""
    WRITERS[writer.__name__.removeprefix("write_")] = writer
    return writer


def make_labels(samples: Array, prefix: str = "ch") -> list[str]:
    return [f"{prefix}{channel}" for channel in range(samples.shape[1])]


def make_signed_gains(samples: Array, gain: float) -> Array:
    """Returns `gain` for each channel, negated for every third one."""
    return np.where(np.arange(samples.shape[1]) % 3 == 1, -gain, gain)


def make_timestamps(samples: Array, has_gap: bool) -> Array:
    """Returns each frame's time in sample periods."""
    timestamps = np.arange(len(samples))
    if has_gap:
        timestamps[GAP_INDEX:] += GAP_SECONDS * SAMPLE_RATE
    return timestamps


def make_neo_reader(class_name: str, path: Path) -> Callable[[], Array]:
    """Returns a `Recording.read_back` that uses the given class of `neo.rawio`."""

    def read_values() -> Array:
        import neo.rawio

        reader = getattr(neo.rawio, class_name)(str(path))
        reader.parse_header()
        return read_neo_segments(reader, reader.segment_count(0))

    return read_values


def read_neo_segments(reader: Any, segment_count: int) -> Array:
    segments = [
        reader.get_analogsignal_chunk(seg_index=index, stream_index=0) for index in range(segment_count)
    ]
    return np.asarray(reader.rescale_signal_raw_to_float(np.concatenate(segments), "float64", stream_index=0))
