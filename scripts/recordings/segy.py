"""Writes SEG-Y files with segyio, and the values that segyio reads from them to expected.json.

python scripts/recordings/segy.py tests/recordings/segy
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import segyio
from segyio import TraceField

# Seismic, sweep, unknown, dead, vibrator ground force and seismic.
TRACE_CODES = (1, 6, 0, 2, 20, 1)
LIVE_INDICES = [0, 2, 5]
SAMPLE_COUNT = 32
# Each file's name, sample format code and byte order.
FILES = (("ibm", 1, "big"), ("int16", 3, "big"), ("float64", 6, "little"), ("uint32", 10, "big"))


def write_file(path: Path, format_code: int, byte_order: str) -> None:
    spec = segyio.spec()
    spec.format = format_code
    spec.endian = byte_order
    spec.tracecount = len(TRACE_CODES)
    spec.samples = 4.0 * np.arange(SAMPLE_COUNT)
    samples = np.random.default_rng(0).uniform(0, 1000, (len(TRACE_CODES), SAMPLE_COUNT))
    with segyio.create(str(path), spec) as file:
        file.text[0] = segyio.tools.create_text_header({1: "Random samples"})
        file.trace = samples.astype(file.dtype)
        for index, code in enumerate(TRACE_CODES):
            file.header[index] = {
                TraceField.TraceIdentificationCode: code,
                TraceField.TraceWeightingFactor: index,
                TraceField.GroupX: 10 * index,
                TraceField.DelayRecordingTime: 125,
                TraceField.ScalarTraceHeader: -10,
            }


def read_expected_values(path: Path, byte_order: str) -> dict[str, Any]:
    """Returns the file's entry in expected.json. segyio leaves the weighting to its caller."""
    with segyio.open(str(path), ignore_geometry=True, endian=byte_order) as file:
        gains = 0.5 ** file.attributes(TraceField.TraceWeightingFactor)[:]
        values = (file.trace.raw[:] * gains[:, None])[LIVE_INDICES]
        return {
            "path": f"segy/{path.name}",
            "flags": "",
            "labels": [str(index) for index in LIVE_INDICES],
            "samples": len(file.samples),
            "start_s": file.samples[0] / 1000,
            "mean": values.mean(axis=1).tolist(),
            "std": values.std(axis=1).tolist(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="must not exist")
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir()
    entries = []
    for name, format_code, byte_order in FILES:
        path = output_directory / f"{name}.sgy"
        write_file(path, format_code, byte_order)
        entries.append(json.dumps(read_expected_values(path, byte_order)))
    (output_directory / "expected.json").write_text("[\n" + ",\n".join(entries) + "\n]\n")


if __name__ == "__main__":
    main()
