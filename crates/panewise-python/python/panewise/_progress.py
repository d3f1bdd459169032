"""Showing how far a run has come, on a terminal or in a notebook."""

import html
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Show = Callable[[str, float | None], object]

_BAR_WIDTH = 20


class _Terminal:
    def __init__(self) -> None:
        self._width = 0

    def _write(self, line: str) -> None:
        print("\r" + line.ljust(self._width), end="", file=sys.stderr, flush=True)
        self._width = len(line)

    def show(self, text: str, share: float | None) -> None:
        bar = "" if share is None else "[" + ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH) + "] "
        self._write(bar + text)

    def clear(self) -> None:
        if self._width:
            self._write("")
            self._write("")


class _Notebook:
    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, text: str, share: float | None) -> None:
        value = "" if share is None else f' value="{share:.3f}"'
        content = {"text/html": f"<progress{value}></progress> {html.escape(text)}", "text/plain": text}
        if self._handle is None:
            self._handle = sys.modules["IPython.display"].display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)

    def clear(self) -> None:
        if self._handle is not None:
            self._handle.update({"text/html": "", "text/plain": ""}, raw=True)


def _is_notebook() -> bool:
    return "IPython.display" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@contextmanager
def shown(progress: bool | Show | None) -> Iterator[Show | None]:
    """What to tell of a run's progress, as the keyword ``progress`` asks. What it has drawn is removed at the end."""
    if callable(progress):
        yield progress
        return
    is_watched = _is_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_watched if progress is None else progress):
        yield None
        return
    display = _Notebook() if _is_notebook() else _Terminal()
    try:
        yield display.show
    finally:
        display.clear()
