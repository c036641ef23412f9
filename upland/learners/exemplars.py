"""Which rows an exemplar memory keeps."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

Selection = Literal["random", "herding"]


def quota(available: Sequence[int], bound: int | None) -> list[int]:
    """How many rows each class keeps: equal shares of `bound`, with what small classes leave over.

    >>> quota([2, 50, 50], 20)
    [2, 9, 9]
    """
    if bound is None:
        return list(available)
    kept = [0] * len(available)
    for served, column in enumerate(sorted(range(len(available)), key=available.__getitem__)):
        kept[column] = min(available[column], bound // (len(available) - served))
        bound -= kept[column]
    return kept


def rank(features: Tensor, selection: Selection, keep: int, seed: int) -> Tensor:
    """Order a class's rows so that any prefix of up to `keep` rows stands for the class.

    Herding (Rebuffi et al. 2017) next takes the row that brings the mean of those taken closest to
    the mean of all. It costs keep x rows x width.
    """
    order = torch.randperm(len(features), generator=torch.Generator().manual_seed(seed))
    if selection == "random":
        return order
    unit = normalize(features[order].float())
    mean, taken = unit.mean(0), []
    lacking, used = mean.clone(), torch.zeros(len(unit), dtype=torch.bool)
    for _ in range(min(keep, len(unit))):
        best = int((unit @ lacking).masked_fill(used, -torch.inf).argmax())
        taken.append(best)
        used[best] = True
        lacking += mean - unit[best]
    return torch.cat([order[taken], order[~used]])


def joined(rows: Mapping[int, Tensor]) -> tuple[Tensor, Tensor]:
    """All rows in one matrix, and the column of each."""
    columns = [torch.full((len(part),), column) for column, part in rows.items()]
    return torch.cat(list(rows.values())), torch.cat(columns)


def without(rows: Tensor, gone: Tensor) -> Tensor:
    """`rows`, less one equal row for each of `gone`."""
    if not len(gone):
        return rows
    left, kept = Counter(row.tobytes() for row in gone.numpy()), []
    for row in rows.numpy():
        left[row.tobytes()] -= 1
        kept.append(left[row.tobytes()] < 0)
    return rows[torch.tensor(kept, dtype=torch.bool)]


@dataclass
class Rows:
    """A memory held in this process: one matrix a class."""

    classes: list[Tensor] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.classes)

    def sizes(self) -> list[int]:
        return [len(rows) for rows in self.classes]

    def exemplars(self, column: int, limit: int | None = None) -> Tensor:
        return self.classes[column][:limit]
