"""What is chosen once, when a model is created."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationError, field_validator

from upland.backbones.presets import LEARNER_OPTIONS
from upland.backbones.spec import BackboneChoice
from upland.errors import UsageError

if TYPE_CHECKING:
    from upland.learners import Learner
    from upland.learners.candidates import RunCandidates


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
    images: bool | None = Field(default=None, exclude=True)
    """Whether to keep pictures. This and the next belong to the whole model, not to a version."""
    image_store: str | None = Field(default=None, exclude=True)
    """For a model in Redis: a folder, or an object store's URL."""

    @field_validator("image_store", mode="before")
    @classmethod
    def _paths_are_text(cls, place: object) -> object:
        return str(place) if isinstance(place, Path) else place

    @field_validator("memory", mode="before")
    @classmethod
    def _all_is_no_bound(cls, memory: object) -> object:
        return None if memory == "all" else memory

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
            raise UsageError(explain(error)) from None

    def new_learner(self, run_candidates: RunCandidates | None = None) -> Learner:
        from upland.learners import LEARNERS

        if self.learner not in LEARNERS:
            raise UsageError(f"there is no learner {self.learner!r}; use {', '.join(LEARNERS)}")
        kind = LEARNERS[self.learner]
        arguments: dict[str, Any] = {"run_candidates": run_candidates} if run_candidates else {}
        try:
            options = kind.Options(**self.options).model_dump()
            return kind(
                memory=self.memory, selection=self.selection, seed=self.seed, **options, **arguments
            ).blank()
        except ValueError as error:
            raise UsageError(f"learner {self.learner}: {explain(error)}") from None

    def given(self) -> dict[str, Any]:
        """The values that the user gave, to pass on as keyword arguments."""
        values = {name: getattr(self, name) for name in self.model_fields_set}
        return {name: "all" if (name, v) == ("memory", None) else v for name, v in values.items()}

    def pinned(self) -> Self:
        """Checked, and with every default written out, so that later releases cannot change it."""
        if self.backbone and self.preset:
            raise UsageError(f"preset {self.preset} has a backbone of its own; give only one")
        if not self.backbone and (self.size or self.pooling or self.interpolation):
            raise UsageError("a preset fixes its own size and pooling; name a backbone too")
        if self.backbone:
            from upland.backbones.weights import identify

            identify(self.backbone)
        preset = None if self.backbone else self.preset or "balanced"
        options = LEARNER_OPTIONS.get((preset, self.learner), {}) | self.options
        learner = self.model_copy(update={"options": options}).new_learner()
        options = learner.options.model_dump(mode="json")
        return self.model_validate(self.model_dump() | {"preset": preset, "options": options})

    def with_changes(self, changes: Settings) -> Settings:
        """These settings, but for those given in `changes` and those that hang on them."""
        held, given = self.model_dump(), changes.model_dump(exclude_unset=True)
        changed = {name for name, value in given.items() if value != held[name]}
        if changed & {"preset", "backbone"}:
            held |= dict.fromkeys(BackboneChoice.model_fields)
            # Options that were only the last preset's defaults give way to those of the next.
            plain = {"options": LEARNER_OPTIONS.get((self.preset, self.learner), {})}
            defaults = self.model_copy(update=plain).new_learner().options.model_dump(mode="json")
            held["options"] = {k: v for k, v in self.options.items() if v != defaults.get(k)}
        options = {} if "learner" in changed else held["options"]
        return Settings.of(**held | given | {"options": options | changes.options})
