"""Writes tests/recordings/arrays. Also needs eeglabio, hdf5storage, pymatreader and roiextractors."""

import argparse
import contextlib
import json
from pathlib import Path

from . import imaging, matlab, tiff


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recordings.arrays", description=__doc__)
    parser.add_argument("output_directory", type=Path, help="must not exist")
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir()
    with contextlib.chdir(output_directory):
        entries = {
            "matlab": matlab.write_files(),
            "numpy": imaging.write_numpy_arrays(),
            "suite2p": imaging.write_suite2p(),
            "cifti": imaging.write_cifti(),
            "tiff": tiff.write_files(),
        }
        groups = [
            f'"{name}": [\n' + ",\n".join(map(json.dumps, group)) + "\n]" for name, group in entries.items()
        ]
        Path("expected.json").write_text("{" + ",\n".join(groups) + "}\n")


main()
