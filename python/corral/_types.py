"""The types of the keywords' values. `api/src/keywords/value_types.rs` selects one for each keyword."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np


class Quantity(Protocol):
    """A number with a unit, from `quantities` (which neo uses) or pint."""

    @property
    def units(self) -> Any: ...


Item = TypeVar("Item")
OneOrMany: TypeAlias = Item | Iterable[Item]

AnyPath: TypeAlias = str | os.PathLike[str]
Integer: TypeAlias = int | np.integer[Any]
Real: TypeAlias = float | np.floating[Any] | np.integer[Any]
Label: TypeAlias = str | Integer
# The labels of events, or the label of each condition's events.
EventLabels: TypeAlias = OneOrMany[Label] | Mapping[str, Label]
Indices: TypeAlias = OneOrMany[Integer | str]
# A number of bytes, or text such as "4G".
Size: TypeAlias = Integer | str
Port: TypeAlias = bool | Integer
# A name, a file or the weights.
Taper: TypeAlias = AnyPath | Iterable[Real]
Assignments: TypeAlias = OneOrMany[str] | Mapping[str, AnyPath | Integer]

Duration: TypeAlias = timedelta | np.timedelta64 | Quantity
# A number of samples, or a time with its unit. A float would be ambiguous.
Length: TypeAlias = Integer | str | Duration

# In each of these, a plain number is in the unit that the keyword's description gives.
Time: TypeAlias = Real | str | Duration
Frequency: TypeAlias = Real | str | Quantity
FrequencyRange: TypeAlias = str | Iterable[Frequency]
# One range, several, or several by name.
Bands: TypeAlias = OneOrMany[FrequencyRange] | Mapping[str, FrequencyRange]
Fraction: TypeAlias = Real | str
Metres: TypeAlias = Real | str | Quantity
Millimetres: TypeAlias = Real | str | Quantity
Micrometres: TypeAlias = Real | str | Quantity
# One velocity, or pairs of a time and a velocity.
VelocityPicks: TypeAlias = Real | str | Quantity | Iterable[Iterable[Time]] | Mapping[float, Real | Quantity]

# The value of a keyword that has no more specific type.
Value: TypeAlias = OneOrMany[Real | AnyPath]
