"""Slow work on threads, for requests whose clients may leave."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import anyio

from upland.progress import Stopped, Watcher


class Worker:
    """One thread, which takes its work in order."""

    def __init__(self, name: str) -> None:
        self._thread, self.waiting = ThreadPoolExecutor(1, name), 0

    async def run[Result](
        self, work: Callable[[], Result], watcher: Watcher | None = None
    ) -> Result:
        """If the request is cancelled, the work ends at its next safe place."""
        watcher = watcher or Watcher()
        return await self._in_turn(watcher.watching()(work), watcher.stop)

    async def run_to_its_end[Result](self, work: Callable[[], Result]) -> Result:
        """If the request is cancelled, only work that has not begun is dropped."""
        return await self._in_turn(work, lambda: None)

    async def _in_turn[Result](
        self, work: Callable[[], Result], stop: Callable[[], None]
    ) -> Result:
        self.waiting += 1
        try:
            return await result_of(self._thread.submit(work), stop)
        finally:
            self.waiting -= 1


async def result_of[Result](
    future: Future[Result], stop: Callable[[], None] = lambda: None
) -> Result:
    """A cancelled request still waits for work that has begun, since that reads its upload."""
    try:
        return await asyncio.wrap_future(future)
    finally:
        if not (future.done() or future.cancel()):
            stop()
            with anyio.CancelScope(shield=True), contextlib.suppress(Exception, Stopped):
                await asyncio.wrap_future(future)
