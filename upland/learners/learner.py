"""The base class of every learner: a method, its options, and scikit-learn's names for using it."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict

from upland.learners.calibrated import Calibrated
from upland.learners.candidates import RunCandidates, run_locally
from upland.learners.exemplars import Rows, Selection, quota, rank
from upland.learners.protocol import Context, Method


class LearnerOptions(BaseModel):
    """A learner's options, each typed and documented in a subclass. Unknown ones are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Learner(Method):
    """A learner that also stands alone on feature matrices, with an exemplar memory of its own.

    Args:
        memory: The most exemplars that `partial_fit` keeps; None keeps every row.
        selection: How it picks them.
        seed: Fixes all randomness.
        run_candidates: Where `partial_fit` has candidates trained.
        **options: The fields of the learner's `Options`.
    """

    Options: ClassVar[type[LearnerOptions]] = LearnerOptions

    def __init__(
        self,
        *,
        memory: int | None = None,
        selection: Selection = "random",
        seed: int = 0,
        run_candidates: RunCandidates = run_locally,
        **options: Any,
    ) -> None:
        if memory is not None and memory < self.replays:
            raise ValueError(f"memory={memory} is too small; give {int(self.replays)} or more")
        self.options = self.Options(**options)
        self.seed = seed
        self._bound, self._selection, self._run_candidates = memory, selection, run_candidates
        self._columns: dict[Hashable, int] = {}
        self._rows = Rows()
        self._steps = 0
        self._calibrated = Calibrated(self)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns: the order of arrival."""
        labels = list(self._columns)
        alike = len({type(label) for label in labels}) == 1 and np.isscalar(labels[0])
        return np.array(labels) if alike else np.fromiter(labels, dtype=object)

    def partial_fit(self, X: ArrayLike, y: Sequence[Hashable] | NDArray[Any]) -> Self:
        """Learn one step: new classes, more rows of known ones, or both."""
        features = self._matrix(X)
        labels = y.tolist() if isinstance(y, np.ndarray | torch.Tensor) else list(y)
        if len(labels) != len(features) or not labels:
            raise ValueError(f"{len(features)} rows but {len(labels)} labels; give one for each")
        columns = dict(self._columns)
        of_row = torch.tensor([columns.setdefault(label, len(columns)) for label in labels])
        seed = self.seed * 1_000_003 + self._steps
        new = {column: features[of_row == column] for column in of_row.unique().tolist()}
        rows = self._rows.classes + [features[:0]] * (len(columns) - len(self._rows))
        sizes = [len(old) + len(new.get(column, ())) for column, old in enumerate(rows)]
        kept = quota(sizes, self._bound)
        for column, added in new.items():
            new[column] = added[rank(added, self._selection, kept[column], seed)]
            rows[column] = torch.cat([rows[column], new[column]])
        self._calibrated.learn(new, Context(self._rows, seed, self._run_candidates))
        self._rows = Rows(
            [r[:n].clone() if n < len(r) else r for r, n in zip(rows, kept, strict=True)]
        )
        self._columns, self._steps = columns, self._steps + 1
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The best label for each row."""
        labels: NDArray[Any] = self.classes_[self.predict_proba(X).argmax(1)]
        return labels

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float32]:
        """Probabilities [rows, classes]."""
        return self.judge(X)[0]

    def judge(self, X: ArrayLike) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Probabilities, and whether each row is unlike all known classes."""
        if not self._columns:
            raise ValueError("nothing has been learned yet; call partial_fit first")
        judge = self._calibrated.judge()
        with torch.no_grad():
            blocks = [judge(block) for block in self._matrix(X).split(2048)]
        probabilities, unknown = (torch.cat(parts).numpy() for parts in zip(*blocks, strict=True))
        return probabilities, unknown

    def _matrix(self, X: ArrayLike) -> torch.Tensor:
        features = torch.tensor(np.asarray(X), dtype=torch.float32)
        if features.ndim != 2 or not features.isfinite().all():
            raise ValueError(f"X of shape {tuple(features.shape)} is not a finite matrix")
        if self._columns and features.shape[1] != (width := self._rows.classes[0].shape[1]):
            raise ValueError(f"X has {features.shape[1]} columns; this learner was given {width}")
        return features
