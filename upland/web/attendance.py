"""Ending a request whose client has gone or fallen silent, and bounding how many there are."""

import asyncio
import logging

import anyio
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from upland.errors import TransientError
from upland.web import limits
from upland.web.refusals import refusal

log = logging.getLogger(__name__)


class Attendance:
    """Also turns whatever else goes wrong into a refusal."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._posts = app, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        client, is_post = _Client(receive, send), scope["method"] in ("POST", "PUT")
        listening = asyncio.create_task(client.listen())
        self._posts += is_post
        try:
            with client.presence:
                if is_post and self._posts > limits.MAX_REQUESTS:
                    raise TransientError("too many requests are under way; send this one later")
                await self._app(scope, client.receive, client.send)
        except Exception as error:
            if (answer := refusal(error)).status_code == 500:
                log.exception("A request failed.")
            if not client.is_being_answered:
                await answer(scope, receive, send)
        finally:
            self._posts -= is_post
            listening.cancel()


class _Client:
    """The server says that a client has gone only to one who waits for more of its request."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._inbox: asyncio.Queue[Message | HTTPException] = asyncio.Queue(1)
        self._is_sending, self._is_answered, self.is_being_answered = True, False, False
        self.presence = anyio.CancelScope()

    async def listen(self) -> None:
        try:
            while (message := await self._receive())["type"] != "http.disconnect":
                await self._inbox.put(message)
        except HTTPException as too_large:
            return await self._inbox.put(too_large)
        if not self._is_answered:
            self.presence.cancel()

    async def receive(self) -> Message:
        try:
            async with asyncio.timeout(limits.SILENT_SECONDS if self._is_sending else None):
                message = await self._inbox.get()
        except TimeoutError:
            detail = f"nothing came for {limits.SILENT_SECONDS} seconds; send the request again"
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        if isinstance(message, HTTPException):
            raise message
        self._is_sending = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        """The server holds this up while the client is not reading."""
        self.is_being_answered = True
        try:
            async with asyncio.timeout(limits.SILENT_SECONDS):
                await self._send(message)
        except TimeoutError:
            self.presence.cancel()
        self._is_answered = "body" in message and not message.get("more_body")
