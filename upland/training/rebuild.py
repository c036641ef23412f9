"""Learning a model's images again, with other settings."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from upland.backbones.backbone import Backbone
from upland.backbones.extraction import prepare_on
from upland.backbones.spec import BackboneSpec
from upland.errors import UsageError
from upland.examples import as_bytes
from upland.images.chunks import new_batch_id
from upland.images.names import some
from upland.progress import progress
from upland.records import Skipped
from upland.settings import Settings
from upland.storage.format import Receipt
from upland.storage.history import History
from upland.storage.repository import Repository
from upland.training.batches import Batch
from upland.training.embedded import extracted
from upland.training.recovery import kept_copies, recover, sightings
from upland.training.step import Rebuild
from upland.training.writer import Writer
from upland.wording import counted

NAMED_FILES = 20


def rebuild(
    repository: Repository,
    changes: Settings,
    check: Callable[[BackboneSpec | None], None],
    *,
    drop_missing: bool = False,
) -> Receipt:
    """Learn the recorded images under their present labels, and switch to that in one commit.

    `check` raises if the model may not switch to a backbone now.
    """
    first = repository.read()
    settings = first.current.settings.with_changes(changes).pinned()
    with contextlib.ExitStack() as spools:
        rebuilding = _Rebuilding(repository, settings, check, drop_missing, spools)
        rebuilding.catch_up(first)  # Most of the work, while others may still change the model.
        return repository.changing(rebuilding.switch)


@dataclass
class _Rebuilding:
    """The new backbone, and what it has extracted so far."""

    repository: Repository
    settings: Settings
    check: Callable[[BackboneSpec | None], None]
    drop_missing: bool
    spools: contextlib.ExitStack
    prepared: tuple[BackboneSpec, bytes] | None = None
    batches: list[Batch] = field(default_factory=list)
    tried: set[bytes] = field(default_factory=set)
    lost: list[Skipped] = field(default_factory=list)

    def catch_up(self, history: History) -> None:
        wanted = [sighting for sighting in sightings(history) if sighting[0] not in self.tried]
        found, lost = recover(wanted, partial(kept_copies, self.repository, history))
        _refuse(lost, self.drop_missing)
        if items := list(found.values()):
            self.prepared = self.prepared or prepare_on(self.settings, items)
            self.check(self.prepared[0])
            extracting = extracted(items, self.repository, history, Backbone(*self.prepared))
            self.batches.append(batch := self.spools.enter_context(extracting))
            done = {digest for part in batch.parts for digest in as_bytes(part.digests)}
            lost += [
                Skipped(path=found[d].source, reason="unreadable") for d in found.keys() - done
            ]
            _refuse(lost, self.drop_missing)
        self.tried.update(digest for digest, _ in wanted)
        self.lost += lost

    def switch(self, base: History) -> Receipt:
        self.catch_up(base)
        parts = (part for batch in self.batches for part in batch.parts)
        features = {digest: row for part in parts for digest, _, _, row in part.rows()}
        if base.current.classes and not features:
            raise UsageError("none of the learned images can be found; put some back")
        spec, tuning = self.prepared or (None, None)
        self.check(spec)
        pictures = itertools.chain.from_iterable(batch.pictures for batch in self.batches)
        with progress("Learning"):
            return Writer(self.repository).commit_step(
                base,
                Batch(new_batch_id(), pictures=pictures),
                Rebuild(self.settings, spec, tuning, features),
                skipped=tuple(self.lost),
            )


def _refuse(lost: Sequence[Skipped], drop_missing: bool) -> None:
    if lost and not drop_missing:
        raise UsageError(
            f"the model has no picture of {counted(len(lost), 'learned image')} whose file is gone "
            f"or changed ({some((image.path for image in lost), NAMED_FILES)}); put them back, "
            "or give --drop-missing to rebuild from the rest"
        )
