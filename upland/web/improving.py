"""The endpoints of `improve`, which takes minutes and so answers before it is done."""

import logging
import threading
from typing import Literal

from fastapi import APIRouter
from pydantic import Field
from starlette.exceptions import HTTPException

from upland.classifier import Classifier
from upland.errors import UplandError
from upland.records import Record
from upland.training.improvement import DEFAULT_MINUTES, MAX_MINUTES, Improvement
from upland.web.schemas import NEEDS_TOKEN

log = logging.getLogger(__name__)


class TimeLimit(Record):
    minutes: float = Field(default=DEFAULT_MINUTES, gt=0, le=MAX_MINUTES)


class Run(Record):
    """This server's latest run of `improve`."""

    state: Literal["none", "running", "done", "failed"]
    progress: tuple[str, ...] = ()
    result: Improvement | None = None
    error: str | None = None


def routes(model: Classifier) -> APIRouter:
    router, run = APIRouter(), Run(state="none")

    def update(**facts: object) -> None:
        nonlocal run
        run = run.model_copy(update=facts)

    def work(minutes: float) -> None:
        try:
            result = model.improve(minutes, lambda line: update(progress=(*run.progress, line)))
            update(state="done", result=result)
        except UplandError as error:
            update(state="failed", error=str(error))
        except Exception:
            log.exception("`improve` failed.")
            update(state="failed", error="it failed; the server's log says why")

    @router.post("/improve", status_code=202, openapi_extra=NEEDS_TOKEN)
    async def improve(limit: TimeLimit | None = None) -> Run:
        """Let backbones compete on the learned images, and switch if one clearly wins."""
        nonlocal run
        if run.state == "running":
            raise HTTPException(409, "`improve` is running already; GET /improve follows it")
        run = Run(state="running")
        threading.Thread(target=work, args=[(limit or TimeLimit()).minutes], daemon=True).start()
        return run

    @router.get("/improve", openapi_extra=NEEDS_TOKEN)
    async def improvement() -> Run:
        """How the latest run is going, or what came of it."""
        return run

    return router
