"""Which of a batch's images are news to the model."""

import collections
import functools
from collections.abc import Sequence

import numpy as np

from upland.backbones.spec import BackboneSpec
from upland.errors import UplandError
from upland.model.classes import Classes, Members, refuse_near_twins
from upland.model.extracted import Batch, none_readable
from upland.model.manifest import Receipt

MAX_WARNINGS = 100


class Admission:
    """Gathers the new examples of one step's batches. An example is a digest and a label."""

    def __init__(self, classes: Classes, backbone: BackboneSpec | None) -> None:
        self._classes, self._backbone = classes, backbone.digest if backbone else None
        self._sources = functools.cache(classes.sources)
        self._labels: dict[bytes, dict[str, str]] = collections.defaultdict(dict)
        self._rows: dict[str, list[tuple[bytes, str, np.typing.NDArray[np.float16]]]] = {}

    def admit(self, batch: Batch) -> Receipt:
        """Take in a batch, or raise and take nothing of it. The receipt has no version yet."""
        skipped = [image for part in batch.parts for image in part.skipped]
        parts = [part for part in batch.parts if part.labels]
        if not parts:
            raise none_readable(skipped)
        if any(part.backbone != self._backbone for part in parts):
            raise UplandError(
                "the batch was extracted with a backbone that is not the model's; send it again"
            )
        arriving = sorted({label for part in parts for label in part.labels})
        refuse_near_twins([*self._classes.columns, *self._rows], arriving)
        for digest, column, row in self._classes.find(np.concatenate([p.digests for p in parts])):
            self._labels[digest][self._classes.records[column].name] = self._sources(column)[row]
        learned, duplicates, warnings = 0, 0, list(batch.warnings)
        for part in parts:
            for raw, label, source, row in zip(
                part.digests, part.labels, part.sources, part.features, strict=True
            ):
                others = self._labels[digest := raw.tobytes()]
                if label in others:
                    duplicates += 1
                    continue
                for other, other_source in list(others.items())[:1]:
                    warnings.append(
                        f"{source} ({label}) and {other_source} ({other}) are the same image; "
                        "it is learned under both labels"
                    )
                others[label] = source
                self._rows.setdefault(label, []).append((digest, source, row))
                learned += 1
        return Receipt(
            batch=batch.id,
            version=0,
            learned=learned,
            duplicates=duplicates,
            skipped=tuple(skipped),
            warnings=tuple(_at_most(warnings, MAX_WARNINGS)),
        )

    def classes(self) -> dict[str, Members]:
        """The new examples by label."""
        found = {}
        for label, examples in sorted(self._rows.items()):
            digests, sources, rows = zip(*examples, strict=True)
            packed = np.frombuffer(b"".join(digests), np.uint8).reshape(len(digests), -1)
            found[label] = Members(packed, list(sources), np.stack(rows))
        return found


def _at_most(warnings: Sequence[str], most: int) -> list[str]:
    more = [f"and {len(warnings) - most} more warnings"] if len(warnings) > most else []
    return [*warnings[:most], *more]
