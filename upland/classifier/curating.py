"""The part of `Classifier` that helps to label: a pile of new images, and the learned ones."""

from pathlib import Path

from upland.classifier.handle import Handle
from upland.curation.results import (
    MAX_SUGGESTIONS,
    MIN_ACCURACY,
    SUGGESTIONS,
    Diagnosis,
    Sorted,
    Suggestions,
)
from upland.errors import UsageError
from upland.images.inputs import Images, unlabelled
from upland.inference.prediction import check_accuracy
from upland.storage import Location
from upland.storage.history import VersionName


class Curating(Handle):
    def suggest(
        self, pile: Images, count: int = SUGGESTIONS, *, into: Location | None = None
    ) -> Suggestions:
        """The images most worth labelling, best first. The model need not know anything yet.

        `into` is a folder to copy them to, laid out as by `sort`.
        """
        from upland.curation.filing import Filing
        from upland.curation.suggesting import suggest

        if not 1 <= count <= MAX_SUGGESTIONS:
            raise UsageError(f"count={count} is out of range; give 1 to {MAX_SUGGESTIONS}")
        filing = Filing(Path(into)) if into else None
        return suggest(self.repository, self.predictor, unlabelled(pile), count, filing)

    def sort(
        self,
        pile: Images,
        into: Location | None = None,
        *,
        min_accuracy: float = MIN_ACCURACY,
        link: bool = False,
        version: VersionName | None = None,
    ) -> Sorted:
        """Give classes to as many images as `min_accuracy` allows, and group those that look new.

        `into` is a folder to copy them to, or with `link` to link them from.
        """
        from upland.curation.filing import Filing
        from upland.curation.sorting import sort

        check_accuracy(min_accuracy)
        filing = Filing(Path(into), link=link) if into else None
        snapshot = self.predictor.snapshot(version)
        return sort(self.repository, snapshot, unlabelled(pile), min_accuracy, filing)

    def diagnose(self) -> Diagnosis:
        """Estimate accuracy with no test set, and find confused classes and doubtful labels."""
        from upland.curation.diagnosis import diagnose

        return diagnose(self.repository)
