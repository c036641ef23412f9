"""Which labels are wrong, judged by a learner of its own so that every model gets the same check.

Each image is scored as if it had not been learned. The share of wrong labels is then estimated
together with how far those scores can be trusted, and Bayes's rule gives each label's chance.
"""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from upland.curation.batches import LEAST_ROWS, misfiled
from upland.curation.similarity import sample
from upland.examples import Members
from upland.learners import Analytic
from upland.learners.exemplars import ClassMemory, joined
from upland.learners.protocol import Context
from upland.progress import progress
from upland.sittings import sittings

BLOCK_ROWS = 8192
"""The most rows scored at once. `held_out` cannot split a class, so this bounds a class too."""

WIDTH, PENALTY = 2048, 0.3
"""The penalty is for a class of one image. It is high, since the labels are not to be trusted."""
RIVALS = 10
"""Only so many of an image's highest scores are kept. The others count as 0."""
PAIRED_CLASSES, PAIRED_ROWS = 2, 128
"""A class is searched for a batch of each of the classes that it is most confused with."""
SUSPECT_CHANCE = 0.25
"""Less than a half, since a wrong label costs more than a look at a right one."""
USUAL_SHARPNESS = 1.5

Place = tuple[int, int]
"""An exemplar's column and row."""


class Doubt(NamedTuple):
    column: int
    row: int
    suggested: int
    probability: float


class Scores(NamedTuple):
    """For each image that could be scored."""

    columns: Tensor
    rows: Tensor
    shares: Tensor
    """One over the size of its sitting."""
    guesses: Tensor
    """The best column, had none of its sitting been learned."""
    own: Tensor
    rivals: Tensor
    rival_columns: Tensor


def doubts(classes: Sequence[Members]) -> list[Doubt]:
    """Every class must have exemplars, and there must be two."""
    sizes = ClassMemory(classes).sizes()
    judge = Analytic(width=WIDTH, penalty=PENALTY * len(sizes) / sum(sizes))
    with progress("Checking the labels"):
        for block in blocks(sizes):
            new = {
                column: torch.from_numpy(classes[column].exemplars()).float() for column in block
            }
            judge.learn(new, Context(ClassMemory(classes[: block[0]]), 0))
        memory = ClassMemory(classes)
        if not len((scores := _scores(judge, memory, {})).own):
            return []
        scattered = _doubts(scores, len(classes), {})
        if not (batches := _batches(classes, scores, scattered)):
            return scattered
        aside: dict[int, list[int]] = collections.defaultdict(list)
        for column, row in sorted(batches):
            aside[column].append(row)
        gone = {column: memory.exemplars(column)[rows] for column, rows in aside.items()}
        judge.forget(gone, [], Context(memory, 0))
        return _doubts(_scores(judge, memory, aside), len(classes), batches)


def _doubts(scores: Scores, classes: int, batches: Mapping[Place, int]) -> list[Doubt]:
    """Of a batch, it is enough that an image is more like another class than like its own."""
    chances, doubts = _chances(scores, classes), []
    places = list(zip(scores.columns.tolist(), scores.rows.tolist(), strict=True))
    in_batch = torch.tensor([place in batches for place in places])
    mistaken = scores.rivals[:, 0] > scores.own
    for at in ((1 - chances[:, 0] > SUSPECT_CHANCE) | (in_batch & mistaken)).nonzero()[:, 0]:
        column, row = places[at]
        suggested = batches.get((column, row), int(scores.rival_columns[at, 0]))
        chance = chances[at, 1:-1][scores.rival_columns[at] == suggested].sum()
        doubts.append(Doubt(column, row, suggested, float(chance)))
    return doubts


def blocks(sizes: Sequence[int]) -> Iterator[list[int]]:
    """The columns that have rows, in groups of at most `BLOCK_ROWS` rows or of one class."""
    block: list[int] = []
    rows = 0
    for column, size in enumerate(sizes):
        if block and rows + size > BLOCK_ROWS:
            yield block
            block, rows = [], 0
        if size:
            block.append(column)
            rows += size
    yield block


