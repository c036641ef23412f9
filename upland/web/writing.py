"""The endpoints of batches and corrections."""

import asyncio
import contextlib
import errno
import os
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from upland.classifier import Classifier
from upland.errors import TransientError
from upland.images.chunks import new_batch_id
from upland.progress import Watcher
from upland.storage.format import Receipt
from upland.training.commands import (
    ID_PATTERN,
    Forget,
    ImageRef,
    Prune,
    Relabel,
    Rename,
    Restore,
    Tag,
    Undo,
)
from upland.web import limits, listings
from upland.web.bodies import received
from upland.web.changes import Changes
from upland.web.schemas import (
    NEEDS_TOKEN,
    Expectation,
    Finished,
    Name,
    NewLabels,
    NewName,
    Queued,
    TagChange,
    VersionToRestore,
    WhatToForget,
    upload_body,
)

POLL_SECONDS = 0.05


def batch_routes(model: Classifier, changes: Changes) -> APIRouter:
    router, backlog = APIRouter(), asyncio.Semaphore(limits.MAX_BACKLOG)
    in_hand: dict[str, Watcher] = {}

    @router.post(
        "/batches",
        status_code=202,
        responses={200: {"model": Finished, "description": "Learned, with `wait`"}},
        openapi_extra=upload_body(label="string", folder="string", wait="boolean") | NEEDS_TOKEN,
    )
    async def publish(
        request: Request,
        response: Response,
        label: Annotated[str | None, Query(description="One class for all images.")] = None,
        folder: Annotated[str | None, Query(description="Learn only this folder.")] = None,
        name: Name = None,
        wait: Annotated[bool, Query(description="Answer once the batch is learned.")] = False,
        batch: Annotated[
            str | None, Query(pattern=ID_PATTERN, description="An id; none is learned twice.")
        ] = None,
    ) -> Queued | Finished:
        """Learn images with a label, or with class folders in their names, or a zip or tar file."""
        if backlog.locked():
            raise TransientError(
                f"{limits.MAX_BACKLOG} batches are on their way; send this one later"
            )
        if (batch := batch or new_batch_id()) in in_hand:
            raise HTTPException(
                409, f"batch {batch} is on its way; GET /batches/{batch} follows it"
            )
        in_hand[batch] = watcher = Watcher()
        try:
            # A place in the backlog is taken only now, or slow clients would hold up the others.
            async with received(request, name, watcher) as upload, backlog:
                given, wait = upload.fields.get, upload.field("wait", wait)
                label, folder = given("label", label), given("folder", folder)
                listing, others = await run_in_threadpool(listings.labelled, upload, label, folder)
                state = await changes.submit(batch, listing, upload.size, watcher)
        finally:
            del in_hand[batch]
        location = {"Location": f"/batches/{batch}"}
        while wait and isinstance(state, Queued):
            await asyncio.sleep(POLL_SECONDS)
            with contextlib.suppress(TransientError):  # The batch outlasts an outage.
                state = await run_in_threadpool(state_of, batch)
        if isinstance(state, Finished) and state.error is not None:
            # A coordinator's reason comes only as text.
            is_full = f"({os.strerror(errno.ENOSPC)})" in state.error
            raise HTTPException(507 if is_full else 400, state.error, location)
        response.status_code = 200 if wait else 202
        response.headers.update(location)
        return state.model_copy(update={"not_images": others})

    def state_of(batch: str) -> Queued | Finished:
        if watcher := in_hand.get(batch):
            return Queued(batch=batch, progress=watcher.stage)
        if state := changes.state(batch):
            return state
        raise HTTPException(404, f"there is no batch {batch!r}; check the id")

    @router.get("/batches/{batch}")
    def batch_state(request: Request, batch: str) -> Queued | Finished:
        """Whether a batch is queued, learned or failed."""
        if isinstance(state := state_of(batch), Finished) and not request.state.has_token:
            return state.without_sources()
        return state

    @router.post("/batches/{batch}/retry", status_code=202, openapi_extra=NEEDS_TOKEN)
    def retry(batch: str) -> Queued:
        """Queue a failed batch again."""
        state_of(batch)
        model.publisher.retry(batch)
        return Queued(batch=batch)

    @router.delete("/batches/{batch}", status_code=204, openapi_extra=NEEDS_TOKEN)
    def discard(batch: str) -> None:
        """Give up a failed batch."""
        state_of(batch)
        model.publisher.discard(batch)

    return router


def correction_routes(changes: Changes) -> APIRouter:
    router = APIRouter()

    @router.post("/rename", openapi_extra=NEEDS_TOKEN)
    async def rename(names: NewName) -> Receipt:
        """Rename a class. Onto the name of another, this merges the two."""
        return await changes.correct(Rename(old=names.old, new=names.new))

    @router.post("/forget", openapi_extra=NEEDS_TOKEN)
    async def forget(chosen: WhatToForget) -> Receipt:
        """Forget a class, or single images."""
        images = tuple(ImageRef(source=id, digest=id) for id in chosen.images or ())
        return await changes.correct(Forget(label=chosen.label, images=images))

    @router.post("/relabel", openapi_extra=NEEDS_TOKEN)
    async def relabel(chosen: NewLabels) -> Receipt:
        """Move learned images to other classes, in one commit."""
        images = tuple(ImageRef(source=i.id, digest=i.id, label=i.label) for i in chosen.images)
        return await changes.correct(Relabel(images=images))

    @router.post("/undo", openapi_extra=NEEDS_TOKEN)
    async def undo(seen: Expectation | None = None) -> Receipt:
        """Take back the last change, as a new version."""
        return await changes.correct(Undo(expect=seen.expect if seen else None))

    @router.post("/restore", openapi_extra=NEEDS_TOKEN)
    async def restore(chosen: VersionToRestore) -> Receipt:
        """Commit a kept version as the current one."""
        return await changes.correct(Restore(**dict(chosen)))

    @router.post("/tag", openapi_extra=NEEDS_TOKEN)
    async def tag(change: TagChange) -> Receipt:
        """Keep a version under a name, or move or remove that name."""
        return await changes.correct(Tag(**dict(change)))

    @router.post("/prune", openapi_extra=NEEDS_TOKEN)
    async def prune() -> Receipt:
        """Drop the earlier versions that have no tag, and erase what was forgotten."""
        return await changes.correct(Prune())

    @router.post("/token", status_code=204, openapi_extra=NEEDS_TOKEN)
    async def check_token() -> None:
        """Does nothing, so a client can find out whether its token is right."""

    return router
