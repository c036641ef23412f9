"""What a model says about an image."""

from upland.records import Record


class Choice(Record):
    label: str
    probability: float


class Prediction(Record):
    path: str
    label: str
    """Always the best known class."""
    probability: float
    unknown: bool
    """Whether the image is unlike all known classes."""
    top: tuple[Choice, ...]
    """The likeliest classes, as many as were asked for."""
