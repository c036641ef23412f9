"""What a model says about an image."""

from collections.abc import Sequence

from upland.errors import UsageError
from upland.images import Item
from upland.records import Record, Skipped
from upland.unknown import UNKNOWN_RATE, is_unknown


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
    novelty: float
    """From 0 to 1: about the share of known classes' images that look more familiar."""
    top: tuple[Choice, ...]
    """The likeliest classes, as many as were asked for."""

    def at_rate(self, unknown_rate: float) -> Prediction:
        return self.model_copy(update={"unknown": is_unknown(self.novelty, unknown_rate)})


class Neighbour(Record):
    """A learned image."""

    id: str
    label: str
    source: str
    similarity: float
    """The cosine of the two images' features."""


class Explanation(Prediction):
    version: int
    neighbours: list[Neighbour]
    """For each class of `top`, nearest first. Only exemplars can be among them."""
    heat_map: list[list[float]]
    """A grid over the upright image, in rows from the top: 1 where most speaks for `label`.

    Empty if it was not asked for.
    """


def check_top(top: int) -> None:
    if top < 1:
        raise UsageError(f"top={top} asks for no class; give 1 or more")


def check_accuracy(accuracy: float) -> None:
    if not 0 <= accuracy <= 1:
        raise UsageError(f"an accuracy of {accuracy} is no share; give 0 to 1, such as 0.95")


def check_unknown_rate(rate: float) -> None:
    if not 0 <= rate < 1:
        raise UsageError(
            f"an unknown rate of {rate} is no share of the images; give 0 or more and under 1, "
            f"such as {UNKNOWN_RATE}"
        )


def cannot_read(image: Skipped) -> UsageError:
    """For calls that promise an answer for each image."""
    return UsageError(f"cannot read {image.path} ({image.reason}); leave it out")


def the_only(items: Sequence[Item]) -> Item:
    if len(items) != 1:
        raise UsageError(f"there are {len(items)} images to explain; give one")
    return items[0]
