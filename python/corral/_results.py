"""What the results of every job have in common."""

import json
import shutil
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._files import Contents, TemporaryDirectoryOwner, parse_array, parse_image
from ._findings import Finding, list_findings
from ._labelled import LabelledArrays, concatenate_datasets, format_axis_names
from ._tables import Columns, build_frame, concatenate_frames, parse_factor, parse_headings, parse_table
from ._types import AnyPath

if TYPE_CHECKING:
    import pandas
    import xarray
    from matplotlib.axes import Axes

Panel: TypeAlias = "Callable[[Axes], object]"

RECORD_FILE = "run.json"
# The metric `density` is the one that a network has, which rounding and ties change.
PARAMETER_HEADINGS = {"density": "target_density"}


class MissingResultError(LookupError, AttributeError):
    """A result that the run does not have. It is an `AttributeError` too, so that `hasattr` works."""


class Results:
    """The results of a job. Printing them shows the job's summary, and they can be pickled."""

    # The table that `to_dataframe` returns by default.
    _DEFAULT_TABLE: ClassVar[str] = "findings"

    # An unpickled object has no directory.
    _directory: Path | None = None
    _owner: TemporaryDirectoryOwner | None = None

    def __init__(
        self,
        record_json: str,
        files: dict[str, Contents],
        directory: Path | None = None,
        owner: TemporaryDirectoryOwner | None = None,
    ) -> None:
        self._record = record_json
        self._files = files
        self._directory = directory
        self._owner = owner

    @cached_property
    def record(self) -> dict[str, Any]:
        """The contents of `run.json`."""
        return dict(json.loads(self._record))

    @property
    def directory(self) -> Path | None:
        """The directory of the results, or `None` if they are in memory.

        Without `out` it is temporary, and is removed when this object is.
        """
        return self._directory

    @property
    def files(self) -> list[str]:
        """The names of the result files."""
        return sorted(self._files)

    @property
    def findings(self) -> list[Finding]:
        """What corral assumed or left out, and what in the signal may distort the results."""
        return list_findings(self.record)

    @cached_property
    def variants(self) -> dict[str, Self]:
        """The results for each of several values of a parameter, by name, such as `dt-10ms` or `theta`.

        It is empty for a run with one value.
        """
        variants = {}
        for variant in self.record.get("variants", []):
            name = variant["directory"]
            paths = [path for path in self._files if path.startswith(f"{name}/")]
            files = {path.removeprefix(f"{name}/"): self._files[path] for path in paths}
            record_json = bytes(files.pop(RECORD_FILE)).decode()
            variants[name] = self._create_variant(name, record_json, files)
        return variants

    def array(self, name: str) -> NDArray[Any]:
        """Return a `.npy` result, such as `lags`, `p_values`, `degree` or `mean`. It is read-only."""
        return parse_array(f"{name}.npy", self._get_file(f"{name}.npy"))

    def table(self, name: str) -> Columns:
        """Return the columns of a `.csv` result, such as `channels` or `spikes`. Factors are text."""
        return parse_table(self.read_bytes(f"{name}.csv"), self._list_factor_headings(name))

    def image(self, name: str) -> Any:
        """Return a NIfTI result, such as `mean` or `seed_map`, as a nibabel image."""
        file_name = f"{name}.nii" if f"{name}.nii" in self._files else f"{name}.nii.gz"
        return parse_image(file_name, self._get_file(file_name))

    def read_bytes(self, file_name: str) -> bytes:
        """Return the contents of any result file, such as the `result` of `corral.run`."""
        return bytes(self._get_file(file_name))

    def to_dataframe(self, name: str | None = None) -> "pandas.DataFrame":
        """Return the findings or a `.csv` result as a DataFrame.

        With variants it has the rows of all, and starts with a column for their parameter.
        """
        name = name or self._DEFAULT_TABLE
        if name == "findings":
            import pandas

            return pandas.DataFrame(self.findings, columns=Finding._fields)
        if self.variants and f"{name}.csv" not in self._files:
            parts = [(parameters, leaf._build_frame(name)) for parameters, leaf in self._list_leaves()]
            return concatenate_frames(parts)
        return self._build_frame(name)

    @overload
    def to_xarray(self, name: None = None, *, packed: bool = False) -> "xarray.Dataset": ...
    @overload
    def to_xarray(self, name: str, *, packed: bool = False) -> "xarray.DataArray": ...
    def to_xarray(self, name: str | None = None, *, packed: bool = False) -> Any:
        """Return the arrays with labelled axes, as a Dataset, or the variable `name` as a DataArray.

        A matrix has the axes `channel_i` and `channel_j`. With `packed` it has one axis `pair` instead,
        and is not copied. Variants add an axis, such as `band`.
        """
        dataset = self._build_dataset(name, packed)
        return dataset if name is None else dataset[name]

    def save(self, directory: AnyPath) -> Path:
        """Write the results to `directory`, which must be new or empty, and return its path."""
        path = Path(directory).expanduser().absolute()
        if path.exists() and any(path.iterdir()):
            raise FileExistsError(f"{path} is not empty\n  help: give a new directory")
        path.mkdir(parents=True, exist_ok=True)
        for name, contents in self._files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(contents)
        self._save_subdirectories(path)
        (path / RECORD_FILE).write_text(self._record, "utf-8")
        return path

    def __repr__(self) -> str:
        return _native.rewrite_flags("\n".join(self.record["summary"]))

    def _repr_html_(self) -> str:
        from ._html import format_results

        return format_results(self)

    def __getstate__(self) -> dict[str, Any]:
        return {"_record": self._record, "_files": {name: bytes(file) for name, file in self._files.items()}}

    def _create_variant(self, name: str, record_json: str, files: dict[str, Contents]) -> Self:
        return type(self)(record_json, files, self._directory and self._directory / name, self._owner)

    def _get_file(self, file_name: str) -> Contents:
        if file_name not in self._files:
            self._check_no_variants(f"a {file_name}")
            message = f"the results have no {file_name}, only {', '.join(self.files) or RECORD_FILE}"
            hint = self._get_missing_file_hint(file_name)
            raise MissingResultError(f"{message}\n  help: {hint}" if hint else message)
        return self._files[file_name]

    def _check_no_variants(self, description: str) -> None:
        if names := list(self.variants):
            raise MissingResultError(
                f"the run has {description} for each of {', '.join(names)}\n"
                f"  help: select one, as in run.variants[{names[0]!r}]"
            )

    def _get_missing_file_hint(self, file_name: str) -> str | None:
        """Return the options that would have written `file_name`, if they are known."""
        return None

    def _list_headings(self, name: str) -> list[str]:
        return parse_headings(self._get_file(f"{name}.csv")[: 1 << 20] + b"\n")

    def _list_factor_headings(self, name: str) -> list[str]:
        """Return the columns of the table `name` that hold a study's factors."""
        return []

    def _list_leaves(self) -> list[tuple[dict[str, Any], Self]]:
        """Return the variants at any depth, or else this object, each with its parameters' values."""
        if not self.variants:
            return [({}, self)]
        return [
            ({heading: value, **parameters}, leaf)
            for heading, value, variant in self._list_variant_values()
            for parameters, leaf in variant._list_leaves()
        ]

    def _list_variant_values(self) -> list[tuple[str, Any, Self]]:
        """Return the name of the variants' parameter, its value and the results, for each variant."""
        return [
            (PARAMETER_HEADINGS.get(entry["parameter"], entry["parameter"]), entry["value"], variant)
            for entry, variant in zip(self.record["variants"], self.variants.values(), strict=True)
        ]

    def _build_frame(self, name: str) -> "pandas.DataFrame":
        """Return the table `name` of results that have no variants."""
        return build_frame(self._read_typed_table(name))

    def _read_typed_table(self, name: str) -> Columns:
        """Return a table in which numeric factors are numbers."""
        columns = self.table(name)
        return columns | {
            heading: parse_factor(columns[heading]) for heading in self._list_factor_headings(name)
        }

    def _build_dataset(self, name: str | None, packed: bool) -> "xarray.Dataset":
        if not self.variants:
            arrays = self._label_arrays()
            if name is not None and name not in arrays.variables:
                message = f"the results have no variable {name}, only {', '.join(arrays.variables)}"
                hint = self._get_missing_file_hint(f"{name}.npy")
                raise MissingResultError(f"{message}\n  help: {hint}" if hint else message)
            return arrays.build_dataset(name, packed)
        headings, values, variants = zip(*self._list_variant_values(), strict=True)
        datasets = [variant._build_dataset(name, packed) for variant in variants]
        return concatenate_datasets(datasets, headings[0], np.array(values))

    def _label_arrays(self) -> LabelledArrays:
        """Return the arrays of results that have no variants."""
        arrays = LabelledArrays()
        for name in self._list_array_names():
            arrays.add_variable(name, format_axis_names(name, self.array(name).ndim), self.array(name))
        return arrays

    def _list_array_names(self) -> list[str]:
        return [name.removesuffix(".npy") for name in self._files if name.endswith(".npy")]

    def _list_panels(self) -> list[Panel]:
        """Return the plots that a notebook shows for results that have no variants."""
        return []

    def _is_directory_current(self) -> bool:
        """Return whether `directory` still holds these results, rather than those of a later call."""
        try:
            return self._directory is not None and self._matches_directory(self._directory)
        except FileNotFoundError:
            return False

    def _matches_directory(self, directory: Path) -> bool:
        stored_record = json.loads((directory / RECORD_FILE).read_bytes())
        return all(stored_record.get(key) == self.record.get(key) for key in ("results", "checksums"))

    def _compute_digest(self) -> str:
        """Return a hash of the results, without the parts of `run.json` that differ between equal runs."""
        import hashlib

        digests = {
            name: hashlib.sha256(contents).hexdigest()
            for name, contents in self._files.items()
            if Path(name).name != RECORD_FILE
        }
        facts = [leaf.record["facts"] for _, leaf in self._list_leaves()]
        return hashlib.sha256(json.dumps([digests, facts], sort_keys=True).encode()).hexdigest()

    def _is_stored(self) -> bool:
        """Return whether the results are in a directory that outlives this object."""
        return self._owner is None and self._is_directory_current()

    def _save_subdirectories(self, destination: Path) -> None:
        """Write the results that are not in `_files`, such as the `parts` of `corral run`."""
        if self._directory and self._is_directory_current():
            for name in self.record["results"]:
                if (self._directory / name).is_dir():
                    shutil.copytree(self._directory / name, destination / name)
