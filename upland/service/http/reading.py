"""The endpoints that change nothing."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from upland.errors import UplandError
from upland.model.history import History
from upland.model.manifest import Skipped
from upland.model.prediction import Prediction
from upland.service.http import limits, listings
from upland.service.http.bodies import received
from upland.service.http.changes import Changes
from upland.service.http.predictions import Predictions
from upland.service.http.schemas import Classes, Health, Overview, Predicted, upload_body


def routes(history: History, predictions: Predictions, changes: Changes) -> APIRouter:
    router = APIRouter()

    @router.post("/predict", openapi_extra=upload_body(top="integer"))
    async def predict(
        request: Request,
        top: Annotated[int, Query(ge=1, description="How many classes to list.")] = 1,
        name: Annotated[str | None, Query(description="The file name of a raw body.")] = None,
    ) -> Predicted:
        """Classify one image or several, or those in a zip or tar file."""
        async with received(request, name) as upload:
            top = upload.field("top", top)
            if top < 1:
                raise UplandError(f"top={top} asks for no class; give 1 or more")
            if upload.is_in_memory:
                listing = listings.unlabelled(upload)
            else:
                listing = await run_in_threadpool(listings.unlabelled, upload)
            if len(listing.items) > limits.MAX_PREDICTIONS:
                raise HTTPException(
                    413, f"the request has over {limits.MAX_PREDICTIONS:,} images; send it in parts"
                )
            version, answers = await predictions.predict(listing.items, top)
        found = [answer for answer in answers if isinstance(answer, Prediction)]
        skipped = [answer for answer in answers if isinstance(answer, Skipped)]
        if not found:
            raise UplandError(f"cannot read {skipped[0].path} ({skipped[0].reason}); send another")
        return Predicted(
            version=version, predictions=found, skipped=skipped, warnings=listing.warnings
        )

    @router.get("/classes")
    def classes() -> Classes:
        """The classes of the current version."""
        manifest = history.read().current
        counts = {record.name: record.images for record in manifest.classes}
        return Classes(version=manifest.version, classes=counts)

    @router.get("/status")
    def status() -> Overview:
        """Classes, settings, the kept versions, the queue and its failed batches."""
        return changes.overview()

    @router.get("/health")
    def health() -> Health:
        """Answers 200 as long as the model's store can be read."""
        return Health(version=history.read().current.version, ready=predictions.is_warm)

    return router
