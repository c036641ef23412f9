"""Finding many images of one class that were taught as another.

Held out one at a time, such images vouch for each other. So a whole subset is tried under the other
label, and judged by how much likelier that makes both classes' labels under a Gaussian process.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from upland.backbones.trial import arc_cosine

NOISE = 0.3
"""The process's noise, as a share of its mean variance."""
CHOICE_COST = 0.4
"""Among many subsets, one fits by luck. It pays this share of the logarithm of their number."""
EVIDENCE, EVIDENCE_PER_WITNESS = 4, 0.1
"""The least gain in log likelihood after that. In large classes, mere variety gains a little."""
LEAST_ROWS = 4
STARTS, REFINEMENTS = 3, 3


def misfiled(own: Tensor, other: Tensor, witnesses: float) -> tuple[float, Tensor]:
    """The rows of `own` that rather belong with `other`, and the evidence for that.

    `own` is in the order of its sources, where a batch is likely to be one run of rows. At least
    a quarter of it moves, since fewer show up one by one. And a quarter stays, or two classes that
    are hard to tell apart would simply be merged. The rows count as so many `witnesses`, since
    photos from one sitting are not separate evidence.
    """
    unit, count = normalize(torch.cat([own, other]).float()), len(own)
    kernel = arc_cosine(unit @ unit.T)
    values, vectors = torch.linalg.eigh(_centred(kernel))
    precision = _centred(vectors / (values + NOISE * values.mean()) @ vectors.T)
    labels, most = (torch.arange(len(unit)) >= count).float(), count - max(2, count // 4)

    def gains(order: Tensor) -> Tensor:
        """For moving the rows of `order` from place i up to place j, at [i, j]."""
        linear = pad(2 * (precision @ labels)[order].cumsum(0), (1, 0))
        square = pad(precision[order][:, order].cumsum(0).cumsum(1), (1, 0, 1, 0))
        ends, moved = square.diagonal(), (sizes := torch.arange(count + 1)) - sizes[:, None]
        before = labels @ precision @ labels
        after = before + linear - linear[:, None] + ends + ends[:, None] - 2 * square
        # With the labels' variance taken out, so that unequal classes gain nothing.
        balance = (count - moved) * (len(other) + moved) / (count * len(other))
        gain = witnesses / 2 * (before / after * balance).log()
        return gain.where((moved >= max(LEAST_ROWS, count // 4)) & (moved <= most), -torch.inf)

    def candidates() -> Iterator[tuple[float, Tensor]]:
        runs = gains(rows := torch.arange(count))
        first, last = divmod(int(runs.argmax()), count + 1)
        yield float(runs.max() - CHOICE_COST * torch.tensor(count**2 / 2).log()), rows[first:last]
        factorials = torch.arange(1.0, count + 2).lgamma()
        costs = CHOICE_COST * (factorials[-1] - factorials - factorials.flip(0))
        for leaning in torch.cat([axes := vectors[:count, -STARTS:].T, -axes]):
            for _ in range(REFINEMENTS):
                net = gains(order := leaning.argsort(descending=True))[0] - costs
                yield float(net.max()), (subset := order[: int(net.argmax())])
                tried = labels.index_fill(0, subset, 1)
                leaning = (tried - precision @ tried / precision.diagonal())[:count]

    evidence, rows = max(candidates(), key=lambda found: found[0])
    if evidence < max(EVIDENCE, EVIDENCE_PER_WITNESS * witnesses):
        return 0, rows[:0]
    # Or the split is one that both classes share, such as a pose or a background.
    likeness, moves = kernel[:count, count:].mean(1), torch.isin(torch.arange(count), rows)
    deviation = ((likeness[moves].var() + likeness[~moves].var()) / 2).sqrt()
    is_nearer = likeness[moves].mean() - likeness[~moves].mean() > deviation
    return (evidence, rows) if is_nearer else (0, rows[:0])


def _centred(matrix: Tensor) -> Tensor:
    return matrix - matrix.mean(0) - matrix.mean(1, keepdim=True) + matrix.mean()
