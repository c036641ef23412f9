"""A model's earlier versions, scored on the test images of its current one."""

import numpy as np

from upland.evaluation.features import Labelled
from upland.evaluation.protocol import judged
from upland.evaluation.scoring import Evaluation
from upland.images import Listing
from upland.model.cache import FeatureCache
from upland.model.chunks import chunked
from upland.model.extraction import extract
from upland.model.history import History
from upland.model.learner_state import StoredLearner
from upland.model.manifest import Manifest
from upland.model.predictor import Snapshot

JUDGED_ROWS = 2048


def earlier_versions(history: History, current: Snapshot, test: Listing) -> dict[int, Evaluation]:
    """Each kept version with the same backbone, on those of the tested classes that it knows."""
    known = set(current.classes)
    items = [item for item in test.items if item.label in known]
    tested = {item.label for item in items}

    def score_all(_: Manifest) -> dict[int, Evaluation]:
        comparable = [
            manifest
            for manifest in history.read().manifests
            if manifest.version < current.version
            and manifest.backbone == current.backbone.spec
            and any(record.name in tested for record in manifest.classes)
        ]
        if not comparable:
            return {}
        # At the precision of predictions, whose features the cache then still holds.
        precision, cache = current.backbone.precision(bulk=False), FeatureCache()
        images = Labelled.of(
            [extract(chunk, current.backbone, precision, cache) for chunk in chunked(items)]
        )
        scored = {m.version: _score(m, history, current, images) for m in comparable}
        return {version: found for version, found in scored.items() if found}

    return history.reading(score_all)


def _score(
    manifest: Manifest, history: History, current: Snapshot, images: Labelled
) -> Evaluation | None:
    names = [record.name for record in manifest.classes]
    if not len((known := images.only(names)).labels):  # Its classes' images are all unreadable.
        return None
    judge = StoredLearner(manifest, history.store).learner.judge()
    version = Snapshot(manifest.version, names, judge, current.backbone)
    blocks = [
        version.judged(known.features[start : start + JUDGED_ROWS])
        for start in range(0, len(known.labels), JUDGED_ROWS)
    ]
    probabilities, unknown = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    return judged(known, names, probabilities, unknown)
