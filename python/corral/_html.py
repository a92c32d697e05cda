"""Formats results for a notebook: the summary, the findings and a picture."""

import base64
import io
from html import escape
from typing import TYPE_CHECKING

from ._results import Panel

if TYPE_CHECKING:
    from ._results import Results

MAX_PANEL_COUNT = 3
PANEL_SIZE_INCHES = (4.0, 3.2)
# The picture has twice the pixels that it is shown at, for dense displays.
SHOWN_PIXELS_PER_INCH = 75


def format_results(results: "Results") -> str:
    """Return HTML that needs no script, so that it also shows in an untrusted or exported notebook."""
    messages = [finding.message for finding in results.findings]
    lines = [
        f"<strong>{escape(line)}</strong>" if line.endswith(tuple(messages)) else escape(line)
        for line in repr(results).splitlines()
    ]
    try:
        picture = _format_picture(_list_panels(results)[:MAX_PANEL_COUNT])
    except ModuleNotFoundError as error:
        picture = f"<p><em>Install {escape(str(error.name).partition('.')[0])} to see a picture.</em></p>"
    return f"<div><p><b>corral.{type(results).__name__}</b><br>{'<br>'.join(lines)}</p>{picture}</div>"


def _list_panels(results: "Results") -> list[Panel]:
    """Return the panels of `results`, or the first panel of each variant."""
    if not results.variants:
        return results._list_panels()
    return [
        _prefix_title(panel, name)
        for name, variant in list(results.variants.items())[:MAX_PANEL_COUNT]
        for panel in _list_panels(variant)[:1]
    ]


def _prefix_title(panel: Panel, name: str) -> Panel:
    return lambda ax: (panel(ax), ax.set_title(f"{name}: {ax.get_title()}"))


def _format_picture(panels: list[Panel]) -> str:
    if not panels:
        return ""
    import matplotlib
    from matplotlib.figure import Figure

    width, height = PANEL_SIZE_INCHES[0] * len(panels), PANEL_SIZE_INCHES[1]
    image = io.BytesIO()
    with matplotlib.rc_context({"font.size": 9}):
        # A figure that pyplot does not manage is not shown a second time.
        figure = Figure((width, height), layout="constrained")
        for index, panel in enumerate(panels):
            panel(figure.add_subplot(1, len(panels), index + 1))
        figure.savefig(image, format="png", dpi=2 * SHOWN_PIXELS_PER_INCH)
    description = "; ".join(ax.get_title() for ax in figure.axes if ax.get_title())
    return (
        f'<img alt="{escape(description)}" width="{round(width * SHOWN_PIXELS_PER_INCH)}" style="max-width:100%" '
        f'src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
    )
