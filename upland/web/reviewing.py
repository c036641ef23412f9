"""The endpoints of piles that are labelled in rounds."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from upland.classifier import Classifier
from upland.curation.results import MIN_ACCURACY
from upland.images import copies
from upland.progress import Stopped
from upland.records import Record
from upland.training.commands import ID_PATTERN
from upland.web import limits, listings
from upland.web.bodies import received
from upland.web.downloads import Scratch, zipped
from upland.web.piles import HeldPile, PileState, PileSummary
from upland.web.reading import as_picture
from upland.web.schemas import NEEDS_TOKEN, Id, Name, upload_body
from upland.web.workers import Worker
from upland.web.writing import POLL_SECONDS

if TYPE_CHECKING:
    from upland.curation.review import Review

PileId = Annotated[str, Path(pattern=ID_PATTERN, description="32 hexadecimal digits.")]


class Piles(Record):
    piles: list[PileSummary]


class GivenLabel(Record):
    images: list[Id] = Field(min_length=1)
    label: str | None = Field(description="Null passes over the images.")


def routes(model: Classifier, piles: dict[str, HeldPile], worker: Worker) -> APIRouter:
    router = APIRouter(prefix="/piles")

    async def find(pile: PileId) -> AsyncIterator[HeldPile]:
        if pile not in piles:
            raise HTTPException(404, "the server does not have this pile any more; send it again")
        with (held := piles[pile]).in_use():
            yield held

    Found = Annotated[HeldPile, Depends(find)]

    @router.get("", openapi_extra=NEEDS_TOKEN)
    async def held_piles() -> Piles:
        """The piles that this server holds, oldest first."""
        return Piles(piles=[pile.summary() for pile in piles.values()])

    @router.put("/{pile}", status_code=202, openapi_extra=upload_body() | NEEDS_TOKEN)
    async def add_pile(
        request: Request,
        pile: PileId,
        title: Annotated[str, Query(max_length=255)] = "Pile",
        name: Name = None,
    ) -> PileSummary:
        """Hold images for review, under an id of your choice, until they are discarded."""
        if pile in piles:
            raise HTTPException(409, "there is a pile with this id; give another")
        if len(piles) >= limits.MAX_PILES:
            raise HTTPException(409, f"the server holds {len(piles)} piles; discard one first")
        piles[pile] = held = HeldPile(pile, title)
        try:
            async with received(request, name, held.watcher) as upload:
                listing = await run_in_threadpool(listings.unlabelled, upload)
                held.begin(model, listing, upload.kept())
        except Stopped:
            raise HTTPException(409, "the pile was discarded while it arrived") from None
        finally:
            if not held.listing.items:
                piles.pop(pile, None)
        return held.summary()

    @router.get("/{pile}", openapi_extra=NEEDS_TOKEN)
    def pile_state(pile: Found) -> PileState:
        """The images that are most worth a label just now, in groups, with the model's guess."""
        return pile.state()

    @router.post("/{pile}/labels", openapi_extra=NEEDS_TOKEN)
    def label_images(pile: Found, given: GivenLabel) -> PileState:
        """Label some images. The guesses follow at once, and the model as soon as it can."""
        _review_of(pile).label(given.images, given.label)
        return pile.state()

    @router.get("/{pile}/images/{id}", response_class=Response, openapi_extra=NEEDS_TOKEN)
    def pile_picture(pile: Found, id: Annotated[str, Path(pattern=ID_PATTERN)]) -> Response:
        """A reduced copy of one of the pile's images."""
        review = _review_of(pile)
        return as_picture(copies.for_viewing(review.item(id).read(), review.levels))

    @router.get("/{pile}/sorted", response_class=Response, openapi_extra=NEEDS_TOKEN)
    async def sorted_pile(
        pile: Found, folder: Scratch, min_accuracy: float = MIN_ACCURACY
    ) -> Response:
        """The whole pile as a zip of the folders that `sort` makes, once its labels are learned."""
        while pile.has_labels_waiting:
            await asyncio.sleep(POLL_SECONDS)
        done = await worker.run(lambda: model.sort(pile.listing, folder, min_accuracy=min_accuracy))
        answer = zipped(folder, "sorted.zip")
        counts = done.model_dump_json(include={"sorted", "unsure", "accuracy"})
        answer.headers["Upland-Sorted"] = counts
        return answer

    @router.delete("/{pile}", status_code=204, openapi_extra=NEEDS_TOKEN)
    async def discard_pile(pile: Found) -> None:
        """Delete the server's copy of a pile. What the model has learned of it stays."""
        piles.pop(pile.id).discard()

    return router


def _review_of(pile: HeldPile) -> Review:
    if pile.review is None:
        raise HTTPException(409, "the pile has not been read yet; wait for its groups")
    return pile.review
