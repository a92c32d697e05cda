"""Assertions for the tests of the Python package."""

from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np


@contextmanager
def assert_raises(error_type, expected_message):
    try:
        yield
    except error_type as error:
        assert expected_message in str(error), error
    else:
        raise AssertionError(
            f"expected {error_type.__name__} with {expected_message!r}, but nothing was raised"
        )


def assert_arrays_match_directory(run, run_directory):
    paths = list(Path(run_directory).glob("*.npy"))
    assert paths
    for path in paths:
        assert run.array(path.stem).tobytes() == np.load(path).tobytes(), path


def run_checks(namespace):
    """Calls each function in `namespace` whose name starts with `check_`, in a directory of its own."""
    for name, check in list(namespace.items()):
        if name.startswith("check_"):
            Path(name).mkdir()
            with chdir(name):
                check()
