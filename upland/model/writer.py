"""Turning batches and corrections into committed versions. Knows nothing of Ray or Redis."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from upland.backbones.spec import BackboneSpec
from upland.errors import Unreachable, UplandError
from upland.learners.candidates import RunCandidates, run_locally
from upland.model.admission import Admission
from upland.model.cache import FeatureCache
from upland.model.classes import Classes, Digests
from upland.model.commands import Command, Prune, Undo
from upland.model.corrections import correct
from upland.model.draft import Draft
from upland.model.extracted import Batch
from upland.model.history import History, Versions
from upland.model.learner_state import StoredLearner
from upland.model.manifest import Manifest, Receipt
from upland.model.wording import counted
from upland.storage.blobs import Blobs, Missing, Pages
from upland.storage.store import Conflict

Result = TypeVar("Result")

STAGES = ("load", "admit", "learn", "commit")

INEXACT = (
    "the classes and the exemplar memory are corrected, but the weights keep a trace of what was "
    "there, because this learner or a bounded memory cannot take it back; `upland rebuild` can"
)


class Writer:
    """Each method is one commit, and starts over if someone else commits first.

    The learner stays in memory between commits. Use a writer from one thread at a time.
    """

    def __init__(
        self,
        history: History,
        run_candidates: RunCandidates = run_locally,
        clear_caches: Callable[[list[bytes]], None] | None = None,
    ) -> None:
        self.history, self._run_candidates = history, run_candidates
        self._clear_caches = clear_caches or FeatureCache().forget
        self.last_step_seconds: dict[str, float] = {}
        self._stored: StoredLearner | None = None
        self._digests: dict[Pages, Digests] = {}

    def learn(self, batches: Sequence[Batch]) -> list[Receipt]:
        """Learn the batches in one step. A refused one's receipt has an error and is not stored."""

        def attempt(base: Versions, blobs: Blobs) -> list[Receipt]:
            manifest, manifests, times = base.current, base.manifests, [time.perf_counter()]
            draft = self._draft(manifest, blobs)
            times.append(time.perf_counter())
            admission = Admission(draft.classes, manifest.backbone)
            receipts = [self.history.receipt(b.id) or _admit(admission, b) for b in batches]
            arriving = admission.classes()
            times.append(time.perf_counter())
            if arriving:
                draft.learn(arriving)
            times.append(time.perf_counter())
            if arriving:
                images = sum(map(len, arriving.values()))
                change = f"learned {counted(images, 'image')} of {counted(len(arriving), 'class')}"
                manifests += (self._next(manifest, draft, blobs, change),)
            numbered = {"version": manifests[-1].version}
            receipts = [r if r.version else r.model_copy(update=numbered) for r in receipts]
            if accepted := [receipt for receipt in receipts if not receipt.error]:
                self.history.commit(base, manifests, blobs, accepted)
            spans = itertools.pairwise([*times, time.perf_counter()])
            self.last_step_seconds = dict(zip(STAGES, (b - a for a, b in spans), strict=True))
            return receipts

        return self._transact(attempt)

    def correct(self, batch: str, command: Command) -> Receipt:
        """Carry out a correction, or raise and leave the model as it is."""
        forgotten: list[bytes] = []

        def attempt(base: Versions, blobs: Blobs) -> Receipt:
            if done := self.history.receipt(batch):
                return done
            manifest, facts = base.current, {}
            if isinstance(command, Prune):
                manifests = [manifest]
            elif isinstance(command, Undo):
                manifests = _undone(base.manifests)
            else:
                draft = self._draft(manifest, blobs)
                outcome = correct(draft, command)
                manifests = [*base.manifests, self._next(manifest, draft, blobs, outcome.change)]
                forgotten[:] = outcome.forgotten
                facts = {
                    "learned": outcome.learned,
                    "forgotten": len(forgotten),
                    "exact": outcome.exact,
                    "warnings": () if outcome.exact else (INEXACT,),
                }
            receipt = Receipt(batch=batch, version=manifests[-1].version).model_copy(update=facts)
            self.history.commit(base, manifests, blobs, [receipt])
            return receipt

        receipt = self._transact(attempt)
        if forgotten:
            self._clear_caches(forgotten)
        if isinstance(command, Prune):
            self.history.store.scrub()
        return receipt

    def _transact(self, attempt: Callable[[Versions, Blobs], Result]) -> Result:
        while True:
            base = self.history.read()
            try:
                return attempt(base, Blobs(self.history.store))
            except BaseException as error:
                self._stored = None  # It may be half changed.
                if (
                    not isinstance(error, Conflict | Missing)
                    or self.history.store.head() == base.head
                ):
                    raise

    def _draft(self, manifest: Manifest, blobs: Blobs) -> Draft:
        held = self._stored
        if held is None or (held.pages, held.settings) != (manifest.learner, manifest.settings):
            held = self._stored = None
            held = self._stored = StoredLearner(manifest, self.history.store)
        classes = Classes(manifest.classes, blobs, self._digests)
        return Draft(manifest.settings, classes, held.learner, self._run_candidates)

    def _next(self, manifest: Manifest, draft: Draft, blobs: Blobs, change: str) -> Manifest:
        assert self._stored is not None
        learner = self._stored.save(blobs) if len(draft.classes) else {}
        facts = {"classes": draft.classes.records, "learner": learner, "change": change}
        return manifest.model_copy(update={"version": manifest.version + 1, **facts})


def set_backbone(history: History, spec: BackboneSpec, tuning: bytes) -> None:
    """Give a model the backbone that its first batch settled, unless a rival was quicker."""
    while (base := history.read()).current.backbone is None:
        blobs = Blobs(history.store)
        settled = base.current.model_copy(update={"backbone": spec, "tuning": blobs.put(tuning)})
        try:
            history.commit(base, [settled], blobs)
        except Conflict:
            continue


def share_backbone(source: History, target: History) -> None:
    """Give `target` the backbone that `source` has settled on, if any, unless it has its own."""
    manifest = source.read().current
    if manifest.backbone and manifest.tuning:
        set_backbone(target, manifest.backbone, *Blobs(source.store).get([manifest.tuning]))


def _admit(admission: Admission, batch: Batch) -> Receipt:
    try:
        return admission.admit(batch)
    except UplandError as error:
        if isinstance(error, Missing | Unreachable):
            raise
        return Receipt(batch=batch.id, version=0, error=str(error))


def _undone(manifests: Sequence[Manifest]) -> list[Manifest]:
    if len(manifests) < 2:
        raise UplandError("there is nothing to undo: no earlier version is kept")
    *earlier, previous, current = manifests
    return [*earlier, previous.model_copy(update={"version": current.version + 1})]
