"""Turning batches and commands into commits. Knows nothing of Ray or Redis."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from upland.backbones.cache import FeatureCache
from upland.backbones.spec import BackboneSpec
from upland.errors import UsageError
from upland.examples import as_digests
from upland.images.levels import widened
from upland.storage.format import Receipt
from upland.storage.history import History
from upland.storage.repository import Repository
from upland.storage.status import advice
from upland.storage.store import Picture
from upland.storage.version import Version
from upland.training import versioning
from upland.training.batches import Batch
from upland.training.commands import Command, Prune, Restore, Sync, Tag, Undo
from upland.training.plan import Sighting
from upland.training.recovery import finder, kept_copies
from upland.training.step import Change, Correction, Revision, made_whole, step

if TYPE_CHECKING:
    from upland.learners.candidates import RunCandidates

log = logging.getLogger(__name__)

CheckSwitch = Callable[[BackboneSpec | None], None]
"""Raises if a batch on its way would be lost by a switch to this backbone."""

CLIPPED = (
    "some deep images lie outside the model's range, which could not be widened without all "
    "learned images at hand; `upland rebuild` sets it afresh"
)
STILL_HELD = "the history still holds the forgotten {}; `upland prune` erases them"


class Writer:
    """Each method is one change to the model. It holds nothing of the model between them."""

    def __init__(
        self,
        repository: Repository,
        run_candidates: RunCandidates | None = None,
        clear_caches: Callable[[list[bytes]], None] | None = None,
    ) -> None:
        self.repository, self.run_candidates = repository, run_candidates
        self._clear_caches = clear_caches or (lambda digests: FeatureCache().forget(digests))
        self.last_step_seconds: dict[str, float] = {}

    def learn(self, batches: Sequence[Batch], check: CheckSwitch | None = None) -> list[Receipt]:
        """One commit, with a version for each batch. Several need a model that `can_defer`.

        With a `check`, the last batch may revise the backbone, and so may one with deep images.
        A refused batch's receipt has an
        error, and is not stored.
        """

        def attempt(base: History) -> list[Receipt]:
            history, receipts, accepted, loaded = base, [], [], time.perf_counter()
            for batch in batches:
                try:
                    if (receipt := self.repository.receipt(batch.id)) is None:
                        change: Change = batch
                        if check and (batch is batches[-1] or _is_clipped(batch, history.current)):
                            change = self._revised(base, history.current, batch, batches, check)
                        defer = len(batches) > 1 and change is batch
                        history, receipt = self._stepped(history, batch.id, change, defer)
                        receipt = receipt.model_copy(update={"advice": advice(history)})
                        accepted.append(batch)
                except UsageError as error:
                    receipt = Receipt(batch=batch.id, version=history.number, error=str(error))
                receipts.append(receipt)
            if not history.current.is_whole:
                history = history.amended(
                    history.entries[-1], made_whole(history.current, base.current)
                )
            learned = time.perf_counter()
            if accepted:
                packs = (pack for batch in accepted for pack in batch.pictures)
                self._commit(base, history, [r for r in receipts if not r.error], packs)
            self.last_step_seconds = {
                "load": loaded - began,
                "learn": learned - loaded,
                "commit": time.perf_counter() - learned,
            }
            return receipts

        began = time.perf_counter()
        return self.repository.changing(attempt)

    def apply(self, command: Command, batch: Batch, check: CheckSwitch | None = None) -> Receipt:
        """Carry out a command, or raise and leave the model as it is. `batch` may be empty.

        With a `check`, a `Sync` may revise the backbone.
        """

        def attempt(base: History) -> Receipt:
            if done := self.repository.receipt(batch.id):
                return done
            match command:
                case Prune():
                    return self._prune(base, batch.id)
                case Undo():
                    history, facts = versioning.undo(base, command)
                case Restore():
                    history, facts = versioning.restore(base, command)
                case Tag():
                    history, facts = versioning.tag(base, command)
                case Sync() if check:
                    synced = Correction(command, batch)
                    change = self._revised(base, base.current, synced, [batch], check)
                    return self.commit_step(base, batch, change)
                case _:
                    return self.commit_step(base, batch, Correction(command, batch))
            self._commit(base, history, [receipt := _receipt(batch.id, history, facts)])
            return receipt

        return self.repository.changing(attempt)

    def commit_step(self, base: History, batch: Batch, change: Change, **facts: Any) -> Receipt:
        """For a caller that is inside `Repository.changing`."""
        history, receipt = self._stepped(base, batch.id, change)
        self._commit(base, history, [receipt := receipt.model_copy(update=facts)], batch.pictures)
        if forgotten := history.forgotten - base.forgotten:
            self._clear_caches(sorted(forgotten))
        return receipt

    def _revised(
        self,
        base: History,
        version: Version,
        change: Batch | Correction,
        batches: Sequence[Batch],
        check: CheckSwitch,
    ) -> Change:
        """With a revision, if one is due and can be made. `batches` have pictures for it."""
        from upland.backbones.reextraction import Reextraction
        from upland.learners.candidates import run_locally
        from upland.training.revision import revision

        def copies(digests: list[bytes]) -> dict[bytes, Callable[[], bytes]]:
            found = kept_copies(self.repository, base, digests)
            wanted = {digest.hex() for digest in digests if digest not in found}
            for pack in (pack for batch in batches for pack in batch.pictures) if wanted else ():
                found |= {bytes.fromhex(k): partial(bytes, pack[k]) for k in wanted & pack.keys()}
            return found

        def reach(known: Sequence[Sighting]) -> Reextraction:
            return Reextraction(finder(known, copies), self.run_candidates or run_locally)

        try:
            if rebuild := revision(version, change, reach):
                check(rebuild.backbone)
                return Revision(change, rebuild)
        except UsageError as error:
            log.info("The backbone stays as it is: %s", error)
        return change

    def _stepped(
        self, history: History, batch: str, change: Change, defer: bool = False
    ) -> tuple[History, Receipt]:
        outcome = step(history.current, change, self.run_candidates, defer=defer)
        facts = {**outcome.facts, "change": outcome.change or ""}
        facts["new_classes"] = sorted(outcome.version.classes.keys() - history.current.classes)
        if outcome.change and _is_clipped(change, outcome.version):
            facts["warnings"] = [*facts.get("warnings", ()), CLIPPED]
        if outcome.change:
            history = history.appended(outcome.version, outcome.change)
        elif outcome.version is not history.current:
            history = history.amended(history.entries[-1], outcome.version)
        if outcome.forgotten:
            history = history.with_forgotten(history.forgotten.union(outcome.forgotten))
            held = "pictures and features" if history.head.pictures else "features"
            facts["warnings"] = [*facts.get("warnings", ()), STILL_HELD.format(held)]
        return history, _receipt(batch, history, facts)

    def _commit(
        self,
        base: History,
        history: History,
        receipts: Sequence[Receipt],
        packs: Iterable[Mapping[str, bytes]] = (),
    ) -> History:
        history = history.with_forgotten(history.forgotten)
        return self.repository.commit(base, history, receipts, _of_exemplars(history, packs))

    def _prune(self, base: History, batch: str) -> Receipt:
        """The receipt comes last, so a prune that is cut short is done again."""
        history, facts = versioning.prune(base)
        kept = history.records()
        self._clear_caches(
            sorted(base.forgotten | (base.images(base.records() - kept) - history.images(kept)))
        )
        history, store = self._commit(base, history, []), self.repository.store
        if place := history.head.pictures:
            needed = {digest.hex() for digest in history.images(kept, exemplars=True)}
            store.delete_pictures(place, store.picture_keys(place) - needed)
        receipt = _receipt(batch, history, facts | {"warnings": store.scrub()})
        self._commit(history, history, [receipt])
        return receipt


def set_backbone(repository: Repository, spec: BackboneSpec, parts: Mapping[str, bytes]) -> None:
    """Give a model the backbone prepared on its first batch, unless a rival was quicker."""

    def attempt(base: History) -> None:
        if base.current.backbone is None:
            version = replace(base.current, backbone=spec, parts=parts)
            repository.commit(base, base.amended(base.entries[-1], version))

    repository.changing(attempt)


def share_backbone(source: Repository, target: Repository) -> None:
    """Give `target` the backbone that `source` has, if any, unless it has its own."""
    if (version := source.read().current).backbone:
        set_backbone(target, version.backbone, dict(version.parts))


def exemplars_among(history: History, keys: Collection[str]) -> set[str]:
    """Those of these digests, in hex, that the current version keeps the features of."""
    version = history.current
    found = version.find(as_digests(map(bytes.fromhex, keys)))
    return {digest.hex() for digest, name, row in found if row < version.classes[name].kept}


def _is_clipped(change: Change, version: Version) -> bool:
    batch = change.batch if isinstance(change, Correction) else change
    return isinstance(batch, Batch) and widened(version.levels, batch.spans) != version.levels


def _of_exemplars(history: History, packs: Iterable[Mapping[str, bytes]]) -> Iterator[Picture]:
    """A bounded memory bounds the pictures too."""
    is_bounded = history.current.settings.memory is not None
    for pack in packs:
        wanted = exemplars_among(history, pack) if is_bounded else pack
        yield from ((key, picture) for key, picture in pack.items() if key in wanted)


def _receipt(batch: str, history: History, facts: Mapping[str, Any]) -> Receipt:
    return Receipt.model_validate({"batch": batch, "version": history.number, **facts})