@torch.no_grad()
def _scores(judge: Analytic, memory: ClassMemory, aside: Mapping[int, list[int]]) -> Scores:
    """The judge has forgotten the rows that are set `aside`, by column."""

    def cut(columns: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
        others = scores.scatter(1, columns[:, None], -torch.inf).topk(min(RIVALS, len(memory) - 1))
        return scores.gather(1, columns[:, None])[:, 0], *others

    parts, sizes = [], memory.sizes()
    for block in blocks(sizes):
        kept = {c: np.setdiff1d(range(min(sizes[c], BLOCK_ROWS)), aside.get(c, [])) for c in block}
        features = {c: memory.exemplars(c, BLOCK_ROWS)[rows] for c, rows in kept.items()}
        (matrix, columns), rows = joined(features), torch.from_numpy(np.hstack([*kept.values()]))
        # One at a time: without its sitting, a right label might face only a wrong one.
        at, scores = judge.held_out(features, torch.arange(len(rows)))
        videos = np.concatenate([memory.videos(c, BLOCK_ROWS)[own] for c, own in kept.items()])
        together, guesses = (
            sittings(matrix, columns, videos),
            columns.index_put((at,), scores.argmax(1)),
        )
        if (shares := 1 / together.bincount()[together]).min() < 1:
            places, without_sittings = judge.held_out(features, together)
            guesses[places] = without_sittings.argmax(1)
        parts.append((columns[at], rows[at], shares[at], guesses[at], *cut(columns[at], scores)))
    for column, own in aside.items():
        scores, rows = judge.scorer()(memory.exemplars(column)[own]), torch.tensor(own)
        columns, shares = torch.full_like(rows, column), torch.ones(len(rows))
        parts.append((columns, rows, shares, scores.argmax(1), *cut(columns, scores)))
    return Scores(*map(torch.cat, zip(*parts, strict=True)))


def _batches(
    classes: Sequence[Members], scores: Scores, scattered: Sequence[Doubt]
) -> dict[Place, int]:
    """The images that were taught in the wrong class together, each with its right one."""
    partners: dict[int, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    pairs = torch.stack([scores.columns, scores.guesses], 1)[
        scores.columns != scores.guesses
    ].tolist()
    for one, other in pairs:
        partners[one][other] += 1
        partners[other][one] += 1

    shares = torch.ones(len(classes))
    shares.scatter_reduce_(0, scores.columns, scores.shares, "mean", include_self=False)
    strays = {doubt[:2]: doubt.suggested for doubt in scattered}

    def some(column: int, other: int) -> tuple[list[int], Tensor]:
        """Without strays from third classes, which would pass for a class of their own."""
        rows = sample((members := classes[column]).kept, PAIRED_ROWS).tolist()
        rows = [row for row in rows if strays.get((column, row), other) == other]
        rows.sort(key=members.sources.__getitem__)
        return rows, torch.from_numpy(members.exemplars()[rows])

    found = []
    for column, counts in partners.items():
        for other, _ in counts.most_common(PAIRED_CLASSES):
            (rows, own), theirs = some(column, other), some(other, column)[1]
            if len(own) > LEAST_ROWS and len(theirs):
                witnesses = len(own) * shares[column] + len(theirs) * shares[other]
                evidence, moving = misfiled(own, theirs, float(witnesses))
                found.append((evidence, column, other, [rows[place] for place in moving]))
    batches: dict[Place, int] = {}
    touched: set[int] = set()
    # A bad batch also makes its right class look odd, so each class has only its best explanation.
    for _, column, other, rows in sorted(found, reverse=True):
        if rows and column not in touched:
            batches |= {(column, row): other for row in rows}
            touched |= {column, other}
    return batches


def _chances(scores: Scores, classes: int) -> Tensor:
    """That the right class is the given one, each of its rivals, or any other."""
    unlisted = torch.tensor(classes - 1.0 - scores.rivals.shape[1]).log().expand(len(scores.own), 1)
    logits = torch.cat([scores.own[:, None], scores.rivals], 1)

    def joint(sharpness: float, share: float) -> Tensor:
        """The chance of each true class together with the given label, the given class first."""
        chances = torch.cat([sharpness * logits, unlisted], 1).softmax(1)
        chances[:, 0] *= 1 - share
        chances[:, 1:] *= share / (classes - 1)
        return chances

    def belief(setting: tuple[float, float]) -> float:
        # One imagined wrong label, and a sharpness that stays near the usual one in a small model.
        prior = math.log(setting[1]) - math.log(setting[0] / USUAL_SHARPNESS) ** 2 / 0.5
        return float(joint(*setting).sum(1).log().sum()) + prior

    grid = itertools.product(
        np.geomspace(0.5, 6, 14).tolist(), np.geomspace(1e-3, 0.3, 12).tolist()
    )
    best = joint(*max(grid, key=belief))
    return best / best.sum(1, keepdim=True)
