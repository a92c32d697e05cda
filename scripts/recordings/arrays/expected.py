"""The entries of expected.json."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..common import Array

Entry = dict[str, Any]
RNG = np.random.default_rng(0)


def generate_samples(*shape: int) -> Array:
    """Returns integer-valued float32 noise."""
    return RNG.normal(500, 100, shape).round().astype("f4")


def create_entry(
    command_input: str,
    segments: Sequence[Array],
    findings: Sequence[str] = (),
    start_times: Sequence[float] | None = None,
    **info: Any,
) -> Entry:
    """Describes a path with flags. Time is the first axis of each segment, and `info` has keys of
    `corral info --json`."""
    path, _, flags = command_input.partition(" ")
    tables = [np.asarray(segment, "f8").reshape(len(segment), -1) for segment in segments]
    pairs = np.triu_indices(tables[0].shape[1], 1)
    info["channels"] = tables[0].shape[1]
    if "invalid_time" not in findings:
        info["mean"] = np.concatenate(tables).mean(axis=0).round(6).tolist()
    return {
        "path": path,
        "flags": flags,
        "info": info,
        "findings": list(findings),
        "segment_lengths": [len(table) for table in tables],
        "start_times": start_times and list(start_times),
        "r": [np.asarray(np.corrcoef(table.T))[pairs].round(7).tolist() for table in tables],
    }
