"""Labelling a pile in rounds, with guesses that follow each label at once.

A step can take seconds, and nobody who labels should wait for it. So until the model has learned a
label, an image of the round takes it as its guess if it is nearer to that than to anything known.
"""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch

from upland.backbones.backbone import Backbone
from upland.backbones.preparation import prepare_on
from upland.backbones.reextraction import Reextraction
from upland.curation.groups import LEAST_COSINE
from upland.curation.pile import Pile
from upland.curation.results import Guessed, PileImage, Round
from upland.curation.suggesting import Picks, choose, guesses, kinds_of, looked_at
from upland.errors import UsageError
from upland.examples import as_bytes
from upland.images import Item, Listing, class_name
from upland.images.levels import Levels
from upland.inference.predictor import Predictor, Snapshot
from upland.storage.backbones import Backbones
from upland.storage.repository import Repository
from upland.training.plan import refuse_near_twins
from upland.training.writer import set_backbone

ROUND_IMAGES = 36


@dataclass(frozen=True)
class _Seen:
    """The round, as one version of the model sees it."""

    version: int = -1
    picks: Picks = field(default_factory=lambda: Picks([], torch.empty(0, 0), torch.empty(0)))
    guesses: Sequence[str | None] = ()
    learned: Mapping[bytes, str] = field(default_factory=dict)
    """The pile's images that it holds."""


