"""The endpoints that answer for the images sent."""

import base64
import contextlib
import json
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse

from upland.errors import UplandError, UsageError
from upland.images import Item, Listing, Unreadable, copies, decoder
from upland.images.chunks import image_digest
from upland.images.depth import Deep
from upland.images.formats import named_as_video
from upland.images.levels import Levels
from upland.images.names import some
from upland.inference.prediction import (
    Explanation,
    Prediction,
    check_top,
    check_unknown_rate,
    the_only,
)
from upland.records import Skipped
from upland.storage.repository import Repository
from upland.unknown import UNKNOWN_RATE
from upland.web import limits, listings
from upland.web.bodies import received
from upland.web.observation import Metrics
from upland.web.predictions import Answers, Predictions
from upland.web.schemas import NEEDS_TOKEN, Name, Predicted, upload_body
from upland.web.upload import Upload
from upland.web.workers import Worker


async def _upload(request: Request, name: Name = None) -> AsyncIterator[Upload]:
    """As a dependency, it lasts until a streamed answer has ended."""
    async with received(request, name) as upload:
        yield upload


def routes(repository: Repository, predictions: Predictions, metrics: Metrics) -> APIRouter:
    router, explaining = APIRouter(), Worker("explaining")

    @router.post(
        "/predict",
        response_model=Predicted,
        openapi_extra=upload_body(top="integer", unknown_rate="number"),
    )
    async def predict(
        request: Request,
        upload: Annotated[Upload, Depends(_upload)],
        top: Annotated[int, Query(ge=1, description="How many classes to list.")] = 1,
        unknown_rate: Annotated[
            float, Query(description="The share of known images that may be called unknown.")
        ] = UNKNOWN_RATE,
        stream: Annotated[
            bool, Query(description="A line of JSON for each image, with a picture of it.")
        ] = False,
    ) -> Predicted | StreamingResponse:
        """Classify one image or several, or those in a zip or tar file."""
        check_top(top := upload.field("top", top))
        check_unknown_rate(rate := upload.field("unknown_rate", unknown_rate))
        listing = await _listed(upload)

        async def turns() -> AsyncIterator[tuple[int, Answers]]:
            async for version, turn in predictions.answers(listing.items, top):
                turn = [a.at_rate(rate) if isinstance(a, Prediction) else a for a in turn]
                metrics.predicted(request, version, turn)
                yield version, turn

        version, answers = await anext(coming := turns())
        if stream:
            levels = (await run_in_threadpool(repository.read)).current.levels
            lines = _lines(listing, levels, version, answers, coming)
            return StreamingResponse(lines, media_type="application/x-ndjson")
        answers += [answer async for _, more in coming for answer in more]
        skipped = [answer for answer in answers if isinstance(answer, Skipped)]
        if not (found := [answer for answer in answers if isinstance(answer, Prediction)]):
            named = some([*(f"{s.path} ({s.reason})" for s in skipped), *listing.warnings])
            raise UsageError(f"cannot read {named}; send another")
        return Predicted(
            version=version, predictions=found, skipped=skipped, warnings=listing.warnings
        )

    @router.post(
        "/explain", openapi_extra=upload_body(top="integer", heat_map="boolean") | NEEDS_TOKEN
    )
    async def explain(
        upload: Annotated[Upload, Depends(_upload)],
        top: int = 3,
        heat_map: Annotated[bool, Query(description="It takes nearly all of the time.")] = True,
    ) -> Explanation:
        """The learned images nearest to one image, and where in it the evidence lies."""
        check_top(top := upload.field("top", top))
        item, heat_map = the_only((await _listed(upload)).items), upload.field("heat_map", heat_map)

        def work() -> Explanation:
            from upland.inference.explanation import explain

            predictor, version = predictions.predictor, predictions.version
            return explain(repository, predictor, item, top, version, heat_map=heat_map)

        return await explaining.run(work)

    return router


async def _listed(upload: Upload) -> Listing:
    scan = partial(listings.unlabelled, upload)
    is_quick = upload.is_in_memory and not any(named_as_video(f.parts[-1]) for f in upload.files)
    listing = scan() if is_quick else await run_in_threadpool(scan)
    if len(listing.items) > limits.MAX_PREDICTIONS:
        raise HTTPException(
            413, f"the request has over {limits.MAX_PREDICTIONS:,} images; send it in parts"
        )
    return listing


async def _lines(
    listing: Listing,
    levels: Levels,
    version: int,
    answers: Answers,
    rest: AsyncIterator[tuple[int, Answers]],
) -> AsyncIterator[str]:
    """An error that comes after the status is the last line."""
    yield _line(version=version, images=len(listing.items), warnings=listing.warnings)
    done = 0
    try:
        while answers:
            items = listing.items[done : done + len(answers)]
            yield await run_in_threadpool(_pictured, items, answers, levels)
            done += len(answers)
            _, answers = await anext(rest, (version, []))
    except UplandError as error:
        yield _line(detail=str(error))


def _pictured(items: Sequence[Item], answers: Answers, levels: Levels) -> str:
    """Browsers show neither all formats, nor what is in an archive."""
    lines = []
    for item, answer in zip(items, answers, strict=True):
        shown = {}
        with contextlib.suppress(Unreadable):
            image = decoder.read(data := item.read(), copies.SIZE).image
            picture = copy = copies.reduced_copy(decoder.narrowed(image, levels))
            if isinstance(image, Deep):
                shown["copy"] = base64.b64encode(copy := copies.reduced_copy(image)).decode()
            shown |= {"id": image_digest(data).hex(), "copy_id": image_digest(copy).hex()}
            shown["picture"] = base64.b64encode(picture).decode()
        lines.append(_line(**answer.model_dump(mode="json"), **shown))
    return "".join(lines)


def _line(**facts: object) -> str:
    return json.dumps(facts) + "\n"
