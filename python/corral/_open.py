"""Creates the results object that suits a run's job."""

import json
from pathlib import Path
from typing import Any

from . import _native
from ._files import TemporaryDirectoryOwner, load_files
from ._maps import Maps
from ._results import Results
from ._run import Run
from ._section import Section
from ._states import States
from ._study import Study
from ._types import AnyPath

RESULT_CLASSES: dict[str, type[Results]] = {
    "correlate": Run,
    "networks": Run,
    "states": States,
    "study": Study,
    "fmri": Maps,
    "stack": Section,
    "migrate": Section,
}


def open(directory: AnyPath) -> Any:
    """Open the results in the output directory of any job. Large files are memory-mapped.

    The result is what the job's function returns, such as a `Run` or a `Study`.
    """
    return load_results(*_native.open_results(Path(directory).expanduser().resolve(strict=True)))


def load_results(
    record_json: str, descriptors: dict[str, int], directory: Path | None, is_temporary: bool
) -> Results:
    """Take ownership of the descriptors and the temporary directory that the native module returns."""
    owner = TemporaryDirectoryOwner(directory) if directory and is_temporary else None
    record = json.loads(record_json)
    result_class = RESULT_CLASSES.get(record["job"]["command"], Results)
    results = result_class(record_json, load_files(descriptors), directory, owner)
    # Parsing it again would be a noticeable part of a small call.
    results.record = record
    return results
