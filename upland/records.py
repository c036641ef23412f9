"""Plain values that are stored, queued or printed as JSON."""

import hashlib

from pydantic import BaseModel, ConfigDict

KEY_CHARACTERS = 32


def content_key(data: bytes) -> str:
    """What a value is stored under, and how a record refers to it."""
    return hashlib.sha256(data).hexdigest()[:KEY_CHARACTERS]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Skipped(Record):
    """An image that was left out."""

    path: str
    reason: str
