"""The bodies of requests and responses."""

from typing import Any, Literal

from pydantic import Field

from upland.model.manifest import Receipt, Record, Skipped
from upland.model.prediction import Prediction
from upland.model.status import Status


class Predicted(Record):
    version: int
    predictions: list[Prediction]
    skipped: list[Skipped]
    warnings: list[str]


class Queued(Record):
    batch: str
    state: Literal["queued"] = "queued"


class Finished(Receipt):
    """What became of a batch."""

    state: Literal["learned", "failed"]

    @classmethod
    def of(cls, receipt: Receipt) -> "Finished":
        return cls(**dict(receipt), state="failed" if receipt.error is not None else "learned")


class Overview(Status):
    waiting: int = Field(description="Batches and corrections that are on their way.")


class Classes(Record):
    version: int
    classes: dict[str, int] = Field(description="How many images each has learned.")


class Health(Record):
    version: int
    ready: bool = Field(description="Whether there are classes, and the backbone is loaded.")


class ClassToForget(Record):
    label: str


class NewName(Record):
    old: str
    new: str


class Refusal(Record):
    detail: str


def upload_body(**fields: str) -> dict[str, Any]:
    """OpenAPI for a body that is streamed, which FastAPI therefore cannot describe."""
    file = {"type": "string", "format": "binary"}
    form = {"files": {"type": "array", "items": file}} | {k: {"type": v} for k, v in fields.items()}
    content = {
        "multipart/form-data": {"schema": {"type": "object", "properties": form}},
        "application/octet-stream": {"schema": file},
    }
    return {"requestBody": {"required": True, "content": content}}
