"""What every request passes before any of its body is read: who sent it, and how large it is."""

import hmac
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from upland.images.limits import MIB
from upland.web import limits
from upland.web.listener import is_loopback
from upland.web.refusals import refusal

POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'"
)
HEADERS = [
    (b"content-security-policy", POLICY),
    (b"x-frame-options", b"DENY"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]

PRIVATE = ("/images", "/piles", "/improve", "/diagnose", "/export")
"""These give pictures, their sources, or what is made from them."""


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    loopback: bool
    """Whether only this machine can connect. If so, most reading needs no token."""


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *HEADERS]
            await send(message)

        headers, path = Headers(scope=scope), scope["path"]
        limit = limits.MAX_BODY_BYTES.get(
            "/".join(path.split("/")[:2]), limits.MAX_OTHER_BODY_BYTES
        )
        has_token = scope.setdefault("state", {})["has_token"] = self._has_token(headers)
        try:
            self._admit(scope["method"], path, headers, has_token)
            _check_size(int(headers.get("content-length", 0)), limit)
        except HTTPException as error:
            return await refusal(error)(scope, receive, send_with_headers)
        await self._app(scope, _bounded(receive, limit), send_with_headers)

    def _admit(self, method: str, path: str, headers: Headers, has_token: bool) -> None:
        host, reads = headers.get("host", ""), method in ("GET", "HEAD")
        # DNS rebinding gives another site's name this address. Off loopback, the token stops it.
        if self._access.loopback and not _names_loopback(host):
            raise HTTPException(403, f"this server is not {host!r}; use localhost or its address")
        if reads and (path == "/" or path.startswith("/static/")):
            return
        if _is_from_another_site(headers, host):
            raise HTTPException(403, "another site's page cannot use this server")
        is_open = (reads or path == "/predict") and not path.startswith(PRIVATE)
        if not (has_token or (is_open and self._access.loopback)):
            raise HTTPException(
                401,
                "the token is missing or wrong; send the header `Authorization: Bearer TOKEN`",
                {"WWW-Authenticate": "Bearer"},
            )

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(
            token.strip().encode("latin-1"), self._access.token.encode()
        )


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def _is_from_another_site(headers: Headers, host: str) -> bool:
    """Browsers send at least one of these headers with whatever a page can read or post."""
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return True
    return headers.get("origin") not in (None, f"http://{host}", f"https://{host}")


def _bounded(receive: Receive, limit: int) -> Receive:
    """A chunked body does not say beforehand how long it is."""
    received = 0

    async def counted() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        _check_size(received, limit)
        return message

    return counted


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(
            413, f"the request is over the limit of {limit / MIB:,.0f} MiB; send it in parts"
        )
