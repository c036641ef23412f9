"""The application put together, and the server that runs it."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

from upland.classifier import Classifier
from upland.storage.history import VersionName
from upland.storage.sqlite_store import SqliteStore
from upland.web import answering, improving, judging, reading, reviewing, writing
from upland.web.attendance import Attendance
from upland.web.changes import Changes, InFile, InRedis
from upland.web.guard import Access, Guard
from upland.web.observation import Metrics, Observer
from upland.web.piles import HeldPile
from upland.web.predictions import Predictions
from upland.web.refusals import REFUSED, refusal
from upland.web.schemas import NEEDS_TOKEN, Refusal
from upland.web.upload import Room
from upland.web.workers import Worker

STATIC = Path(__file__).with_name("static")
SHUTDOWN_SECONDS = 5


def create_app(model: Classifier, access: Access, served: VersionName | None = None) -> FastAPI:
    """Predictions come from the `served` version or tag, and by default from the latest."""
    predictions = Predictions(model.repository, served)
    in_file = isinstance(model.repository.store, SqliteStore)
    changes: Changes = InFile(model) if in_file else InRedis(model)
    metrics, sorting, piles = Metrics(room := Room()), Worker("judging"), dict[str, HeldPile]()

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        predictions.start()
        yield
        for pile in piles.values():
            await run_in_threadpool(pile.close)
        await run_in_threadpool(predictions.stop)

    async def refuse(_: Request, error: Exception) -> Response:
        return refusal(error)

    app = FastAPI(
        title="Upland",
        summary="An image classifier that keeps learning.",
        version=version("upland"),
        docs_url=None,  # Both of FastAPI's viewers load their scripts from another site.
        redoc_url=None,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(REFUSED, refuse),
        responses={"4XX": {"model": Refusal}, 503: {"model": Refusal}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.room = room
    app.add_middleware(Attendance)  # The last one added is the first that a request meets.
    app.add_middleware(Guard, access=access)
    app.add_middleware(Observer, metrics=metrics)
    for router in (
        answering.routes(model.repository, predictions, metrics),
        reading.routes(model, predictions, changes, metrics),
        reading.image_routes(model),
        writing.batch_routes(model, changes),
        writing.correction_routes(changes),
        judging.routes(model, served, sorting),
        reviewing.routes(model, piles, sorting),
        improving.routes(model),
    ):
        app.include_router(router)
    app.add_route("/", lambda _: FileResponse(STATIC / "index.html"), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    _describe_token(app, access)
    return app


def create_server(
    model: Classifier,
    access: Access,
    served: VersionName | None = None,
    certificate: Path | None = None,
) -> uvicorn.Server:
    """Run it with `server.run([listener])`. A `certificate` is a PEM file, with its key."""
    config = uvicorn.Config(
        create_app(model, access, served),
        ssl_certfile=certificate,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


def _describe_token(app: FastAPI, access: Access) -> None:
    """The guard checks the token, so FastAPI does not know of it."""
    description = app.openapi()
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    if not access.loopback:
        description |= NEEDS_TOKEN
    app.openapi = lambda: description  # type: ignore[method-assign]
