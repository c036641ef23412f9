"""The endpoints of batches and corrections."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from upland.classifier import Classifier
from upland.errors import TransientError
from upland.storage.format import Receipt
from upland.training.commands import Forget, ImageRef, Relabel, Rename, Restore, Tag, Undo
from upland.web import limits, listings
from upland.web.bodies import received
from upland.web.changes import Changes
from upland.web.schemas import (
    Expectation,
    Finished,
    NewLabels,
    NewName,
    Queued,
    TagChange,
    VersionToRestore,
    WhatToForget,
    upload_body,
)

POLL_SECONDS = 0.05
NEEDS_TOKEN: dict[str, Any] = {"security": [{"token": []}]}


def batch_routes(model: Classifier, changes: Changes) -> APIRouter:
    router, backlog = APIRouter(), asyncio.Semaphore(limits.MAX_BACKLOG)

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
        name: Annotated[str | None, Query(description="The file name of a raw body.")] = None,
        wait: Annotated[bool, Query(description="Answer once the batch is learned.")] = False,
    ) -> Queued | Finished:
        """Learn images with a label, or with class folders in their names, or a zip or tar file."""
        if backlog.locked():
            raise TransientError(
                f"{limits.MAX_BACKLOG} batches are on their way; send this one later"
            )
        async with backlog, received(request, name) as upload:
            label, folder = upload.fields.get("label", label), upload.fields.get("folder", folder)
            wait = upload.field("wait", wait)
            listing = await run_in_threadpool(listings.labelled, upload, label, folder)
            state = await changes.submit(listing, upload.size)
        location = {"Location": f"/batches/{state.batch}"}
        while wait and isinstance(state, Queued) and not await request.is_disconnected():
            await asyncio.sleep(POLL_SECONDS)
            state = await run_in_threadpool(batch_state, state.batch)
        if isinstance(state, Finished) and state.error is not None:
            raise HTTPException(400, state.error, location)
        response.status_code = 200 if wait else 202
        response.headers.update(location)
        return state

    @router.get("/batches/{batch}")
    def batch_state(batch: str) -> Queued | Finished:
        """Whether a batch is queued, learned or failed."""
        if state := changes.state(batch):
            return state
        raise HTTPException(404, f"there is no batch {batch!r}; check the id")

    @router.post("/batches/{batch}/retry", status_code=202, openapi_extra=NEEDS_TOKEN)
    def retry(batch: str) -> Queued:
        """Queue a failed batch again."""
        batch_state(batch)
        model.publisher.retry(batch)
        return Queued(batch=batch)

    @router.delete("/batches/{batch}", status_code=204, openapi_extra=NEEDS_TOKEN)
    def discard(batch: str) -> None:
        """Give up a failed batch."""
        batch_state(batch)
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
        return await changes.correct(Restore(version=chosen.version))

    @router.post("/tag", openapi_extra=NEEDS_TOKEN)
    async def tag(change: TagChange) -> Receipt:
        """Keep a version under a name, or move or remove that name."""
        return await changes.correct(Tag(**dict(change)))

    @router.post("/token", status_code=204, openapi_extra=NEEDS_TOKEN)
    async def check_token() -> None:
        """Does nothing, so a client can find out whether its token is right."""

    return router
