"""The descriptions of inputs that the native module reads by attribute name.

They mirror the types of `corral_dataset::borrowed`, which documents each field.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .samples import ChunkedSamples, Samples

# The names of the properties or coordinates that hold x and y.
POSITION_NAMES = (("x", "y"), ("rel_x", "rel_y"), ("coordinates_x", "coordinates_y"))


@dataclass
class Channel:
    label: str
    channel_type: str | None = None
    is_bad: bool = False
    position: tuple[float, float] | None = None
    gain: float = 1.0
    offset: float = 0.0
    unit: str = ""


@dataclass
class Segment:
    frame_count: int
    start_seconds: float | None = None
    timestamps: Samples | None = None


@dataclass
class Event:
    onset_seconds: float
    duration_seconds: float
    label: str
    is_invalid: bool | None = None


@dataclass
class Metadata:
    channels: list[Channel]
    sample_rate: float | None = None
    segments: list[Segment] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    properties: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class TimeCoordinate:
    times: NDArray[np.float64]
    unit: str


@dataclass
class SpikeTrial:
    trains: list[NDArray[np.float64]]
    observed_interval: tuple[float, float] | None = None


@dataclass
class Column:
    """`values` is an index into the table's samples, float64 numbers, or int64 indices into `categories`."""

    heading: str
    values: int | NDArray[Any]
    categories: list[str] | None = None


@dataclass
class ArrayInput:
    samples: NDArray[Any]
    labels: list[str] | None = None


@dataclass
class TableInput:
    row_count: int
    columns: list[Column]
    samples: Samples | None


@dataclass
class SignalInput:
    samples: Samples
    metadata: Metadata
    time_coordinate: TimeCoordinate | None = None


@dataclass
class SpikeInput:
    trials: list[SpikeTrial]
    time_unit: str | None
    metadata: Metadata


Description: TypeAlias = ArrayInput | TableInput | SignalInput | SpikeInput


def format_label(label: object) -> str:
    return label.decode() if isinstance(label, bytes) else str(label)


def format_properties(properties: Mapping[str, Any]) -> dict[str, list[str]]:
    """Convert the properties that have one scalar for each channel to text."""
    arrays = {name: np.asarray(values) for name, values in properties.items()}
    return {
        name: list(map(format_label, array.tolist())) for name, array in arrays.items() if array.ndim == 1
    }


def set_positions(channels: list[Channel], points: Iterable[Any]) -> None:
    """Set the position of each channel to the first two coordinates of its point."""
    for channel, point in zip(channels, points, strict=True):
        channel.position = (float(point[0]), float(point[1]))


def set_named_positions(channels: list[Channel], properties: Mapping[str, Any]) -> None:
    """Set the positions from numeric properties such as `x` and `y`, if there are any."""
    for names in POSITION_NAMES:
        axes = [np.asarray(properties.get(name)) for name in names]
        if all(axis.dtype.kind in "iuf" for axis in axes):
            set_positions(channels, zip(*axes, strict=True))
            return


def apply_labels(description: Description, labels: Iterable[object]) -> None:
    """Replace the labels of the channels, or the headings of a table's numeric columns."""
    texts = list(map(format_label, labels))
    if isinstance(description, ArrayInput):
        description.labels = texts
        return
    if isinstance(description, TableInput):
        columns = [column for column in description.columns if isinstance(column.values, int)]
        _check_label_count(texts, len(columns))
        for column, text in zip(columns, texts, strict=True):
            column.heading = text
        return
    channels = description.metadata.channels
    _check_label_count(texts, len(channels))
    for channel, text in zip(channels, texts, strict=True):
        channel.label = text


def _check_label_count(labels: list[str], channel_count: int) -> None:
    if len(labels) != channel_count:
        raise ValueError(f"there are {len(labels)} labels for {channel_count} channels")


def iterate_chunked_samples(description: Description) -> Iterator[ChunkedSamples]:
    if isinstance(description, SignalInput) and isinstance(description.samples, ChunkedSamples):
        yield description.samples
    if isinstance(description, SignalInput | SpikeInput):
        for segment in description.metadata.segments:
            if isinstance(segment.timestamps, ChunkedSamples):
                yield segment.timestamps
