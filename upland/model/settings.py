"""What is chosen once, when a model is created."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationError, field_validator

from upland.backbones.presets import LEARNER_OPTIONS
from upland.backbones.spec import BackboneChoice
from upland.errors import UplandError

if TYPE_CHECKING:
    from upland.learners import Learner


def explain(error: ValueError) -> str:
    """The first of pydantic's complaints, in one line."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    where, message = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    shown = "" if first["type"] == "missing" else f"={first['input']!r:.60}"
    return f"{where}{shown}: {message}" if where else message


class Settings(BackboneChoice):
    """The keyword arguments of `Classifier`, and the creation flags of the commands."""

    learner: str = "analytic"
    options: dict[str, JsonValue] = {}
    """The learner's own options."""
    memory: int | None = Field(default=None, ge=0)
    """The most exemplars to keep, over all classes. None keeps every image's features."""
    selection: Literal["random", "herding"] = "random"
    seed: int = Field(default=0, ge=0, lt=2**32)

    @field_validator("backbone")
    @classmethod
    def _anchor_paths(cls, backbone: str | None) -> str | None:
        """Extractors run in other folders."""
        path = Path(backbone or "").expanduser()
        is_local = backbone and (path.is_file() or (path / "model.safetensors").is_file())
        return str(path.absolute()) if is_local else backbone

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Settings from a user's values, where None means that none was given."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValueError as error:
            raise UplandError(explain(error)) from None

    def new_learner(self, **arguments: Any) -> "Learner":
        from upland.learners import LEARNERS

        if self.learner not in LEARNERS:
            raise UplandError(f"there is no learner {self.learner!r}; use {', '.join(LEARNERS)}")
        kind = LEARNERS[self.learner]
        try:
            options = kind.Options(**self.options).model_dump()
            return kind(
                memory=self.memory, selection=self.selection, seed=self.seed, **options, **arguments
            )
        except ValueError as error:
            raise UplandError(f"learner {self.learner}: {explain(error)}") from None

    def pinned(self) -> Self:
        """Checked, and with every default written out, so that later releases cannot change it."""
        if self.backbone and self.preset:
            raise UplandError(f"preset {self.preset} has a backbone of its own; give only one")
        if not self.backbone and (self.size or self.pooling or self.interpolation):
            raise UplandError("a preset fixes its own size and pooling; name a backbone too")
        if self.backbone:
            from upland.backbones.weights import identify

            identify(self.backbone)
        preset = None if self.backbone else self.preset or "balanced"
        options = LEARNER_OPTIONS.get((preset, self.learner), {}) | self.options
        learner = self.model_copy(update={"options": options}).new_learner()
        return self.model_copy(
            update={"preset": preset, "options": learner.options.model_dump(mode="json")}
        )

    def with_changes(self, changes: "Settings") -> "Settings":
        """These settings, but for those given in `changes` and those that hang on them."""
        given = changes.model_dump(exclude_unset=True)
        outdated = {"options"} if given.keys() & {"learner", "preset", "backbone"} else set()
        if given.keys() & {"preset", "backbone"}:
            outdated |= BackboneChoice.model_fields.keys()
        return Settings.of(**self.model_dump(exclude=outdated) | given)
