"""Errors as responses. Each is `{"detail": "one line"}`."""

import errno
import json

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from upland.errors import DiskFull, StoreError, TransientError, UplandError, store_error

REFUSED = (HTTPException, RequestValidationError, UplandError)
STATUSES = {DiskFull: 507, StoreError: 500, TransientError: 503}
RETRY_SOON = {"Retry-After": "5"}
UNEXPECTED = "something went wrong in the server; its log says what"


def explained(error: Exception) -> UplandError:
    """Any error, in words that a client may see."""
    if isinstance(error, UplandError):
        return error
    code = getattr(error, "errno", None)
    if isinstance(error, MemoryError) or code in (errno.ENOMEM, errno.EMFILE, errno.ENFILE):
        return TransientError("the server is short of memory or files; send the request later")
    full = store_error(error, "the server has no room on its disk; free some")
    return full if isinstance(full, DiskFull) else StoreError(UNEXPECTED)


def refusal(error: Exception) -> Response:
    headers = {}
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, dict(error.headers or {})
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, detail = 422, f"{' '.join(map(str, first['loc']))}: {first['msg']}"
        if isinstance(error.body, bytes):
            detail = "the body is not marked as JSON; send `Content-Type: application/json`"
    else:
        detail = str(error := explained(error))
        status = next((code for kind, code in STATUSES.items() if isinstance(error, kind)), 400)
        headers = RETRY_SOON if status == 503 else {}
    # As ASCII, because a message may quote a name that is not UTF-8.
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")
