"""Giving classes to as much of a pile as can be trusted, and grouping what looks new."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from upland.curation.filing import GROUP, Filed, Filing, Kind
from upland.curation.groups import groups
from upland.curation.pile import Answers, Pile
from upland.curation.results import Group, Placement, Sorted
from upland.curation.similarity import Space, nearest, sample, smoothed
from upland.examples import as_bytes
from upland.images import Listing
from upland.inference.predictor import Snapshot
from upland.progress import progress
from upland.storage.history import History
from upland.storage.repository import Repository
from upland.unknown import is_unknown

COMPARED_ROWS = 10_000
"""In a larger pile, an image's neighbours come from a sample."""
NEW_POWER = 3
"""The novelty of untaught things is taken to have a density that rises with this power, less 1."""
FAMILIAR_SHARE, MAX_DRIFT = 0.1, 1.5
"""If even the most familiar part of a pile looks stranger than it should, that is put down to
another day or camera, up to so many logits."""
GROUP_NOVELTY = 0.7
LEAST_GROUP, MOST_GROUPS = 4, 500


class Decision(NamedTuple):
    trusted: Tensor
    """The rows that get their best class."""
    accuracy: float | None
    groups: list[Tensor]


def sort(
    repository: Repository,
    snapshot: Snapshot,
    listing: Listing,
    min_accuracy: float,
    filing: Filing | None,
) -> Sorted:
    listing = filing.without_own(listing) if filing else listing
    pile = Pile.of(listing.items, snapshot.backbone)
    with progress("Sorting"):
        answers = Answers.of(pile.features, snapshot.scorer)
        learned = repository.reading(lambda history: _learned(history, snapshot, pile))
        answers = answers._replace(columns=learned.where(learned >= 0, answers.columns))
        found = decide(pile.features, answers, min_accuracy, learned >= 0)
    kinds: list[Kind] = [None] * len(pile.items)
    for row, column in zip(found.trusted.tolist(), answers.columns[found.trusted], strict=True):
        kinds[row] = snapshot.classes[column]
    for number, rows in enumerate(found.groups):
        for row in rows.tolist():
            kinds[row] = number
    filed = filing.file(pile.items, kinds) if filing else Filed([None] * len(kinds))
    names = [
        Path(file).parent.name if (file := filed.files[int(rows[0])]) else f"{GROUP}-{number}"
        for number, rows in enumerate(found.groups, 1)
    ]
    warnings = [*listing.warnings, *filed.warnings]
    if not len(found.trusted):
        warnings.append(
            f"the model is not sure enough of any image to be {min_accuracy * 100:g}% right; "
            "teach it more, such as what `suggest` picks, or lower --min-accuracy"
        )
    return Sorted(
        version=snapshot.version,
        sorted=len(found.trusted),
        unsure=kinds.count(None),
        groups=[Group(name=n, images=len(r)) for n, r in zip(names, found.groups, strict=True)],
        accuracy=found.accuracy,
        images=[
            Placement(
                path=item.source,
                label=kind if isinstance(kind, str) else None,
                group=names[kind] if isinstance(kind, int) else None,
                file=file,
            )
            for item, kind, file in zip(pile.items, kinds, filed.files, strict=True)
        ],
        skipped=[*pile.skipped, *filed.skipped],
        warnings=warnings,
    )


def _learned(history: History, snapshot: Snapshot, pile: Pile) -> Tensor:
    """For each image, the column of the class that it was learned as, or -1."""
    columns = {name: column for column, name in enumerate(snapshot.classes)}
    found = history.version(history.entry(snapshot.version)).find(pile.digests)
    taught = {digest: columns[name] for digest, name, _ in found}
    return torch.tensor([taught.get(digest, -1) for digest in as_bytes(pile.digests)])


def decide(
    features: Tensor, answers: Answers, min_accuracy: float, learned: Tensor | None = None
) -> Decision:
    """The surest images are trusted for as long as their mean chance of being right allows.

    Those that were `learned` are always trusted, and do not count towards that mean.
    """
    learned = torch.zeros(len(features), dtype=torch.bool) if learned is None else learned
    plain = Space.of(features).points(features)
    among = sample(len(plain), COMPARED_ROWS)
    neighbours = nearest(plain, plain[among])
    own = answers.novelty.clamp(0.01, 0.999).logit()
    # A new kind shows in many images at once, and an odd photo of a known one does not.
    strangeness = (own + own[among][neighbours].mean(1)) / 2
    familiar = torch.tensor(FAMILIAR_SHARE)
    drift = (own.quantile(familiar) - familiar.logit()).clamp(0, MAX_DRIFT)
    chances = answers.probabilities * (1 - _chance_of_new((strangeness - drift).sigmoid()))

    chances[apart := is_unknown(answers.novelty) | learned] = -1
    ranked = chances.double().sort(descending=True, stable=True)
    means = ranked.values.cumsum(0) / torch.arange(1, len(chances) + 1)
    count = min(int((means >= min_accuracy).sum()), int((~apart).sum()))
    trusted = learned.index_fill(0, ranked.indices[:count], True)
    left = (~trusted).nonzero()[:, 0]
    points = smoothed(plain, plain[among], neighbours)[left]
    least = max(LEAST_GROUP, len(left) // MOST_GROUPS)
    large = (left[rows] for rows in groups(points) if len(rows) >= least)
    new = [rows for rows in large if strangeness[rows].sigmoid().mean() > GROUP_NOVELTY]
    return Decision(trusted.nonzero()[:, 0], float(means[count - 1]) if count else None, new)


def _chance_of_new(novelty: Tensor) -> Tensor:
    """Known images' novelty is uniform, so an excess near 1 tells how much of the pile is new.

    That share is found by expectation maximisation, as in Efron's two-groups model.
    """
    odds, chances = NEW_POWER * novelty ** (NEW_POWER - 1), torch.tensor(0.3)
    for _ in range(100):
        share = chances.mean()
        chances = share * odds / (share * odds + 1 - share)
    return chances
