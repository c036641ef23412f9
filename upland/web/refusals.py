"""Errors as responses. Each is `{"detail": "one line"}`."""

import json

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from upland.errors import StoreError, TransientError, UplandError

REFUSED = (HTTPException, RequestValidationError, UplandError, ClientDisconnect)
RETRY_SOON = {"Retry-After": "5"}


def refusal(error: Exception) -> Response:
    status, detail, headers = 400, str(error), {}
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, dict(error.headers or {})
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, detail = 422, f"{' '.join(map(str, first['loc']))}: {first['msg']}"
        if isinstance(error.body, bytes):
            detail = "the body is not marked as JSON; send `Content-Type: application/json`"
    elif isinstance(error, TransientError):
        status, headers = 503, RETRY_SOON
    elif isinstance(error, StoreError):
        status = 500
    # As ASCII, because a message may quote a name that is not UTF-8.
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")
