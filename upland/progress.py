"""Progress bars for long work. They go to stderr, and only when that is a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


@contextlib.contextmanager
def progress(doing: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount done. With no total, the bar only pulses."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    columns = [*Progress.get_default_columns(), *([MofNCompleteColumn()] if total else [])]
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bars:
        task = bars.add_task(doing, total=total)
        yield lambda done: bars.advance(task, done)
