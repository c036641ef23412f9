"""What a user can tell the scanner where the files do not."""

from dataclasses import dataclass

from upland.errors import UsageError

FOLDERS = "folders"
FRAMES_PER_SECOND = 1.0


@dataclass(frozen=True)
class Reading:
    labels_from: str | None = None
    """`folders`, or the path of a list of labels inside the folder or archive."""
    path_column: str | None = None
    label_column: str | None = None
    zip_encoding: str | None = None
    """Of names in a zip that are not Unicode."""
    fps: float = FRAMES_PER_SECOND
    """The frames to look at in a second of video. With 0, videos are left out."""

    def __post_init__(self) -> None:
        if not 0 <= self.fps <= 1000:
            raise UsageError(f"{self.fps} frames a second are out of range; give 0 to 1000")
        try:
            b"a.jpg".decode(self.zip_encoding or "ascii", "ignore")
        except LookupError, ValueError:
            raise UsageError(
                f"{self.zip_encoding!r} is no known encoding; give one such as gbk or cp932"
            ) from None


AS_USUAL = Reading()
