"""Picking the images that are most worth a label.

An image covers those that are like it, and each pick is the one that adds most cover (greedy
facility location). So the middles of large groups come first. Learned images have covered their
surroundings already, and an image counts as much as the model doubts it.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from upland.backbones.preparation import prepare_on
from upland.curation.filing import Filed, Filing
from upland.curation.groups import groups
from upland.curation.pile import Answers, Pile
from upland.curation.results import Suggestion, Suggestions
from upland.curation.similarity import BLOCK_ROWS, Space, in_blocks, nearest, sample, smoothed
from upland.examples import as_bytes
from upland.images import Item, Listing
from upland.inference.predictor import Predictor, Snapshot
from upland.progress import progress
from upland.storage.history import History
from upland.storage.repository import Repository
from upland.unknown import is_unknown
from upland.wording import counted

CANDIDATES, CANDIDATES_PER_PICK = 10_000, 4
"""Of a larger pile, a sample is looked at."""
LEARNED_COVER = 0.5
"""Less than a pick's, so that doubt beside a learned image can still be asked about."""
LEAST_DOUBT = 0.01
REVISED_AT_ONCE = 32


class Picks(NamedTuple):
    rows: list[int]
    """Best first."""
    points: Tensor
    """To compare them by."""
    nearest: Tensor
    """Each one's cosine to the learned image that is most like it."""


def suggest(
    repository: Repository,
    predictor: Predictor,
    listing: Listing,
    count: int,
    filing: Filing | None,
) -> Suggestions:
    listing = filing.without_own(listing) if filing else listing
    items, version = looked_at(listing.items, count), repository.read().current
    snapshot = predictor.snapshot() if version.classes else None
    pile = Pile.of(items, snapshot.backbone if snapshot else prepare_on(version.settings, items))
    rows, points, _ = choose(repository, snapshot, pile, count)
    labels = guesses(snapshot, pile.features[rows])
    kinds = kinds_of(labels, points)
    numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds), 1)}
    picked = [pile.items[row] for row in rows]
    filed = filing.file(picked, kinds) if filing else Filed([None] * len(rows))
    warnings = [*listing.warnings, *filed.warnings]
    if len(rows) < count:
        warnings.append(
            f"only {counted(len(rows), 'image')} can be suggested without a near twin among "
            "them or among the learned ones"
        )
    return Suggestions(
        images=[
            Suggestion(path=item.source, label=label, group=numbers[kind], file=file)
            for item, label, kind, file in zip(picked, labels, kinds, filed.files, strict=True)
        ],
        skipped=[*pile.skipped, *filed.skipped],
        warnings=warnings,
    )


def looked_at(items: Sequence[Item], count: int) -> list[Item]:
    """Drawn before extraction, which is nearly all of the time."""
    places = sample(len(items), max(CANDIDATES, CANDIDATES_PER_PICK * count))
    return [items[place] for place in places]


def choose(
    repository: Repository,
    snapshot: Snapshot | None,
    pile: Pile,
    count: int,
    without: Collection[bytes] = (),
) -> Picks:
    """Neither an image that the snapshot has learned, nor one whose digest is in `without`."""

    def among(*digests: Collection[bytes]) -> Tensor:
        return torch.tensor([any(d in each for each in digests) for d in as_bytes(pile.digests)])

    if snapshot is None:
        return pick(pile.features, count, barred=among(without))
    answers = Answers.of(pile.features, snapshot.scorer)
    doubt = answers.rivalry.maximum(answers.novelty**4).clamp_min(LEAST_DOUBT)

    def beside(history: History) -> Picks:
        known = history.version(history.entry(snapshot.version))
        held = {digest for digest, _, _ in known.find(pile.digests)}
        learned = (torch.from_numpy(m.exemplars()) for m in known.classes.values() if m.kept)
        return pick(pile.features, count, doubt, learned, among(held, without))

    return repository.reading(beside)


def guesses(snapshot: Snapshot | None, features: Tensor) -> list[str | None]:
    """None for an image that is unlike all classes."""
    if snapshot is None or not len(features):
        return [None] * len(features)
    answers = Answers.of(features, snapshot.scorer)
    named = zip(answers.columns.tolist(), is_unknown(answers.novelty).tolist(), strict=True)
    return [None if unknown else snapshot.classes[column] for column, unknown in named]


def kinds_of(labels: Sequence[str | None], points: Tensor) -> list[str | int]:
    """Each image's label or, for one that has none, the number of a group that looks alike."""
    nameless = [place for place, label in enumerate(labels) if label is None]
    alike = {nameless[m]: n for n, own in enumerate(groups(points[nameless])) for m in own.tolist()}
    return [alike[place] if label is None else label for place, label in enumerate(labels)]


def pick(
    features: Tensor,
    count: int,
    doubt: Tensor | None = None,
    learned: Iterable[Tensor] = (),
    barred: Tensor | None = None,
) -> Picks:
    """Up to `count` rows of `features`."""
    space, unit = Space.of(features), normalize(features.float())
    plain = space.points(features)
    points = smoothed(plain, plain, nearest(plain, plain))
    closest, doubt = torch.zeros(len(unit)), torch.ones(len(unit)) if doubt is None else doubt
    barred = torch.zeros(len(unit), dtype=torch.bool) if barred is None else barred.clone()
    for block in in_blocks(learned):
        known = space.points(block)
        known = smoothed(known, plain, nearest(known, plain))
        closest = closest.maximum((known @ points.T).amax(0))
        barred |= (normalize(block.float()) @ unit.T).amax(0) > space.twin_cosine
    cover = LEARNED_COVER * closest**2

    def gains_of(rows: Tensor) -> Tensor:
        return _covers(points[rows], points).sub_(cover).clamp_min_(0) @ doubt

    gains = torch.cat([gains_of(rows) for rows in torch.arange(len(unit)).split(BLOCK_ROWS)])
    picked: list[int] = []
    with progress("Choosing", count) as advance:
        while len(picked) < count and not barred.all():
            # A gain can only fall, so only those that might still be the highest are revised.
            revised = barred.clone()
            while not revised[best := int(gains.masked_fill_(barred, -1).argmax())]:
                rows = gains.masked_fill(revised, -1).topk(min(REVISED_AT_ONCE, len(gains))).indices
                gains[rows], revised[rows] = gains_of(rows), True
            picked.append(best)
            cover = cover.maximum(_covers(points[best, None], points)[0])
            barred |= unit @ unit[best] > space.twin_cosine
            barred[best] = True
            advance(1)
    return Picks(picked, points[picked], closest[picked])


def _covers(these: Tensor, those: Tensor) -> Tensor:
    return (these @ those.T).clamp_min_(0).square_()
