"""Plain values that are stored, queued or printed as JSON."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Skipped(Record):
    """An image that was left out."""

    path: str
    reason: str
