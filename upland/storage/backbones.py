"""A version's backbone, ready to run."""

import threading
from typing import TYPE_CHECKING

from upland.storage.blobs import Blobs
from upland.storage.version import Version

if TYPE_CHECKING:
    from upland.backbones.backbone import Backbone


class Backbones:
    """Holds on to the last one, since loading takes seconds. Safe to share between threads."""

    def __init__(self) -> None:
        self._last: Backbone | None = None
        self._loading = threading.Lock()

    def of(self, version: Version, blobs: Blobs) -> "Backbone":
        from upland.backbones.backbone import Backbone

        spec, tuning = version.backbone, version.tuning
        assert spec and tuning is not None
        with self._loading:
            if self._last is None or self._last.spec != spec:
                self._last = Backbone(
                    spec, blobs.get([tuning])[0] if isinstance(tuning, str) else tuning
                )
            return self._last