class Review:
    """Making one reads the pile. `teach` and `refresh` are slow too, and belong to one thread.

    The other methods are quick, and safe from any thread.
    """

    def __init__(
        self,
        repository: Repository,
        backbones: Backbones,
        predictor: Predictor,
        learn: Callable[[Listing], object],
        listing: Listing,
    ) -> None:
        self._repository, self._backbones = repository, backbones
        self._predictor, self._learn = predictor, learn
        items = looked_at(listing.items, ROUND_IMAGES)
        self._backbone = repository.reading(
            lambda now: backbones.of(now.current) if now.current.backbone else None
        ) or prepare_on(repository.read().current.settings, items)
        self._pile = Pile.of(items, self._backbone)
        self._digests = as_bytes(self._pile.digests)
        self._items = dict(zip(self._digests, self._pile.items, strict=True))
        self.images, self.skipped = len(self._items), self._pile.skipped
        self._seen, self._lock = _Seen(), threading.Lock()
        self._waiting: dict[bytes, str] = {}
        self._passed: set[bytes] = set()
        self._refused: dict[bytes, str] = {}
        self._chosen_at = -1

    @property
    def has_labels_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def levels(self) -> Levels:
        return self._backbone.spec.levels

    def item(self, id: str) -> Item:
        if (item := self._items.get(bytes.fromhex(id))) is None:
            raise UsageError(f"the pile has no image {id}; check the id")
        return item

    def label(self, ids: Collection[str], label: str | None) -> None:
        """Note a label for `teach`. With None, pass over these images."""
        digests = [bytes.fromhex(id) for id in ids if self.item(id)]
        known = self._repository.read().current.classes
        with self._lock:
            # A label that another reviewer was quicker to give stays, or both would be learned.
            digests = [d for d in digests if d not in self._waiting and d not in self._seen.learned]
            if label is None:
                return self._passed.update(digests)
            refuse_near_twins([*known, *self._waiting.values()], [name := class_name(label)])
            self._waiting |= dict.fromkeys(digests, name)

    def round(self) -> Round:
        with self._lock:
            seen, waiting, passed = self._seen, dict(self._waiting), set(self._passed)
        given, digests = {**seen.learned, **waiting}, [self._digests[r] for r in seen.picks.rows]
        labels = _provisional(
            seen, [given.get(d) for d in digests], [d in waiting for d in digests]
        )
        left = [n for n, digest in enumerate(digests) if not (digest in given or digest in passed)]
        groups: dict[str | int, list[PileImage]] = {}
        kinds = kinds_of([labels[n] for n in left], seen.picks.points[left])
        for place, kind in zip(left, kinds, strict=True):
            image = PileImage(id=digests[place].hex(), path=self._items[digests[place]].source)
            groups.setdefault(kind, []).append(image)
        reasons = (why for d, why in self._refused.items() if not (d in given or d in passed))
        return Round(
            groups=[
                Guessed(label=kind if isinstance(kind, str) else None, images=images)
                for kind, images in groups.items()
            ],
            labelled=len(given),
            waiting=len(waiting),
            refusal=next(reasons, None),
            finished=not digests and self._chosen_at >= 0,
        )

    def teach(self) -> None:
        """Have the model learn the labels that wait.

        Those that it refuses are asked about again. After any other error they go on waiting.
        """
        with self._lock:
            labels = dict(self._waiting)
        try:
            if self._repository.read().current.backbone is None:
                # With another, the whole pile would have to be extracted again.
                self._backbones.hold(self._backbone)
                set_backbone(self._repository, self._backbone.spec, self._backbone.parts)
            self._learn(Listing([replace(self._items[d], label=n) for d, n in labels.items()]))
        except UsageError as error:
            self._refused = {**self._refused, **dict.fromkeys(labels, str(error))}
            return self._see(self._seen, done_with=labels)
        self._see(self._as_now(self._seen.picks), done_with=labels)

    def refresh(self) -> None:
        """Follow the model, and begin the next round once this one is labelled and learned."""
        if self._repository.read().number != self._seen.version:
            self._see(self._as_now(self._seen.picks))
        seen, now = self._seen, self.round()
        if not (now.groups or now.waiting) and (seen.picks.rows or seen.version != self._chosen_at):
            snapshot = self._snapshot()
            if snapshot and snapshot.backbone.spec != self._backbone.spec:
                features = self._features(snapshot.backbone, self._digests)
                self._pile = replace(self._pile, features=features)
                self._backbone = snapshot.backbone
            picks = choose(self._repository, snapshot, self._pile, ROUND_IMAGES, set(self._passed))
            self._see(self._as_now(picks))
            self._chosen_at = seen.version

    def _see(self, seen: _Seen, done_with: Collection[bytes] = ()) -> None:
        with self._lock:
            self._seen = seen
            self._waiting = {d: name for d, name in self._waiting.items() if d not in done_with}

    def _as_now(self, picks: Picks) -> _Seen:
        version, found = self._repository.reading(
            lambda now: (now.number, [*now.current.find(self._pile.digests)])
        )
        snapshot, features = self._snapshot(), self._pile.features[picks.rows]
        if snapshot and picks.rows and snapshot.backbone.spec != self._backbone.spec:
            features = self._features(snapshot.backbone, [self._digests[r] for r in picks.rows])
        learned = {digest: name for digest, name, _ in found}
        return _Seen(version, picks, guesses(snapshot, features), learned)

    def _snapshot(self) -> Snapshot | None:
        return self._predictor.snapshot() if self._repository.read().current.classes else None

    def _features(self, backbone: Backbone, digests: Sequence[bytes]) -> torch.Tensor:
        """A revised backbone weights the same outputs anew, and those are in the cache."""
        again = Reextraction(lambda lacking: {digest: self._items[digest] for digest in lacking})
        return torch.from_numpy(again.features(backbone, digests))


def _provisional(
    seen: _Seen, given: Sequence[str | None], is_waiting: Sequence[bool]
) -> list[str | None]:
    """A guess for each pick. The other two have a value for each, too."""
    if not any(is_waiting):
        return list(seen.guesses)
    labelled, points = [n for n, label in enumerate(given) if label], seen.picks.points
    cosines, best = (points @ points[labelled].T).max(1)
    is_near = cosines > seen.picks.nearest.clamp_min(LEAST_COSINE)
    return [
        given[place] if near and is_waiting[place := labelled[n]] else guess
        for guess, near, n in zip(seen.guesses, is_near.tolist(), best.tolist(), strict=True)
    ]
