"""How far long work has come: as bars on stderr if that is a terminal, or to a `Watcher`."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from rich.console import Console
from rich.progress import Progress, TextColumn

_lock = threading.Lock()
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


class Stopped(BaseException):
    """Nobody wants the result any more. Like an interrupt, it passes handlers of errors."""


@dataclass(eq=False)
class Stage:
    doing: str
    total: int | None
    done: int = 0


class Watcher:
    """Lets another thread follow work and stop it. The work then shows no bars."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.is_stopped = False

    @property
    def stage(self) -> Stage | None:
        """The innermost."""
        return next(iter(self.stages[-1:]), None)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with _watcher.set(self):
            yield

    def stop(self) -> None:
        self.is_stopped = True


def check_stopped() -> None:
    """For places where work can end and leave nothing half done. Each stage and step is one."""
    if (watcher := _watcher.get()) and watcher.is_stopped:
        raise Stopped


@functools.cache
def _bars() -> Progress:
    """One display for all bars, since work that has a bar can be part of other such work."""
    columns = [*Progress.get_default_columns(), TextColumn("{task.fields[count]}")]
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


@contextlib.contextmanager
def progress(doing: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount done. With no total, the bar only pulses."""
    shown: contextlib.AbstractContextManager[Callable[[int], None]]
    if watcher := _watcher.get():
        shown = _watched(watcher, Stage(doing, total))
    else:
        shown = (
            _bar(doing, total) if sys.stderr.isatty() else contextlib.nullcontext(lambda _: None)
        )
    with shown as advance:
        yield advance


@contextlib.contextmanager
def _watched(watcher: Watcher, stage: Stage) -> Iterator[Callable[[int], None]]:
    def advance(done: int) -> None:
        stage.done += done
        check_stopped()

    check_stopped()
    watcher.stages.append(stage)
    try:
        yield advance
    finally:
        watcher.stages.remove(stage)


@contextlib.contextmanager
def _bar(doing: str, total: int | None) -> Iterator[Callable[[int], None]]:
    with _lock:
        (bars := _bars()).start()
        task = bars.add_task(doing, total=total, count=f"of {total}" if total else "")
    try:
        yield lambda done: bars.advance(task, done)
    finally:
        with _lock:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()
