"""The bodies of requests and responses."""

import dataclasses
from typing import Annotated, Any, Literal, Self

from fastapi import Query
from pydantic import Field, model_validator

from upland.images import Reading
from upland.inference.prediction import Prediction
from upland.progress import Stage
from upland.records import Record, Skipped
from upland.storage.format import Receipt
from upland.storage.listing import Example
from upland.storage.status import ChangedVersion, Status
from upland.training.commands import ID_PATTERN

HIDDEN = "(shown only with the token)"
NEEDS_TOKEN: dict[str, Any] = {"security": [{"token": []}]}

Name = Annotated[str | None, Query(description="The file name of a raw body.")]


class Predicted(Record):
    version: int
    predictions: list[Prediction]
    skipped: list[Skipped]
    warnings: list[str]


class Received(Record):
    not_images: list[str] = Field(
        default=[], description="Files that were left out. Only the batch's sender is told."
    )


class Queued(Received):
    batch: str
    state: Literal["queued", "arriving"] = "queued"
    progress: Stage | None = Field(
        default=None, description="While this server has its request in hand."
    )


class Finished(Received, Receipt):
    """What became of a batch."""

    state: Literal["learned", "failed"]

    @classmethod
    def of(cls, receipt: Receipt) -> Finished:
        return cls(**dict(receipt), state="failed" if receipt.error is not None else "learned")

    def without_sources(self) -> Finished:
        hidden = {
            "skipped": tuple(image.model_copy(update={"path": HIDDEN}) for image in self.skipped),
            "warnings": (HIDDEN,) * len(self.warnings),
            "error": self.error and HIDDEN,
        }
        return self.model_copy(update=hidden)


class Overview(Status):
    waiting: int = Field(description="Batches and corrections that are on their way.")
    answering: int | None = Field(None, description="The version that `--version` names, if any.")

    def without_sources(self) -> Overview:
        queue = self.queue
        hidden = queue and queue.model_copy(update={"failed": dict.fromkeys(queue.failed, HIDDEN)})
        return self.model_copy(update={"queue": hidden})


class Classes(Record):
    version: int
    classes: dict[str, int] = Field(description="How many images each has learned.")


class Health(Record):
    version: int
    ready: bool = Field(description="Whether there are classes, and the backbone is loaded.")


Id = Annotated[str, Field(pattern=ID_PATTERN, description="Of a learned image.")]


class WhatToForget(Record):
    label: str | None = Field(None, description="Without `images`, the whole class goes.")
    images: list[Id] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if self.label is None and self.images is None:
            raise ValueError("give a label or images")
        return self


class NewLabel(Record):
    id: Id
    label: str


class NewLabels(Record):
    images: list[NewLabel] = Field(min_length=1)


class NewName(Record):
    old: str
    new: str


class Versions(Record):
    versions: list[ChangedVersion]


class Listed(Record):
    images: list[Example]


class Covers(Record):
    covers: dict[str, str] = Field(description="By class, the id of an image that has a picture.")


class Expectation(Record):
    expect: int | None = Field(None, description="Refuse unless this is the current version.")


class VersionToRestore(Expectation):
    version: int | str = Field(description="A number or a tag.")


class TagChange(Record):
    name: str
    version: int | str | None = Field(None, description="By default the current one.")
    action: Literal["add", "move", "remove"] = "add"


class Refusal(Record):
    detail: str


def upload_body(**fields: str) -> dict[str, Any]:
    """OpenAPI for a body that is streamed, which FastAPI therefore cannot describe."""
    file = {"type": "string", "format": "binary"}
    fields |= {
        f.name: "number" if f.type is float else "string" for f in dataclasses.fields(Reading)
    }
    form = {"files": {"type": "array", "items": file}} | {k: {"type": v} for k, v in fields.items()}
    content = {
        "multipart/form-data": {"schema": {"type": "object", "properties": form}},
        "application/octet-stream": {"schema": file},
    }
    return {"requestBody": {"required": True, "content": content}}
