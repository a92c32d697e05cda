"""The results of a study: its joint tables, and the results of each recording."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native
from ._files import load_files
from ._labelled import concatenate_datasets
from ._maps import Maps
from ._results import RECORD_FILE, MissingResultError, Panel, Results
from ._run import Run
from ._tables import Columns, concatenate_frames

if TYPE_CHECKING:
    import pandas
    import xarray
    from matplotlib.axes import Axes

FACTOR_PREFIX = "factor_"
# The joint table that has a row for each item of a kind.
JOINT_TABLES = {"recording": "summary", "node": "nodes"}


class Study(Results):
    """The results of several recordings. `study[name]` gives those of one, and iterating gives the names."""

    _DEFAULT_TABLE = "recording"

    # A study that was pickled holds the results of its recordings, since it has no directory.
    _pickled_recordings: Mapping[str, Results] | None = None

    @cached_property
    def recordings(self) -> list[str]:
        """The names of the recordings that have results."""
        return list(self.table("recordings")["recording"].tolist())

    def to_dataframe(self, name: str | None = None) -> "pandas.DataFrame":
        """Return a DataFrame with a row for each item of the kind `name`, in every recording and variant.

        - "recording" (the default): its activity, and the mean of each metric over the windows.
        - "node": each channel, with the mean of each node value over the windows.
        - "window", "edge", or any other name that `Run.to_dataframe` takes.
        - "findings", or the name of a joint table, such as "failures".

        It starts with `recording` and the factors. A factor whose values are all numbers is numeric.
        """
        return super().to_dataframe(name)

    def plot_groups(
        self,
        metric: str,
        x: str | None = None,
        hue: str | None = None,
        *,
        where: Mapping[str, object] | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw a point for each recording, and each group's mean and standard error. Return the axis.

        `metric`, `x` and `hue` are columns of `to_dataframe("recording")`. By default `x` is the first
        factor. `where` selects rows by value, as in `{"dt_s": 0.01}`. Variants are never pooled, so their
        parameter must be in `x`, `hue` or `where`.
        """
        from ._plots.groups import plot_groups

        return plot_groups(self, metric, x, hue, where or {}, ax)

    def __getitem__(self, name: str) -> Any:
        if name not in self.recordings:
            raise KeyError(f"the study has no recording {name!r}, only {', '.join(self.recordings)}")
        if self._pickled_recordings is not None:
            return self._pickled_recordings[name]
        self._check_directory()
        return self._open_recording(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.recordings)

    def __len__(self) -> int:
        return len(self.recordings)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_pickled_recordings": dict(self._iterate_recordings())}

    def _matches_directory(self, directory: Path) -> bool:
        # A study has no checksums, but `recordings.csv` has each recording's summary.
        template = json.loads((directory / RECORD_FILE).read_bytes())["job"].get("template")
        has_same_recordings = (directory / "recordings.csv").read_bytes() == self.read_bytes("recordings.csv")
        return has_same_recordings and bool(template == self.record["job"]["template"])

    def _check_directory(self) -> None:
        if self._pickled_recordings is None and not self._is_directory_current():
            raise MissingResultError(
                f"the study in {self._directory} has changed or was removed since it was opened\n"
                "  help: call corral.open again"
            )

    def _open_recording(self, name: str) -> Results:
        assert self._directory is not None
        record_json, descriptors, directory, _ = _native.open_results(self._directory / name)
        result_class = Maps if json.loads(record_json)["job"]["command"] == "fmri" else Run
        return result_class(record_json, load_files(descriptors), directory, self._owner)

    def _iterate_recordings(self) -> Iterator[tuple[str, Results]]:
        """Open one recording at a time, since each may keep files open."""
        self._check_directory()
        for name in self.recordings:
            yield (
                name,
                self._pickled_recordings[name] if self._pickled_recordings else self._open_recording(name),
            )

    def _list_factor_headings(self, name: str) -> list[str]:
        factor_count = len((self.record["job"].get("factors") or {}).get("names", ()))
        # A factor may have been renamed, so it is found by its index.
        first_index = 2 if name == "failures" else 1
        return self._list_headings(name)[first_index : first_index + factor_count]

    def _read_factors(self) -> Columns:
        """Return each factor's value for each of `recordings`."""
        columns = self._read_typed_table("recordings")
        return {heading: columns[heading] for heading in self._list_factor_headings("recordings")}

    def _build_frame(self, name: str) -> "pandas.DataFrame":
        table_name = JOINT_TABLES.get(name, name)
        if f"{table_name}.csv" in self._files:
            return super()._build_frame(table_name)
        if name == "recording":
            return super()._build_frame("recordings")
        frames = [results.to_dataframe(name) for _, results in self._iterate_recordings()]
        factors = _rename_factors(self._read_factors(), {heading for frame in frames for heading in frame})
        keys = [
            {"recording": recording} | {heading: values[index] for heading, values in factors.items()}
            for index, recording in enumerate(self.recordings)
        ]
        return concatenate_frames(list(zip(keys, frames, strict=True)))

    def _build_dataset(self, name: str | None, packed: bool) -> "xarray.Dataset":
        datasets = [results._build_dataset(name, packed) for _, results in self._iterate_recordings()]
        dataset = concatenate_datasets(datasets, "recording", self.table("recordings")["recording"])
        factors = _rename_factors(self._read_factors(), {*dataset.variables, *dataset.dims})
        return dataset.assign_coords({heading: ("recording", values) for heading, values in factors.items()})

    def _list_panels(self) -> list[Panel]:
        from ._plots.overview import list_study_panels

        return list_study_panels(self)

    def _save_subdirectories(self, destination: Path) -> None:
        for name, results in self._iterate_recordings():
            results.save(destination / name)


def _rename_factors(factors: Columns, result_names: set[Any]) -> Columns:
    """Prefix the factors that have the name of a result, as the joint tables do."""
    renamed = {}
    for heading, values in factors.items():
        new_heading = heading
        while new_heading in result_names or (new_heading != heading and new_heading in factors):
            new_heading = FACTOR_PREFIX + new_heading
        renamed[new_heading] = values
    return renamed
