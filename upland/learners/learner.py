"""The base class of every learner: a method, its options, and scikit-learn's interface to it."""

import hashlib
import inspect
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from upland.examples import DIGEST_BYTES, Edit, Examples, as_digests
from upland.learners.calibrated import Calibrated
from upland.learners.calibration import CalibratedScorer
from upland.learners.candidates import RunCandidates, run_locally
from upland.learners.exemplars import ClassMemory, Selection
from upland.learners.protocol import Method, State
from upland.learners.update import Classes, update
from upland.unknown import is_unknown


class LearnerOptions(BaseModel):
    """A learner's options, each typed and documented in a subclass. Unknown ones are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Learner(Method, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier of feature matrices, with an exemplar memory of its own.

    Args:
        memory: The most exemplars to keep; None keeps every row.
        selection: How they are picked.
        seed: Fixes all randomness.
        run_candidates: Where candidates are trained.
        **options: The fields of the learner's `Options`. Their values are checked on first use.
    """

    Options: ClassVar[type[LearnerOptions]] = LearnerOptions
    _classes: Classes = {}
    _fitted: State = {}

    def __init__(
        self,
        *,
        memory: int | None = None,
        selection: Selection = "random",
        seed: int = 0,
        run_candidates: RunCandidates = run_locally,
        **options: Any,
    ) -> None:
        if unknown := sorted(options.keys() - self.Options.model_fields.keys()):
            raise ValueError(f"{unknown[0]} is no option; use {', '.join(self._defaults())}")
        self.memory, self.selection, self.seed = memory, selection, seed
        self.run_candidates = run_candidates
        for name, value in (self._defaults() | options).items():
            setattr(self, name, value)

    def __init_subclass__(cls, **arguments: Any) -> None:
        """scikit-learn finds the parameters in the signature, so the options are written there."""
        super().__init_subclass__(**arguments)
        inherited = cls.__init__

        def initialise(self: Learner, **parameters: Any) -> None:
            inherited(self, **parameters)

        *shared, _ = inspect.signature(Learner.__init__).parameters.values()
        own = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in cls._defaults().items()
        ]
        initialise.__signature__ = inspect.Signature([*shared, *own])  # type: ignore[attr-defined]
        cls.__init__ = initialise  # type: ignore[method-assign]

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: field.default for name, field in cls.Options.model_fields.items()}

    @property
    def options(self) -> Any:
        """The present values, checked, as an instance of `Options`."""
        return self.Options(**{name: getattr(self, name) for name in self.Options.model_fields})

    def blank(self) -> Self:
        """A learner like this one that has learned nothing. Raises if a parameter is wrong."""
        if self.memory is not None and self.memory < self.replays:
            raise ValueError(f"memory={self.memory} is too small; give {int(self.replays)} or more")
        return type(self)(**self.get_params(deep=False) | dict(self.options))

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels of `predict_proba`'s columns. `fit` sorts them, and `partial_fit` appends."""
        check_is_fitted(self)
        labels = list(self._classes)
        alike = len({type(label) for label in labels}) == 1 and np.isscalar(labels[0])
        return np.array(labels) if alike else np.fromiter(labels, dtype=object)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Forget everything, and learn these rows in one step."""
        features, labels = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(labels)
        self._classes, self._fitted = {}, {}
        order = labels.argsort(stable=True)
        return self._step(features[order], labels[order].tolist())

    def partial_fit(
        self, X: ArrayLike, y: Sequence[Hashable] | NDArray[Any], classes: object = None
    ) -> Self:
        """Learn one step: new classes, more rows of known ones, or both. It needs no `classes`."""
        features = validate_data(self, X, dtype=np.float32, reset=not self._classes)
        labels = y.tolist() if isinstance(y, np.ndarray | torch.Tensor) else list(y)
        if len(labels) != len(features):
            raise ValueError(f"{len(features)} rows but {len(labels)} labels; give one for each")
        return self._step(features, labels)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The best label for each row."""
        labels: NDArray[Any] = self.classes_[self.predict_proba(X).argmax(1)]
        return labels

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float32]:
        """Probabilities [rows, classes]."""
        return self.classify(X)[0]

    def classify(self, X: ArrayLike) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Probabilities, and whether each row is unlike all known classes."""
        scorer = self.calibrated_scorer()
        chances, novelty = scorer.classify(validate_data(self, X, dtype=np.float32, reset=False))
        return chances, is_unknown(novelty)

    def calibrated_scorer(self) -> CalibratedScorer:
        check_is_fitted(self)
        return Calibrated(self.blank(), self._fitted).scorer(ClassMemory(self._classes.values()))

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._classes)

    def _step(self, features: NDArray[np.float32], labels: Sequence[Hashable]) -> Self:
        rows: dict[Hashable, list[int]] = {}
        for row, label in enumerate(labels):
            rows.setdefault(label, []).append(row)
        edit = Edit(added={label: _examples(features[own]) for label, own in rows.items()})
        self._classes, self._fitted, _ = update(self, self._classes, self._fitted, edit)
        Calibrated(self, self._fitted)  # Loads this learner, so that its attributes can be read.
        return self


def _examples(features: NDArray[np.float32]) -> Examples:
    """Each row stands in for its own image."""
    digests = as_digests(hashlib.sha256(row.tobytes()).digest()[:DIGEST_BYTES] for row in features)
    return Examples(digests, [("",)] * len(features), features)
