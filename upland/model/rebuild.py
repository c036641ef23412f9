"""Learning a model's images again, with other settings."""

from collections.abc import Callable
from dataclasses import replace

from upland.backbones.backbone import Backbone
from upland.errors import UplandError
from upland.images import Item, Unreadable, reopen
from upland.learners.candidates import run_locally
from upland.model.admission import Admission
from upland.model.chunks import image_digest, new_batch_id
from upland.model.classes import Classes, keys
from upland.model.draft import Draft
from upland.model.embedded import extract_all, settle_on
from upland.model.extracted import Batch
from upland.model.history import History
from upland.model.learner_state import StoredLearner
from upland.model.manifest import Manifest, Receipt, Skipped
from upland.model.settings import Settings
from upland.progress import progress
from upland.storage.blobs import Blobs
from upland.storage.store import Conflict

NAMED_FILES = 20


def rebuild(
    history: History, changes: Settings, check: Callable[[], None], *, drop_missing: bool = False
) -> Receipt:
    """Learn the recorded images under their present labels, and switch to that in one commit.

    `check` raises if the model may not be switched now.
    """
    check()
    base, blobs = history.read(), Blobs(history.store)
    settings = base.current.settings.with_changes(changes).pinned()
    items, lost = _recorded(Classes(base.current.classes, blobs))
    if lost and not (drop_missing and items):
        named = ", ".join(image.path for image in lost[:NAMED_FILES]) + ", ..." * (
            len(lost) > NAMED_FILES
        )
        raise UplandError(
            f"{len(lost)} learned images are gone or changed ({named}); put them back, "
            "or give --drop-missing to rebuild from the rest"
        )
    if not items:
        raise UplandError(
            f"{history.store} has learned nothing yet, so there is nothing to rebuild"
        )
    spec, tuning = settle_on(settings, items)
    manifest = Manifest(
        version=base.current.version + 1, settings=settings, backbone=spec, tuning=blobs.put(tuning)
    )
    stored, classes = StoredLearner(manifest, history.store), Classes([], blobs)
    admission = Admission(classes, spec)
    receipt = admission.admit(Batch(new_batch_id(), extract_all(items, Backbone(spec, tuning))))
    draft = Draft(settings, classes, stored.learner, run_locally)
    with progress("Learning"):
        draft.learn(admission.classes())
    facts = {"classes": draft.classes.records, "learner": stored.save(blobs), "change": "rebuilt"}
    receipt = receipt.model_copy(
        update={"version": manifest.version, "skipped": (*lost, *receipt.skipped)}
    )
    check()
    try:
        history.commit(base, [*base.manifests, manifest.model_copy(update=facts)], blobs, [receipt])
    except Conflict:
        raise UplandError(
            "the model changed while it was being rebuilt; run rebuild again"
        ) from None
    return receipt


def _recorded(classes: Classes) -> tuple[list[Item], list[Skipped]]:
    """The images that are still as they were learned, and those that are not."""
    recorded = [
        (source, record.name, digest)
        for column, record in enumerate(classes.records)
        for members in [classes.members(column)]
        for source, digest in zip(members.sources, keys(members.digests).tolist(), strict=True)
    ]
    # By digest the classes are mixed, as the sample that settles a backbone needs them.
    recorded.sort(key=lambda image: image[2])
    items, lost = [], []
    with progress("Checking the files", len(recorded)) as advance:
        for (source, label, digest), item in zip(
            recorded, reopen([r[0] for r in recorded]), strict=True
        ):
            try:
                if item is None or image_digest(item.read()) != digest:
                    raise Unreadable("changed since it was learned" if item else "gone")
                items.append(replace(item, label=label))
            except Unreadable as problem:
                lost.append(Skipped(path=source, reason=str(problem)))
            advance(1)
    return items, lost
