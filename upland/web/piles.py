"""A pile that the server holds for review, and the thread that works on it."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from upland.classifier import Classifier
from upland.curation.results import Round
from upland.errors import TransientError, UplandError
from upland.images import Listing
from upland.progress import Stage, Stopped, Watcher
from upland.records import Record, Skipped
from upland.training.batches import MAX_WARNINGS, capped
from upland.web.refusals import explained

if TYPE_CHECKING:
    from upland.curation.review import Review

log = logging.getLogger(__name__)

RETRY_SECONDS, CLOSING_SECONDS = 2, 30


class PileSummary(Record):
    pile: str
    title: str
    files: int = Field(description="The images that were sent.")


class PileState(Round, PileSummary):
    images: int | None = Field(description="Those that are looked at. Null until they are read.")
    progress: Stage | None
    skipped: list[Skipped] = Field(description=f"The first {MAX_WARNINGS}.")
    warnings: list[str]
    error: str | None


class HeldPile:
    def __init__(self, id: str, title: str) -> None:
        self.id, self.title, self.listing = id, title, Listing()
        self.watcher, self._wanted = Watcher(), threading.Event()
        self.review: Review | None = None
        self._thread: threading.Thread | None = None
        self._trouble: str | None = None
        self._files, self._users, self._lock = contextlib.ExitStack(), 0, threading.Lock()

    def begin(self, model: Classifier, listing: Listing, files: contextlib.ExitStack) -> None:
        self.listing, self._files = listing, files
        run = self.in_use()(self._run)
        self._thread = threading.Thread(target=run, args=[model], name="pile", daemon=True)
        self._thread.start()

    @property
    def has_labels_waiting(self) -> bool:
        return bool(self.review and self.review.has_labels_waiting)

    def summary(self) -> PileSummary:
        return PileSummary(pile=self.id, title=self.title, files=len(self.listing.items))

    def state(self) -> PileState:
        """Only a pile that someone looks at follows the model."""
        self._wanted.set()
        review = self.review
        skipped = review.skipped if review else []
        more = [f"{len(skipped):,} files are unreadable in all"] * (len(skipped) > MAX_WARNINGS)
        return PileState(
            **dict(self.summary()),
            **dict(review.round() if review else Round()),
            images=review.images if review else None,
            progress=self.watcher.stage,
            skipped=skipped[:MAX_WARNINGS],
            warnings=[*more, *capped(self.listing.warnings)],
            error=self._trouble,
        )

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """The last to leave a pile that is discarded deletes its files."""
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self.watcher.is_stopped and not self._users:
                    self._files.close()

    def discard(self) -> None:
        """Labels that were given are still learned."""
        self.watcher.stop()
        self._wanted.set()

    def close(self) -> None:
        """For a server that is stopping."""
        self.discard()
        if self._thread:
            self._thread.join(CLOSING_SECONDS)

    def _run(self, model: Classifier) -> None:
        while self.has_labels_waiting or not self.watcher.is_stopped:
            self._wanted.clear()
            try:
                if self.review and self.review.has_labels_waiting:
                    self.review.teach()
                with self.watcher.watching():
                    self.review = self.review or self._read(model)
                    self.review.refresh()
                self._trouble = None
            except Stopped:
                continue
            except Exception as error:
                if not self._may_try_again(error):
                    return
                time.sleep(RETRY_SECONDS)
            if not (self.has_labels_waiting or self.watcher.is_stopped):
                self._wanted.wait()

    def _read(self, model: Classifier) -> Review:
        from upland.curation.review import Review

        return Review(model.repository, model.backbones, model.predictor, model.learn, self.listing)

    def _may_try_again(self, error: Exception) -> bool:
        if not isinstance(error, UplandError):
            log.exception("A review failed.")
        self._trouble = str(cause := explained(error))
        return self.review is not None or isinstance(cause, TransientError)
