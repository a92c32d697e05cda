"""The samples of the fixtures, and the entries of expected.json."""

from typing import Any

import numpy as np

from ..common import Array

Entry = dict[str, Any]


def generate_samples(frame_count: int, channel_count: int, deviation: float = 40) -> Array:
    """Returns independent int16 channels around zero."""
    return np.random.default_rng(0).normal(0, deviation, (frame_count, channel_count)).astype("<i2")


def create_entry(path: str, values: Array, stream: str | None = None, **expected: Any) -> Entry:
    """`values` are the physical values of the default channels, with a row for each stored frame.

    A channel's checksum is the sum of its valid values, each weighted with its one-based frame number.
    """
    entry: Entry = {
        "path": path,
        "flags": f"--stream {stream}" if stream else "",
        "samples": len(values),
        "segments": [[0, len(values)]],
        "left_out": [],
        "events": [],
        "findings": [],
    } | expected
    frames = np.concatenate([np.arange(start, end) for start, end in entry["segments"]])
    return entry | {"checksums": ((frames + 1.0) @ values[frames].astype(float)).tolist()}
