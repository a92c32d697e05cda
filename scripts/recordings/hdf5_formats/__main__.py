"""Writes the HDF5 fixtures and their expected.json, whose values come from h5py and neo."""

import argparse
import contextlib
import json
from pathlib import Path

from . import brw, generic, maxwell, mcs

parser = argparse.ArgumentParser(prog="python -m recordings.hdf5_formats", description=__doc__)
parser.add_argument("output_directory", type=Path, help="must not exist")
output_directory = parser.parse_args().output_directory
output_directory.mkdir()
with contextlib.chdir(output_directory):
    entries = [*generic.write_files(), *brw.write_files(), *maxwell.write_files(), *mcs.write_files()]
    Path("expected.json").write_text("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n")
