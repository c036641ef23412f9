"""The endpoints that take their time over many images, or over the model. They change nothing."""

import asyncio
import functools
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.responses import FileResponse

from upland.classifier import Classifier
from upland.curation.results import MIN_ACCURACY, SUGGESTIONS, Diagnosis, Sorted, Suggestions
from upland.errors import TransientError
from upland.evaluation.scoring import Evaluation
from upland.storage.history import VersionName
from upland.web import limits, listings
from upland.web.bodies import received
from upland.web.downloads import Scratch, zipped
from upland.web.schemas import NEEDS_TOKEN, Name, upload_body
from upland.web.upload import Upload
from upland.web.workers import Worker


def routes(model: Classifier, served: VersionName | None, worker: Worker) -> APIRouter:
    """These take turns on the `worker`, since each holds the features of all its images."""
    router, backlog = APIRouter(), asyncio.Semaphore(limits.MAX_BACKLOG)
    diagnosing = Worker("diagnosing")

    async def in_turn[Result](
        request: Request, name: str | None, work: Callable[[Upload], Result]
    ) -> Result:
        if backlog.locked():
            raise TransientError(f"{limits.MAX_BACKLOG} requests are waiting; send this one later")
        async with received(request, name) as upload, backlog:
            return await worker.run(lambda: work(upload))

    @router.post("/suggest", openapi_extra=upload_body(count="integer") | NEEDS_TOKEN)
    async def suggest(request: Request, count: int = SUGGESTIONS, name: Name = None) -> Suggestions:
        """Pick the images that are most worth labelling. The model may still be empty."""

        def work(upload: Upload) -> Suggestions:
            return model.suggest(listings.unlabelled(upload), upload.field("count", count))

        return await in_turn(request, name, work)

    @router.post("/sort", openapi_extra=upload_body(min_accuracy="number") | NEEDS_TOKEN)
    async def sort(
        request: Request, min_accuracy: float = MIN_ACCURACY, name: Name = None
    ) -> Sorted:
        """Give each image a class, or a group of things that look new, or neither."""

        def work(upload: Upload) -> Sorted:
            least = upload.field("min_accuracy", min_accuracy)
            return model.sort(listings.unlabelled(upload), min_accuracy=least, version=served)

        return await in_turn(request, name, work)

    fields = upload_body(label="string", folder="string", against="string", min_accuracy="number")

    @router.post("/evaluate", openapi_extra=fields | NEEDS_TOKEN)
    async def evaluate(
        request: Request,
        label: Annotated[str | None, Query(description="One class for all images.")] = None,
        folder: Annotated[str | None, Query(description="Use only this folder.")] = None,
        against: Annotated[str | None, Query(description="A version to compare with.")] = None,
        min_accuracy: float = 0,
        name: Name = None,
    ) -> Evaluation:
        """Score the model on labelled images. A gate that fails shows in `passed`."""

        def work(upload: Upload) -> Evaluation:
            given = upload.fields.get
            return model.evaluate(
                listings.labelled(upload, given("label", label), given("folder", folder))[0],
                version=served,
                against=given("against", against),
                min_accuracy=upload.field("min_accuracy", float(min_accuracy)),
            )

        return await in_turn(request, name, work)

    @functools.lru_cache(maxsize=1)
    def diagnosed(head: bytes | None) -> Diagnosis:
        return model.diagnose()

    @router.get("/diagnose", openapi_extra=NEEDS_TOKEN)
    async def diagnose() -> Diagnosis:
        """Estimate accuracy with no test set, and find confused classes and wrong labels."""
        return await diagnosing.run(lambda: diagnosed(model.repository.read().stored))

    @router.get("/export", response_class=Response, openapi_extra=NEEDS_TOKEN)
    async def export(folder: Scratch) -> Response:
        """The model as one ONNX file, or as a zip if it is too large for one."""
        file = folder / "model.onnx"
        await worker.run(lambda: model.export(file, version=served))
        if len([*folder.iterdir()]) > 1:
            return zipped(folder, "model.zip")
        return FileResponse(file, filename=file.name)

    return router
