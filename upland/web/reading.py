"""The endpoints that tell what a model holds."""

import contextlib
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException

from upland.classifier import Classifier
from upland.errors import UsageError
from upland.images import copies
from upland.images.formats import format_of
from upland.storage import listing
from upland.training.commands import ID_PATTERN
from upland.training.writer import exemplars_among
from upland.web.changes import Changes
from upland.web.observation import Metrics
from upland.web.predictions import Predictions
from upland.web.schemas import NEEDS_TOKEN, Classes, Covers, Health, Listed, Overview, Versions


def routes(
    model: Classifier, predictions: Predictions, changes: Changes, figures: Metrics
) -> APIRouter:
    router = APIRouter()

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

    @router.get("/status")
    def status(request: Request) -> Overview:
        """Classes, settings, the kept versions, the queue and its failed batches."""
        found = changes.overview()
        if predictions.version is not None:
            with contextlib.suppress(UsageError):  # Its tag is gone, and can be put back.
                answering = model.repository.read().entry(predictions.version).version
                found = found.model_copy(update={"answering": answering})
        return found if request.state.has_token else found.without_sources()

    @router.get("/health")
    def health() -> Health:
        """Answers 200 as long as the model's store can be read."""
        return Health(
            version=model.repository.read().entry(predictions.version).version,
            ready=predictions.is_warm,
        )

    @router.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """This server's figures, for Prometheus."""
        return Response(generate_latest(figures.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def image_routes(model: Classifier) -> APIRouter:
    router = APIRouter()

    @router.get("/images", openapi_extra=NEEDS_TOKEN)
    def images(
        label: Annotated[str | None, Query(description="Only this class.")] = None,
        id: Annotated[str | None, Query(pattern=ID_PATTERN, description="Only this image.")] = None,
    ) -> Listed:
        """The learned images, and where each was last seen."""
        if id is None:
            return Listed(images=model.list(label))
        found = model.repository.reading(lambda now: [*listing.examples_of(now.current, id)])
        return Listed(images=[image for image in found if label in (None, image.label)])

    @router.get("/images/covers", openapi_extra=NEEDS_TOKEN)
    def covers() -> Covers:
        """One image for each class."""
        return Covers(covers=model.repository.reading(listing.covers))

    @router.get("/images/{id}", response_class=Response, openapi_extra=NEEDS_TOKEN)
    def picture(id: Annotated[str, Path(pattern=ID_PATTERN)]) -> Response:
        """The kept copy of an image that the current version holds."""
        history = model.repository.read()
        held = map(bytes.fromhex, exemplars_among(history, [id]))
        for _, data in model.repository.pictures(history, held):
            is_deep = format_of(data) == "TIFF"
            return as_picture(copies.for_viewing(data, history.current.levels) if is_deep else data)
        raise HTTPException(404, f"the model has no picture of {id}; GET /images lists its images")

    return router


def as_picture(data: bytes) -> Response:
    return Response(data, media_type=f"image/{format_of(data)}".lower())
