"""Helpers for the scripts that compare the inputs of the Python package with files."""

import shutil
import warnings
from pathlib import Path

import corral
import numpy as np

from common import run_corral

rng = np.random.default_rng(0)
RATE = 250
LABELS = ["Fz", "Cz", "Pz", "C3", "C4"]
SAMPLES = 100 * (rng.normal(size=(3000, len(LABELS))) + rng.normal(size=(3000, 1)))

# The findings about these short random signals are not under test.
warnings.simplefilter("ignore", corral.QualityWarning)


def read_result_files(directory):
    paths = [path for path in Path(directory).iterdir() if path.suffix in (".npy", ".csv", ".gz")]
    assert paths, directory
    return {path.name: path.read_bytes() for path in paths}


def assert_same_results(arguments, *recordings, ignored_files=(), **options):
    """Asserts that each recording gives the files of `corral correlate ARGUMENTS`. Returns the last run."""
    run_corral(f"correlate {arguments} --force --out expected")
    expected = read_result_files("expected")
    for index, recording in enumerate(recordings):
        shutil.rmtree("actual", ignore_errors=True)
        run = corral.correlate(recording, out="actual", **options)
        actual = read_result_files("actual")
        assert actual.keys() == expected.keys(), (arguments, index, actual.keys(), expected.keys())
        for name in expected.keys() - set(ignored_files):
            assert actual[name] == expected[name], (
                arguments,
                index,
                name,
                actual[name][:600],
                expected[name][:600],
            )
    return run
