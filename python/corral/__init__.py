"""Time-resolved correlation networks.

run = corral.correlate(samples, window=20_000, step=10_000, threshold=0.3)
run.matrix(7), run.to_dataframe(), run.plot_network(7)
"""

from . import _native
from ._commands import (
    Measure,
    copy,
    correlate,
    export,
    fmri,
    info,
    migrate,
    networks,
    plan,
    report,
    run,
    stack,
    states,
)
from ._findings import Finding, QualityWarning
from ._maps import Maps
from ._open import open
from ._results import MissingResultError, Results
from ._run import Run
from ._section import Section
from ._states import States
from ._study import Study

__version__ = _native.VERSION

__all__ = [
    "Finding",
    "Maps",
    "Measure",
    "MissingResultError",
    "QualityWarning",
    "Results",
    "Run",
    "Section",
    "States",
    "Study",
    "copy",
    "correlate",
    "export",
    "fmri",
    "info",
    "migrate",
    "networks",
    "open",
    "plan",
    "report",
    "run",
    "stack",
    "states",
]
