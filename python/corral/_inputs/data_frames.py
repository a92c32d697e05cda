"""A pandas DataFrame of samples or of spike times. The native module interprets it as it does a CSV file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import pop_time_axis
from .description import ArrayInput, Column, TableInput, format_label
from .detection import is_path
from .samples import convert_to_array
from .units import convert_to_seconds

TIME_HEADING = "time (s)"
# The results of `pandas.api.types.infer_dtype` for objects that are numbers.
NUMERIC_OBJECT_TYPES = ("boolean", "decimal", "floating", "integer", "mixed-integer-float")


def convert_data_frame(frame: Any, options: dict[str, Any]) -> ArrayInput | TableInput:
    import pandas as pd

    if _is_manifest(frame):
        raise ValueError(
            'each row of the DataFrame has its own "path", so it lists recordings rather than samples\n'
            "  help: give it as `manifest`, or drop that column"
        )
    if options.get("time_axis") and pop_time_axis(options, frame.shape):
        frame = frame.T
    index_columns = _convert_index(frame.index)
    columns: list[Column] = []
    temporal_columns = []
    sample_indices: list[int] = []
    for index, (name, dtype) in enumerate(zip(frame.columns, frame.dtypes, strict=True)):
        heading = format_label(name)
        if dtype.kind in "mM":
            temporal_columns.append(Column(f"{heading} (s)", get_seconds(frame.iloc[:, index])))
            columns.append(temporal_columns[-1])
        elif dtype.kind in "biufc" or _holds_numbers(heading, frame.iloc[:, index]):
            columns.append(Column(heading, len(sample_indices)))
            sample_indices.append(index)
        else:
            columns.append(_convert_text(heading, frame.iloc[:, index]))
    if len(temporal_columns) == 1 and not any(column.heading == TIME_HEADING for column in index_columns):
        # It is the clock whatever its name is, unless a column before it is called `time`.
        columns = [column for column in columns if column is not temporal_columns[0]]
        columns.append(Column(TIME_HEADING, temporal_columns[0].values))

    has_only_samples = len(sample_indices) == frame.shape[1]
    samples = _convert_numbers(frame if has_only_samples else frame.iloc[:, sample_indices])
    if frame.empty or (has_only_samples and not index_columns and isinstance(frame.columns, pd.RangeIndex)):
        return ArrayInput(samples, [column.heading for column in columns])
    return TableInput(len(frame), index_columns + columns, [samples] if sample_indices else None)


def get_seconds(values: Any) -> NDArray[np.float64]:
    """Convert a Series or an Index of durations or dates, with or without a time zone."""
    import pandas as pd

    index = (
        pd.to_datetime(pd.Index(values), utc=True).tz_convert(None) if values.dtype.kind == "M" else values
    )
    seconds = convert_to_seconds(np.asarray(index))
    assert seconds is not None
    return seconds


def _is_manifest(frame: Any) -> bool:
    paths = frame["path"] if list(frame.columns).count("path") == 1 else ()
    return len(paths) > 0 and all(map(is_path, paths)) and len(set(paths)) == len(paths)


def _convert_index(index: Any) -> list[Column]:
    """Return the levels that have a name or hold times. They are never channels."""
    columns = []
    for level_index, name in enumerate(index.names):
        level = index.get_level_values(level_index)
        heading = format_label(name)
        if level.dtype.kind in "mM":
            columns.append(Column(TIME_HEADING, get_seconds(level)))
        elif name is None:
            if level.dtype.kind == "f" and level.is_monotonic_increasing:
                columns.append(Column("time", level.to_numpy(np.float64)))
        elif level.dtype.kind in "biuf":
            columns.append(Column(heading, level.to_numpy(np.float64, na_value=np.nan)))
        else:
            columns.append(_convert_text(heading, level))
    return columns


def _holds_numbers(heading: str, series: Any) -> bool:
    """Return whether a column of objects or text holds samples. Raises `ValueError` if it mostly does."""
    import pandas as pd

    if pd.api.types.infer_dtype(series) in NUMERIC_OBJECT_TYPES:
        return True
    if len(series) > 0 and np.ndim(series.iloc[0]) > 0:
        raise ValueError(
            f"the column {heading!r} holds arrays\n"
            f"  help: if they are spike times, give frame[{heading!r}] as the recording"
        )
    values = pd.Series(series.dropna().unique(), dtype=object)
    numbers = pd.to_numeric(values, errors="coerce")
    # Whole numbers may be labels or codes.
    if 2 * (numbers % 1 > 0).sum() <= len(values):
        return False
    if numbers.hasnans:
        raise ValueError(f"the column {heading!r} has numbers, and also {values[numbers.isna()].iloc[0]!r}")
    return True


def _convert_text(heading: str, values: Any) -> Column:
    codes, categories = values.factorize()
    return Column(heading, codes.astype(np.int64), list(map(format_label, categories)))


def _convert_numbers(frame: Any) -> NDArray[Any]:
    """Return the samples. They are copied unless the frame holds them in one array."""
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in dtypes):
        return convert_to_array(frame.to_numpy(np.result_type(bool, *dtypes)))
    return np.column_stack([column.to_numpy(np.float64, na_value=np.nan) for _, column in frame.items()])
