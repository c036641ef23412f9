"""The trace that each request leaves: a line in the access log, and figures for Prometheus."""

import logging
import time
from collections.abc import Sequence
from urllib.parse import quote

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from upland.inference.prediction import Prediction
from upland.records import Skipped
from upland.web.upload import Room

log = logging.getLogger("upland.access")

POLLED = ("/status", "/improve", "/batches/{batch}", "/piles/{pile}")
"""An open page asks for these every second, so only their failures are logged."""
METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")
CLIENT_LEFT = 499  # As nginx has it.
SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class Metrics:
    """No label holds a class's or a file's name, so their number stays small."""

    def __init__(self, room: Room) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter(
            "upland_http_requests", "Requests.", ("method", "route", "status"), registry=own
        )
        self.seconds = Histogram(
            "upland_http_request_seconds", "Their times.", ("route",), registry=own, buckets=SECONDS
        )
        self.images = Counter(
            "upland_predictions", "Images sent to be classified.", ("outcome",), registry=own
        )
        self.version = Gauge("upland_answering_version", "Of the last prediction.", registry=own)
        held = Gauge("upland_http_upload_bytes", "Held just now.", ("place",), registry=own)
        held.labels("memory").set_function(lambda: room.memory.taken)
        held.labels("predictions").set_function(lambda: room.predictions.taken)

    def predicted(
        self, request: Request, version: int, answers: Sequence[Prediction | Skipped]
    ) -> None:
        notes = request.state.notes
        notes["version"] = version
        self.version.set(version)
        for each in answers:
            kind = "skipped" if isinstance(each, Skipped) else ("known", "unknown")[each.unknown]
            notes[kind] = notes.get(kind, 0) + 1
            self.images.labels(kind).inc()


class Observer:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), CLIENT_LEFT
        scope.setdefault("state", {})["notes"] = {}

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            self._record(scope, status, time.perf_counter() - began)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        """Without the query, which can name a class or a file."""
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in METHODS else "OTHER"
        self._metrics.requests.labels(method, route, status).inc()
        self._metrics.seconds.labels(route).observe(seconds)
        if not (method == "GET" and route in POLLED and status == 200):
            notes = "".join(f" {name}={value}" for name, value in scope["state"]["notes"].items())
            client, path = (scope["client"] or "-")[0], quote(scope["path"][:200], errors="replace")
            log.info("%s %s %s %d %.0fms%s", client, method, path, status, 1000 * seconds, notes)
