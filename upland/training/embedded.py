"""Changes that run wholly in this process, extraction included."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from upland.errors import UsageError
from upland.images import Item, Listing
from upland.images.chunks import new_batch_id
from upland.progress import progress
from upland.storage.backbones import Backbones
from upland.storage.format import Receipt
from upland.storage.history import History
from upland.storage.packs import Spool
from upland.storage.repository import Repository
from upland.training.batches import STALE, Batch
from upland.training.commands import Command
from upland.training.plan import refuse_near_twins
from upland.training.recovery import lacking_pictures
from upland.training.writer import CheckSwitch, Writer, set_backbone

if TYPE_CHECKING:
    from upland.backbones.backbone import Backbone


def learn(
    listing: Listing, id: str, repository: Repository, backbones: Backbones, check: CheckSwitch
) -> Receipt:
    """Learn one batch, or raise and leave the model as it is."""
    from upland.backbones.preparation import prepare_on

    version = repository.read().current
    refuse_near_twins(version.classes, sorted({item.label or "" for item in listing.items}))
    if version.backbone is None:
        backbones.hold(backbone := prepare_on(version.settings, listing.items))
        set_backbone(repository, backbone.spec, backbone.parts)
        repository.check_settings()  # Another process may have created the model meanwhile.
    while True:
        history, backbone = repository.reading(lambda now: (now, backbones.of(now.current)))
        with extracted(listing.items, repository, history, backbone) as batch, progress("Learning"):
            batches = [replace(batch, id=id, warnings=listing.warnings)]
            (receipt,) = Writer(repository).learn(batches, check)
        if not receipt.error:
            return receipt
        if receipt.error != STALE:  # Or another writer has switched, and it is extracted again.
            raise UsageError(receipt.error)


def apply(
    command: Command,
    items: Sequence[Item],
    repository: Repository,
    backbones: Backbones,
    check: CheckSwitch,
) -> Receipt:
    """Carry out a command, which needs the features of `items`."""
    if not items:
        return Writer(repository).apply(command, Batch(new_batch_id()))
    history = repository.read()
    with extracted(items, repository, history, backbones.of(history.current)) as batch:
        return Writer(repository).apply(command, batch, check)


@contextlib.contextmanager
def extracted(
    items: Sequence[Item], repository: Repository, history: History, backbone: Backbone
) -> Iterator[Batch]:
    """The images as a batch, with copies of those that the model has no picture of."""
    from upland.backbones.extraction import extract_all

    with contextlib.closing(Spool()) as spool:
        parts = []
        for part in extract_all(items, backbone, partial(lacking_pictures, repository, history)):
            spool.add(part.pictures)
            parts.append(replace(part, pictures={}))
        yield Batch(new_batch_id(), parts, pictures=spool)
