"""Parses result tables into columns, and converts those to DataFrames."""

import csv
import io
import re
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native

if TYPE_CHECKING:
    import pandas

Columns: TypeAlias = dict[str, NDArray[Any]]

TEXT_HEADINGS = {"band", "condition", "error", "label", "path", "recording", "stream", "summary", "unit"}
# The indices and the counts. Their type cannot be inferred, since a density of 0 is written as `0` too.
INTEGER_HEADING = (
    r"active|bin|burst|burst_n|channel|cluster|clusters|community|components|degree|edges|end|event|k|nodes"
    r"|number_in_file|outliers|sample|segment|sign|spikes|start|state|visit|volume|voxels|window"
    r"|motif_.*(?<!_z)|(?!mean_).*_(channels|count|index|samples|windows)"
)
# A number without a leading zero, which would make it an identifier.
PLAIN_NUMBER = r"-?(0|[1-9]\d{0,14})(\.\d+)?"


def parse_headings(contents: bytes) -> list[str]:
    """Return the column names of a CSV file."""
    return [_native.unescape_label(heading) for heading in next(csv.reader(_open_text(contents)))]


def parse_table(contents: bytes, factor_names: Collection[str] = ()) -> Columns:
    """Return the columns of a CSV file. Those in `factor_names` are text, even if they look like numbers."""
    columns = {}
    for escaped_heading, *cells in zip(*csv.reader(_open_text(contents)), strict=True):
        heading = _native.unescape_label(escaped_heading)
        if heading not in TEXT_HEADINGS and heading not in factor_names:
            # A column that the user has added may hold text.
            with suppress(ValueError):
                numbers = np.array([cell or "nan" for cell in cells], np.float64)
                columns[heading] = restore_integers(heading, numbers)
                continue
        columns[heading] = np.array([_native.unescape_label(cell) for cell in cells], object)
    return columns


def restore_integers(heading: str, values: NDArray[Any]) -> NDArray[Any]:
    """Return `values` as int64 if `heading` names an index or a count, and all of them are whole."""
    return values.astype(np.int64) if _are_integers(heading, values) else values


def parse_factor(values: NDArray[Any]) -> NDArray[Any]:
    """Return a factor's text as numbers, unless that would merge two values or drop a leading zero."""
    levels = set(values.tolist()) - {""}
    if not levels or not all(re.fullmatch(PLAIN_NUMBER, level) for level in levels):
        return values
    if len({float(level) for level in levels}) < len(levels):
        return values
    if all(value and "." not in value for value in values):
        return values.astype(np.int64)
    return np.array([value or "nan" for value in values], np.float64)


def build_frame(columns: Columns) -> "pandas.DataFrame":
    """Return a DataFrame in which integer columns with missing values have the type `Int64`."""
    import pandas

    frame = pandas.DataFrame(columns)
    for heading, values in columns.items():
        if values.dtype.kind == "f" and _are_integers(heading, values[~np.isnan(values)]):
            frame[heading] = frame[heading].astype("Int64")
    return frame


def concatenate_frames(parts: "list[tuple[dict[str, Any], pandas.DataFrame]]") -> "pandas.DataFrame":
    """Concatenate frames. Each is paired with the values of the leading columns that identify it."""
    import pandas

    for leading_values, frame in parts:
        for index, (heading, value) in enumerate(leading_values.items()):
            if heading not in frame:
                frame.insert(index, heading, np.full(len(frame), value))
    return pandas.concat([frame for _, frame in parts], ignore_index=True)


def _are_integers(heading: str, values: NDArray[Any]) -> bool:
    if not re.fullmatch(INTEGER_HEADING, heading):
        return False
    return bool(np.all(np.isfinite(values) & (values == np.round(values))))


def _open_text(contents: bytes) -> io.StringIO:
    # The last row of a live run may be incomplete.
    return io.StringIO(contents.rpartition(b"\n")[0].decode(errors="replace"), "")
