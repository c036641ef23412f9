"""The step: a function from a version and a change to the next version.

Learning, corrections, `rebuild`, `bench` and the coordinator all go through it. It alters nothing
that it is given, so a change that fails, loses a race or is undone leaves nothing behind.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from upland.backbones.spec import BackboneSpec
from upland.examples import Edit, Examples, all_kept
from upland.settings import Settings
from upland.storage.version import StoredClass, Version
from upland.training.batches import Batch, plan_learning
from upland.training.commands import Forget, Relabel, Rename, Sync
from upland.training.corrections import plan_forgetting, plan_relabelling, plan_renaming
from upland.training.plan import Plan, sightings_after, with_dismissals
from upland.training.syncing import plan_syncing
from upland.wording import counted

if TYPE_CHECKING:
    from upland.learners.candidates import RunCandidates
    from upland.learners.protocol import State
    from upland.learners.refit import Keyed

INEXACT = (
    "the classes and the exemplar memory are corrected, but the weights keep a trace of what was "
    "there, because this learner or a bounded memory cannot take it back; `upland rebuild` can"
)
FITTED_ON = (
    "the backbone was fitted on {} that the model has now forgotten, and keeps a trace of that; "
    "`upland rebuild` fits it afresh"
)


@dataclass(frozen=True)
class Correction:
    command: Forget | Rename | Relabel | Sync
    batch: Batch
    """With the images whose features the version lacks."""


@dataclass(frozen=True)
class Rebuild:
    """Learn the examples afresh. Those without `features` are dropped."""

    settings: Settings
    backbone: BackboneSpec | None
    parts: Mapping[str, bytes]
    features: Mapping[bytes, NDArray[Any]]
    change: str = "rebuilt"


@dataclass(frozen=True)
class Revision:
    """Make a change, and learn all examples that it leaves through another backbone."""

    change: Batch | Correction
    rebuild: Rebuild


Change = Batch | Correction | Rebuild | Revision


@dataclass(frozen=True)
class Outcome:
    version: Version
    change: str | None
    """In words. None if at most some sources changed."""
    facts: Mapping[str, Any]
    """For the receipt."""
    forgotten: Sequence[bytes]


def step(
    version: Version,
    change: Change,
    run_candidates: RunCandidates | None = None,
    *,
    defer: bool = False,
) -> Outcome:
    """With `defer`, a batch's learning is left to `made_whole`, which can do many at once."""
    plan = plan_of(version, change)
    if plan.edit is None:
        return Outcome(plan.start, plan.change, plan.facts, plan.forgotten)
    from upland.backbones.fit import Fit
    from upland.learners.calibrated import CALIBRATION
    from upland.learners.update import update, with_examples

    start, facts = plan.start, dict(plan.facts)
    learner = start.settings.new_learner(run_candidates)
    if defer:
        assert isinstance(change, Batch) and can_defer(start)
        classes = with_examples(learner, start.classes, plan.edit.added)
        after = replace(start, classes=classes, learner={}, refittable=True, derived=(CALIBRATION,))
        return Outcome(after, plan.change, facts, ())
    fit = Fit.of(start.backbone, start.parts)
    classes, state, exact = update(learner, start.classes, start.learner, plan.edit, fit.trained)
    if not exact:
        facts |= {"exact": False, "warnings": [INEXACT]}
    if used := fit.count_used(plan.forgotten):
        facts["warnings"] = [*facts.get("warnings", ()), FITTED_ON.format(counted(used, "image"))]
    # Once a bounded memory has dropped a row, the state holds what the exemplars do not.
    never_dropped = start.refittable or not start.classes or start.settings.memory is None
    refittable = learner.order_free and never_dropped and all_kept(classes)
    after = _with_state(replace(start, classes=classes, refittable=refittable), state)
    return Outcome(after, plan.change, facts, plan.forgotten)


def can_defer(version: Version) -> bool:
    """Whether several batches learned at once give what they would in turn."""
    return version.settings.memory is None and version.settings.new_learner().order_free


def made_whole(version: Version, near: Version) -> Version:
    """A stored `version` with its derived state made again, from that of `near` if that helps."""
    if version.is_whole:
        return version
    from upland.backbones.fit import Fit
    from upland.learners.calibrated import Calibrated
    from upland.learners.refit import refit

    learner = version.settings.new_learner()
    if not version.refittable:
        return _with_state(version, Calibrated(learner, version.learner).state())
    helps = (near.settings, near.backbone) == (version.settings, version.backbone) and (
        near.refittable or near.settings.memory is None
    )
    known = _keyed(near) if helps else []
    trained = Fit.of(version.backbone, version.parts).trained
    return _with_state(
        version, refit(learner, known, near.learner, _keyed(version), version.learner, trained)
    )


def plan_of(version: Version, change: Change) -> Plan:
    match change:
        case Batch():
            return with_dismissals(plan_learning(version, change), of_removed=False)
        case Correction(Sync() as command, batch):
            return with_dismissals(plan_syncing(version, command, batch), of_removed=False)
        case Correction():
            return with_dismissals(_plan_correcting(version, change), of_removed=True)
        case Revision(first, rebuild):
            again = _plan_rebuilding(plan := plan_of(version, first), rebuild)
            words, facts = f"{plan.change}, and {again.change}", {**plan.facts, "revised": True}
            return replace(again, change=words, facts=facts, forgotten=plan.forgotten)
        case Rebuild():
            return _plan_rebuilding(Plan(version), change)


def _plan_correcting(version: Version, change: Correction) -> Plan:
    match command := change.command:
        case Forget():
            return plan_forgetting(version, command)
        case Rename():
            return plan_renaming(version, command)
    assert isinstance(command, Relabel)
    return plan_relabelling(version, command, change.batch.features(version))


def _plan_rebuilding(first: Plan, change: Rebuild) -> Plan:
    added, features = {}, change.features
    for name, each in sightings_after(first).items():
        if rows := [(d, sources, features[d]) for d, sources in each if d in features]:
            added[name] = Examples.of(rows)
    learned = sum(examples.images for examples in added.values())
    start = Version(change.settings, change.backbone, change.parts)
    start = replace(start, dismissed=first.start.dismissed, unfiled=first.start.unfiled)
    return Plan(start, change.change, Edit(added=added) if added else None, {"learned": learned})


def _with_state(version: Version, state: State) -> Version:
    from upland.learners.calibrated import CALIBRATION, METHOD

    own = {METHOD + name for name in version.settings.new_learner().derived}
    derived = set(state) - {CALIBRATION} if version.refittable else own & set(state)
    return replace(version, learner=state, derived=tuple(sorted(derived)))


def _keyed(version: Version) -> Keyed:
    keyed = []
    for members in version.classes.values():
        assert isinstance(members, StoredClass)
        keyed.append((members.record.features, members))
    return keyed
