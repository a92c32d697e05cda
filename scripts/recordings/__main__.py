"""Writes a recording in every format, checks the files with third-party readers, and writes expected.json."""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from . import WRITERS, hdf5
from .common import GAP_INDEX, Array, Recording


def compute_expected_values(output_directory: Path, recording: Recording, samples: Array) -> dict[str, Any]:
    """Returns the recording's entry in expected.json. Statistics cover the first four channels."""
    sample_count, channel_count = samples.shape
    values = samples * recording.gain + recording.offset
    if recording.read_back:
        np.testing.assert_allclose(recording.read_back()[:, :channel_count], values, rtol=1e-6, atol=1e-6)
    gap_index = GAP_INDEX if recording.has_gap else None
    correlations = np.asarray(np.corrcoef(values[:gap_index, :4], rowvar=False))
    return {
        "path": str(recording.path.relative_to(output_directory)),
        "flags": recording.flags,
        "channels": channel_count,
        "samples": sample_count,
        "sample_rate_hz": recording.sample_rate,
        "first_channels": recording.labels and recording.labels[:4],
        "first_positions": recording.positions and recording.positions[:4],
        "gap_at": gap_index,
        "signs": np.sign(np.ones(channel_count) * recording.gain).astype(int).tolist(),
        "mean": values[:, :4].mean(axis=0).tolist(),
        "std": values[:, :4].std(axis=0).tolist(),
        "r": {f"r{i}{j}": correlations[i, j] for i, j in itertools.combinations(range(4), 2)},
    }


def generate_samples(sample_count: int, channel_count: int) -> Array:
    """Returns int16 channels that have a common signal, independent noise and an offset."""
    rng = np.random.default_rng(0)
    common_signal = rng.normal(0, 30, (sample_count, 1)) * rng.uniform(-1, 2, channel_count)
    noise = rng.normal(0, 20, common_signal.shape)
    offsets = rng.uniform(-100, 100, channel_count)
    return (common_signal + noise + offsets).astype("<i2")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recordings", description=__doc__)
    parser.add_argument("output_directory", type=Path, help="must not exist")
    parser.add_argument("--samples", type=int, default=256, help="a multiple of 128")
    parser.add_argument("--channels", type=int, default=12, help="a multiple of 6")
    arguments = parser.parse_args()
    output_directory = arguments.output_directory
    samples = generate_samples(arguments.samples, arguments.channels)
    output_directory.mkdir()
    np.save(output_directory / "samples.npy", samples)
    hdf5.write_unsupported_files(output_directory, samples[: 2 * GAP_INDEX])
    entries = []
    for name, writer in WRITERS.items():
        recording = writer(output_directory / name, samples)
        entries.append(json.dumps(compute_expected_values(output_directory, recording, samples)))
    (output_directory / "expected.json").write_text("[\n" + ",\n".join(entries) + "\n]\n")


main()
