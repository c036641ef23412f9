"""An image that has been found but not yet read."""

from collections.abc import Callable
from dataclasses import dataclass, field

from upland.errors import UsageError


class Unreadable(UsageError):
    """One image cannot be used. The message is a short reason; the caller names the image."""


@dataclass(frozen=True, slots=True)
class Item:
    """An image's origin, its class if it has one, and the way to its bytes.

    `source` is an absolute path, `/abs/a.zip::member`, or `image 3` for an image in memory.
    """

    source: str
    label: str | None
    reader: Callable[[], bytes] = field(repr=False, compare=False)
    original: bytes | None = None
    """For a kept copy, the digest of the image that it stands for."""

    def read(self) -> bytes:
        """The encoded image. Safe from any thread; raises `Unreadable`."""
        return self.reader()


@dataclass
class Listing:
    """What a scan found, and what the user should hear about what it left out."""

    items: list[Item] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def reason(error: BaseException) -> str:
    """A library's error as part of a one-line message."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split())[:120]
