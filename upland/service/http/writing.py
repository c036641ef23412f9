"""The endpoints of batches and corrections."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from upland.classifier import Classifier
from upland.errors import Unreachable, UplandError
from upland.model.commands import Forget, Rename, Undo
from upland.model.manifest import Receipt
from upland.service.http import limits, listings
from upland.service.http.bodies import received
from upland.service.http.changes import Changes
from upland.service.http.schemas import ClassToForget, Finished, NewName, Queued, upload_body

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
            raise Unreachable(f"{limits.MAX_BACKLOG} batches are on their way; send this one later")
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
        require_failed(batch)
        model.publisher.retry(batch)
        return Queued(batch=batch)

    @router.delete("/batches/{batch}", status_code=204, openapi_extra=NEEDS_TOKEN)
    def discard(batch: str) -> None:
        """Give up a failed batch."""
        require_failed(batch)
        model.publisher.discard(batch)

    def require_failed(batch: str) -> None:
        if (state := batch_state(batch).state) != "failed":
            raise UplandError(f"batch {batch} is {state}; give one that has failed")

    return router


def correction_routes(changes: Changes) -> APIRouter:
    router = APIRouter()

    @router.post("/rename", openapi_extra=NEEDS_TOKEN)
    async def rename(names: NewName) -> Receipt:
        """Rename a class. Onto the name of another, this merges the two."""
        return await changes.correct(Rename(old=names.old, new=names.new))

    @router.post("/forget", openapi_extra=NEEDS_TOKEN)
    async def forget(chosen: ClassToForget) -> Receipt:
        """Forget a class."""
        return await changes.correct(Forget(label=chosen.label))

    @router.post("/undo", openapi_extra=NEEDS_TOKEN)
    async def undo() -> Receipt:
        """Return to the state before the last change, as a new version."""
        return await changes.correct(Undo())

    @router.post("/token", status_code=204, openapi_extra=NEEDS_TOKEN)
    async def check_token() -> None:
        """Does nothing, so a client can find out whether its token is right."""

    return router
