"""Shows a call's messages, and in a notebook its progress."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from html import escape
from typing import Any

from . import _native


def write_message(text: str) -> None:
    """Write log messages to `sys.stderr`. A run continues even if that is closed or `None`."""
    with suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(_native.rewrite_flags(text))
        sys.stderr.flush()


@contextmanager
def open_progress_bar() -> Iterator[Callable[[int, int, str], None] | None]:
    """Yield a function that updates one bar in the notebook's cell, or `None` outside a notebook.

    The bar appears at the first update, and is removed at the end. It needs no widget extension.
    """
    ipython = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        yield None
        return
    handle: Any = None

    def show_progress(done_count: int, total_count: int, description: str) -> None:
        nonlocal handle
        bar = f'<progress value="{done_count}" max="{total_count}" style="width:16em"></progress>'
        bundle = {"text/html": f"{bar} {escape(description)}", "text/plain": description}
        if handle is None:
            handle = ipython.display.display(bundle, raw=True, display_id=True)
        else:
            handle.update(bundle, raw=True)

    try:
        yield show_progress
    finally:
        if handle is not None:
            handle.update({"text/html": "", "text/plain": ""}, raw=True)
