"""What `suggest`, a review, `sort` and `diagnose` give. This needs no torch."""

from upland.evaluation.scoring import ClassScore, Confusion
from upland.records import Record, Skipped
from upland.storage.listing import Example

SUGGESTIONS, MAX_SUGGESTIONS = 50, 5000
MIN_ACCURACY = 0.95


class Suggestion(Record):
    path: str
    label: str | None
    """The model's guess, unless the image is unlike all that it knows."""
    group: int
    """From 1 on. Suggestions of one group have the same guess, or have none and look alike."""
    file: str | None = None
    """Where it was copied to, if that was asked for."""


class Suggestions(Record):
    images: list[Suggestion]
    """Those that are most worth labelling first."""
    skipped: list[Skipped]
    warnings: list[str]


class PileImage(Record):
    id: str
    path: str


class Guessed(Record):
    label: str | None
    """None for images that look alike, and unlike all classes."""
    images: list[PileImage]


class Round(Record):
    """What a review asks about just now."""

    groups: list[Guessed] = []
    labelled: int = 0
    """The pile's images that have a label."""
    waiting: int = 0
    """Those of them that the model has yet to learn."""
    refusal: str | None = None
    """Why labels were not learned, for as long as one of their images has no other."""
    finished: bool = False
    """Whether no image is left that is worth asking about."""


class Placement(Record):
    """An image with neither a `label` nor a `group` is unsure."""

    path: str
    label: str | None
    group: str | None
    file: str | None = None


class Group(Record):
    """Of images that look new and alike."""

    name: str
    images: int


class Sorted(Record):
    version: int
    sorted: int
    unsure: int
    groups: list[Group]
    """Largest first."""
    accuracy: float | None
    """The share of the sorted images that is expected to be right, apart from learned ones."""
    images: list[Placement]
    skipped: list[Skipped]
    warnings: list[str]


class Suspect(Record):
    """An image that looks mislabelled."""

    id: str
    path: str
    label: str
    suggested: str
    probability: float
    """Of the suggested class."""


class Duplicates(Record):
    """Nearly the same image in two classes."""

    images: tuple[Example, Example]
    similarity: float


class Diagnosis(Record):
    version: int
    accuracy: float
    """An estimate for new images like the learned ones. Sittings are held out whole."""
    margin: float
    """`accuracy` ± `margin` covers the 95% interval."""
    mean_class_accuracy: float
    images: int
    """How many the estimate rests on."""
    classes: dict[str, ClassScore]
    confusions: list[Confusion]
    """Commonest first."""
    suspects: list[Suspect]
    """Surest first."""
    duplicates: list[Duplicates]
    """Closest first."""
    warnings: list[str]
