"""The endpoints that change nothing."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from upland.classifier import Classifier
from upland.errors import UsageError
from upland.images.formats import format_of
from upland.inference.prediction import Prediction, check_top, check_unknown_rate
from upland.records import Skipped
from upland.training.commands import ID_PATTERN
from upland.training.writer import exemplars_among
from upland.unknown import UNKNOWN_RATE
from upland.web import limits, listings
from upland.web.bodies import received
from upland.web.changes import Changes
from upland.web.predictions import Predictions
from upland.web.schemas import Classes, Health, Listed, Overview, Predicted, Versions, upload_body
from upland.web.writing import NEEDS_TOKEN


def routes(model: Classifier, predictions: Predictions, changes: Changes) -> APIRouter:
    router = APIRouter()

    @router.post("/predict", openapi_extra=upload_body(top="integer", unknown_rate="number"))
    async def predict(
        request: Request,
        top: Annotated[int, Query(ge=1, description="How many classes to list.")] = 1,
        name: Annotated[str | None, Query(description="The file name of a raw body.")] = None,
        unknown_rate: Annotated[
            float, Query(description="The share of known images that may be called unknown.")
        ] = UNKNOWN_RATE,
    ) -> Predicted:
        """Classify one image or several, or those in a zip or tar file."""
        async with received(request, name) as upload:
            check_top(top := upload.field("top", top))
            check_unknown_rate(rate := upload.field("unknown_rate", unknown_rate))
            if upload.is_in_memory:
                listing = listings.unlabelled(upload)
            else:
                listing = await run_in_threadpool(listings.unlabelled, upload)
            if len(listing.items) > limits.MAX_PREDICTIONS:
                raise HTTPException(
                    413, f"the request has over {limits.MAX_PREDICTIONS:,} images; send it in parts"
                )
            version, answers = await predictions.predict(listing.items, top)
        found = [answer.at_rate(rate) for answer in answers if isinstance(answer, Prediction)]
        skipped = [answer for answer in answers if isinstance(answer, Skipped)]
        if not found:
            raise UsageError(f"cannot read {skipped[0].path} ({skipped[0].reason}); send another")
        return Predicted(
            version=version, predictions=found, skipped=skipped, warnings=listing.warnings
        )

    @router.get("/classes")
    def classes() -> Classes:
        """The classes of the version that answers."""
        entry = (history := model.repository.read()).entry(predictions.version)
        counts = {name: members.images for name, members in history.version(entry).classes.items()}
        return Classes(version=entry.version, classes=counts)

    @router.get("/history")
    def history() -> Versions:
        """The kept versions, oldest first."""
        return Versions(versions=model.history())

    @router.get("/images", openapi_extra=NEEDS_TOKEN)
    def images(
        label: Annotated[str | None, Query(description="Only this class.")] = None,
    ) -> Listed:
        """The learned images, and where each was last seen."""
        return Listed(images=model.list(label))

    @router.get("/images/{id}", response_class=Response, openapi_extra=NEEDS_TOKEN)
    def picture(id: Annotated[str, Path(pattern=ID_PATTERN)]) -> Response:
        """The kept copy of an image that the current version holds."""
        history = model.repository.read()
        held = map(bytes.fromhex, exemplars_among(history, [id]))
        for _, data in model.repository.pictures(history, held):
            return Response(data, media_type=f"image/{format_of(data)}".lower())
        raise HTTPException(404, f"the model has no picture of {id}; GET /images lists its images")

    @router.get("/status")
    def status() -> Overview:
        """Classes, settings, the kept versions, the queue and its failed batches."""
        return changes.overview()

    @router.get("/health")
    def health() -> Health:
        """Answers 200 as long as the model's store can be read."""
        return Health(
            version=model.repository.read().entry(predictions.version).version,
            ready=predictions.is_warm,
        )

    return router
